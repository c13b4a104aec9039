"""A folder of PASCAL VOC XML files as ground truth."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.file_names import as_text
from odgcn_cli.formats.files import read_bytes
from odgcn_cli.formats.foreign import refuse_other_than_json, rotated_boxes
from odgcn_cli.formats.ground_truth.coco import WANTED
from odgcn_cli.formats.ground_truth.image_sizes import with_image_sizes
from odgcn_cli.formats.ground_truth.per_image import LabelledImage, assemble
from odgcn_cli.formats.ids import Codes, ids_from_stems
from odgcn_cli.formats.images import is_image
from odgcn_cli.formats.limits import MAX_TEXT_BYTES
from odgcn_cli.structures import Classes, GroundTruth
from odgcn_cli.structures.boxes import xyxy_to_xywh

log = logging.getLogger(__name__)

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
CORNERS = ("xmin", "ymin", "xmax", "ymax")
XML_FOLDERS = ("Annotations", ".", "annotations")
IMAGE_FOLDERS = ("JPEGImages", "images", "Images")
SHORTEST_WORD = 3  # in a shorter name the case is the meaning: letters, chess pieces


def read_voc(folder: Path) -> GroundTruth:
    """Classes are numbered from 1 in alphabetical order, and images by the XML files' stems."""
    inside = next(
        (folder / name for name in XML_FOLDERS if any((folder / name).glob("*.[xX][mM][lL]"))), folder
    )
    files = [
        file for file in sorted(inside.iterdir()) if file.suffix.lower() == ".xml" and file.name[0] != "."
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no VOC XML files and no data.yaml. Expected {WANTED}.")
    seen = Codes[str]()
    images = [_read_image(file, seen) for file in files]
    uses = Counter(code for image in images for code in image.labels)
    spelling = _one_spelling({name: uses[code] for name, code in seen.items()})
    used = set(spelling.values())
    # A sample of VOC itself may lack a class or two, and must still be numbered as VOC is.
    is_voc = used <= set(VOC_CLASSES) and len(used) > len(VOC_CLASSES) / 2
    names = VOC_CLASSES if is_voc else tuple(sorted(used))
    place = {name: label for label, name in enumerate(names)}
    labels = [place[spelling[name]] for name in seen]

    # <filename> goes stale when files are renamed, so a picture that shares the XML file's stem comes first.
    pictures, on_disk = _find_pictures(
        inside, {file.stem for file in files} | {each.file_name for each in images}
    )
    distinct = len({image.file_name for image in images}) == len(images)
    by_id = {
        id_: replace(
            image,
            file_name=as_text(on_disk.get(file.stem) or (image.file_name if distinct else file.stem)),
            labels=[labels[code] for code in image.labels],
        )
        for id_, file, image in zip(ids_from_stems(files, inside), files, images, strict=True)
    }
    truth = assemble(by_id, Classes(tuple(range(1, len(names) + 1)), names), pictures)
    return with_image_sizes(truth, [pictures] if pictures else [])


def _one_spelling(uses: dict[str, int]) -> dict[str, str]:
    """Names are typed by hand, so `Person` is `person`, and `hard_hat` is `hard hat`."""
    groups: dict[str, list[str]] = {}
    for name in sorted(uses):
        key = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name.casefold()) if len(name) >= SHORTEST_WORD else name
        groups.setdefault(key, []).append(name)
    # Capitals sort first, so the spelling that is kept must be in the style of the other classes.
    capitals = sum(name[0].isupper() for name in uses) > len(uses) / 2
    spelling: dict[str, str] = {}
    for group in groups.values():
        kept = max(group, key=lambda name: (name[0].isupper() == capitals, uses[name]))
        spelling |= dict.fromkeys(group, kept)
    if merged := [f"{name!r} as {kept!r}" for name, kept in spelling.items() if name != kept]:
        log.info("Reading the class %s.", ", ".join(merged[:3]) + (", ..." if len(merged) > 3 else ""))
    return spelling


def _find_pictures(annotations: Path, wanted: set[str]) -> tuple[Path | None, dict[str, str]]:
    """The nearest folder that has any of these stems or names, and its file names by stem."""
    above = annotations.parent if annotations.name not in ("", "..") else annotations.resolve().parent
    beside = [base / name for base in (above, annotations) for name in IMAGE_FOLDERS]
    for folder in (beside[0], annotations, *beside[1:], above):
        names = {file.stem: file.name for file in filter(is_image, folder.glob("*"))}
        if wanted.intersection(names) or wanted.intersection(names.values()):
            return folder, names
    return None, {}


def _read_image(file: Path, classes: Codes[str]) -> LabelledImage:
    content = read_bytes(file, MAX_TEXT_BYTES)
    try:
        root = ElementTree.fromstring(bytes(content).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is cut off or is not valid XML: {error}.") from error
    if root.tag != "annotation":
        refuse_other_than_json(file, content, "VOC XML, whose root is <annotation>")
    objects = root.findall("object")  # direct children only: a person's <part> boxes lie deeper
    for each in objects:
        if each.find("robndbox") is not None:
            raise rotated_boxes(file)
        if not each.findtext("name", "").strip():
            raise InputError(f"{file} has an <object> without a <name>.")
    xyxy = np.array([[_number(file, each, f"bndbox/{tag}") for tag in CORNERS] for each in objects])
    width, height = (_number(file, root, f"size/{tag}", "0") or np.nan for tag in ("width", "height"))
    return LabelledImage(
        file_name=PureWindowsPath(root.findtext("filename", "").strip()).name or file.stem,
        size=(width, height),
        labels=[classes[each.findtext("name", "").strip()] for each in objects],
        xywh=xyxy_to_xywh(xyxy.reshape(-1, 4) - [1, 1, 0, 0]),  # pixels count from 1; both ends are inside
        crowd=[each.findtext("difficult", "").strip().lower() in ("1", "1.0", "true") for each in objects],
    )


def _number(file: Path, element: ElementTree.Element, tag: str, default: str = "") -> float:
    text = element.findtext(tag, "").strip() or default
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{file}: <{tag}> should be a number, not {text[:40]!r}.") from None
