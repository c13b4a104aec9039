"""A folder of PASCAL VOC XML files as ground truth."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.coco import WANTED
from odgcn_cli.formats.files import read_bytes
from odgcn_cli.formats.foreign import refuse_other_than_json, rotated_boxes
from odgcn_cli.formats.ids import Codes, ids_from_stems
from odgcn_cli.formats.limits import MAX_TEXT_BYTES
from odgcn_cli.formats.per_image import LabelledImage, assemble
from odgcn_cli.images import is_image
from odgcn_cli.structures import Classes, GroundTruth
from odgcn_cli.structures.boxes import xyxy_to_xywh

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(folder: Path) -> GroundTruth:
    """Classes are numbered from 1 in alphabetical order, and images by the XML files' stems."""
    inside = folder / "Annotations" if (folder / "Annotations").is_dir() else folder
    files = [
        file for file in sorted(inside.iterdir()) if file.suffix.lower() == ".xml" and file.name[0] != "."
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no VOC XML files and no data.yaml. Expected {WANTED}.")
    seen = Codes[str]()
    images = [_read_image(file, seen) for file in files]
    # A sample of VOC itself may lack a class or two, and must still be numbered as VOC is.
    is_voc = set(seen) <= set(VOC_CLASSES) and len(seen) > len(VOC_CLASSES) / 2
    names = VOC_CLASSES if is_voc else tuple(sorted(seen))
    place = {name: label for label, name in enumerate(names)}
    labels = [place[name] for name in seen]

    # <filename> goes stale when files are renamed, so a picture that shares the XML file's stem comes first.
    pictures = next((each for each in (inside.parent / "JPEGImages", inside) if _pictures(each)), None)
    on_disk = _pictures(pictures) if pictures else {}
    distinct = len({image.file_name for image in images}) == len(images)
    by_id = {
        id_: replace(
            image,
            file_name=on_disk.get(file.stem) or (image.file_name if distinct else file.stem),
            labels=[labels[code] for code in image.labels],
        )
        for id_, file, image in zip(ids_from_stems(files, inside), files, images, strict=True)
    }
    return assemble(by_id, Classes(tuple(range(1, len(names) + 1)), names), pictures)


def _pictures(folder: Path) -> dict[str, str]:
    return {file.stem: file.name for file in filter(is_image, folder.glob("*"))}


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
        xywh=xyxy_to_xywh(
            xyxy.reshape(-1, 4) - [1, 1, 0, 0]
        ),  # pixels count from 1, and both ends are inside
        crowd=[each.findtext("difficult", "").strip().lower() in ("1", "1.0", "true") for each in objects],
    )


def _number(file: Path, element: ElementTree.Element, tag: str, default: str = "") -> float:
    text = element.findtext(tag, "").strip() or default
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{file}: <{tag}> should be a number, not {text[:40]!r}.") from None
