"""One split of a YOLO data.yaml as ground truth. Its `download` key is never looked at."""

import logging
import os
from pathlib import Path

import msgspec
import numpy as np
import yaml

from odgcn_cli.errors import InputError
from odgcn_cli.formats.conventions import UNIT_REACH, to_xywh
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.ids import ids_from_stems
from odgcn_cli.formats.json_text import explain
from odgcn_cli.formats.limits import MAX_YAML_BYTES, check_class_count
from odgcn_cli.formats.per_image import LabelledImage, assemble
from odgcn_cli.formats.yolo_text import BOX, cxcywh_around, read_lines
from odgcn_cli.images import image_size, is_image, list_images
from odgcn_cli.structures import Classes, GroundTruth, Id

log = logging.getLogger(__name__)

NULLS = ("", "~", "null", "None")


class _Config(msgspec.Struct):
    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    path: str = ""
    kpt_shape: list[int] | None = None


def read_yolo_dataset(path: Path, split: str) -> GroundTruth:
    config, entries = _read_config(path, split)
    classes = _classes(path, config)
    roots = _roots(path, config.path)
    found = (picture for entry in entries for picture in _pictures(_resolve(path, entry, roots), roots))
    pictures = list(dict.fromkeys(found))
    if not pictures:
        raise InputError(f"{path}: the {split} split ({', '.join(entries)}) holds no images.")
    if not any(_label_file(picture).is_file() for picture in pictures):
        log.warning("The %s split has no label files, such as %s.", split, _label_file(pictures[0]))
    folder = Path(os.path.commonpath([picture.parent for picture in pictures]))
    place = {id_: label for label, id_ in enumerate(classes.ids)}
    images, unreadable = {}, []
    for id_, picture in zip(ids_from_stems(pictures, folder), pictures, strict=True):
        try:
            size = image_size(picture)
        except InputError as error:
            unreadable.append(error)
            continue
        labels, cxcywh = _read_labels(_label_file(picture), place, is_pose=bool(config.kpt_shape))
        xywh = to_xywh(np.array(cxcywh).reshape(-1, 4), "cxcywh") * np.tile(size, 2)
        name = picture.relative_to(folder).as_posix()
        images[id_] = LabelledImage(name, size, labels, xywh, [False] * len(labels))
    if not images:
        raise unreadable[0]
    if unreadable:
        log.warning("Left out %d of the %d images. %s", len(unreadable), len(pictures), unreadable[0])
    return assemble(images, classes, folder)


def _read_config(path: Path, split: str) -> tuple[_Config, list[str]]:
    try:
        # BaseLoader builds only text, lists and maps: a class named `no` or `010` stays as it is written.
        content = yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
        config = msgspec.convert(content, _Config, strict=False, str_keys=True)
        splits = {key: value for key, value in content.items() if value and value not in NULLS}
        aliases = (split, "valid", "validation") if split == "val" else (split,)
        chosen = next((splits[key] for key in aliases if key in splits), None)
        if chosen is None:
            present = ", ".join(key for key in ("train", "val", "test") if key in splits) or "none"
            raise InputError(f"{path} has no {split!r} split (it has: {present}); choose one with --split.")
        return config, msgspec.convert([chosen] if isinstance(chosen, str) else chosen, list[str])
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a YOLO data.yaml: {explain(error)}.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested past the limit (about 300 levels).") from error


def _classes(path: Path, config: _Config) -> Classes:
    check_class_count(path, len(config.names or ()) or config.nc or 0)
    names = config.names or [f"class_{id_}" for id_ in range(config.nc or 0)]
    if not names:
        raise InputError(f"{path} has no `names`, the list of its classes.")
    ids, texts = zip(*(sorted(names.items()) if isinstance(names, dict) else enumerate(names)), strict=True)
    return Classes(ids, texts)


def _roots(path: Path, stated: str) -> list[Path]:
    """Where a split may be. `path` is often another machine's, or relative to a `datasets` folder."""
    here = path.absolute().parent
    root = Path("" if stated in NULLS else stated.replace("\\", "/")).expanduser()
    return [here / root, here, root.absolute(), here / "datasets" / root, here.parent / "datasets" / root]


def _resolve(path: Path, entry: str, roots: list[Path]) -> Path:
    entry = entry.replace("\\", "/")
    spellings = (entry, entry.removeprefix("../"))  # Roboflow writes ../valid/images for valid/images
    places = [Path(os.path.normpath(root / spelling)) for root in roots for spelling in spellings]
    for place in places:
        if place.exists():
            return place
    raise InputError(
        f"{path}: {entry} is not at {places[0]}. Mend `path` or the split; nothing is downloaded."
    )


def _pictures(place: Path, roots: list[Path]) -> list[Path]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        return list_images(place)
    if is_image(place):
        return [place]
    lines = [line.strip().replace("\\", "/") for line in read_text(place).splitlines() if line.strip()]
    bases = (place.parent, *roots, Path.cwd())
    return [
        Path(
            os.path.normpath(next((base / line for base in bases if (base / line).exists()), bases[0] / line))
        )
        for line in lines
    ]


def _label_file(picture: Path) -> Path:
    """Where the last `images` in the path becomes `labels`; beside the picture if there is none."""
    before, found, after = picture.with_suffix(".txt").as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}" if found else after)


def _read_labels(file: Path, place: dict[Id, int], is_pose: bool) -> tuple[list[int], list[list[float]]]:
    labels, boxes = [], []
    for line, values in read_lines(file) if file.is_file() else ():
        is_box = len(values) == BOX or is_pose
        if not is_box and len(values) % 2 == 0:
            raise InputError(
                f"{file}: {line[:80]!r} is neither a box nor a polygon. If its last number is a confidence, "
                "these are detections, not labels."
            )
        if values[0] not in place:
            raise InputError(
                f"{file} has class {values[0]:.0f}, but `names` lists {len(place)} classes, from 0."
            )
        box = values[1:BOX] if is_box else cxcywh_around(values[1:])
        if max(box) > UNIT_REACH:
            raise InputError(f"{file}: {line[:80]!r} is not normalised; YOLO labels lie in 0..1.")
        labels.append(place[int(values[0])])
        boxes.append(box)
    return labels, boxes
