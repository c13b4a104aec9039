"""COCO and LVIS ground truth."""

import logging
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ids import Codes, canonical, in_order, positions, some
from odgcn_cli.formats.json_text import parse_json
from odgcn_cli.structures import Classes, Federated, GroundTruth, Id, Images, Ints

log = logging.getLogger(__name__)

WANTED = "ground truth (COCO or LVIS JSON, a YOLO data.yaml, or a folder of VOC XML)"


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None

    @property
    def name(self) -> str | None:
        """LVIS v1 has only the address, which ends in folder/file."""
        return self.file_name or (self.coco_url and "/".join(self.coco_url.split("/")[-2:])) or None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None
    frequency: str | None = None
    supercategory: Any = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: float | str | None = None  # CVAT's


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...]
    id: Id | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    score: float | None = None
    attributes: _Attributes | list[msgspec.Raw] | str | None = None


class _Dataset(msgspec.Struct):
    images: list[Image] | None = None
    categories: list[Category] | None = None
    annotations: list[_Annotation] | None = None


Entry = TypeVar("Entry", Image, Category)


def read_coco(path: Path) -> GroundTruth:
    dataset = parse_json(path, lambda text: _parse(path, text), WANTED)
    boxes = dataset.annotations or []
    _check_annotations(path, boxes)
    image_codes, class_codes = Codes[Id](), Codes[Id]()
    image = image_codes.of([box.image_id for box in boxes])
    label = class_codes.of([box.category_id for box in boxes])
    images = _table(path, "images", dataset.images or [Image(id_) for id_ in image_codes])
    categories = _table(path, "categories", dataset.categories or [Category(id_) for id_ in class_codes])
    categories = _without_parent(categories, set(map(canonical, class_codes)))
    image_ids, class_ids = tuple(each.id for each in images), tuple(each.id for each in categories)

    sizes = np.array([(each.width or None, each.height or None) for each in images], float).reshape(-1, 2)
    xywh = np.fromiter(chain.from_iterable([box.bbox for box in boxes]), float).reshape(-1, 4)
    area = np.array([box.area for box in boxes], float)
    truth = GroundTruth(
        images=Images(image_ids, tuple(each.name for each in images), sizes),
        classes=Classes(class_ids, tuple(str(each.name or each.id) for each in categories)),
        image=_listed(path, "images", list(image_codes), image_ids)[image],
        label=_listed(path, "categories", list(class_codes), class_ids)[label],
        xywh=xywh,
        area=np.where(area >= 0, area, xywh[:, 2] * xywh[:, 3]),
        crowd=np.array([bool(box.iscrowd or box.ignore) for box in boxes], bool),
        federated=_federated(images, categories),
    )
    return truth[(truth.image >= 0) & (truth.label >= 0)]


def _parse(path: Path, text: bytearray) -> _Dataset:
    if not re.match(rb"\s*\[", text):
        try:
            dataset = msgspec.json.decode(text, type=_Dataset, strict=False)
        except msgspec.DecodeError as error:
            if "trailing characters" not in str(error) or b'"images"' in text:
                raise
        else:
            if dataset.images is None and dataset.annotations is None:
                raise InputError(f'{path} has no "images" or "annotations". Expected {WANTED}.')
            return dataset
    raise InputError(
        f"{path} is a list of rows, as detections are. Are the arguments swapped? --gt takes {WANTED}."
    )


def _check_annotations(path: Path, boxes: list[_Annotation]) -> None:
    for row, box in enumerate(boxes, 1):
        turned = isinstance(box.attributes, _Attributes) and box.attributes.rotation
        if len(box.bbox) in (5, 8) or (isinstance(turned, float) and turned % 180):
            raise rotated_boxes(f"{path}: annotation {row:,}")
        if len(box.bbox) != 4:
            raise InputError(f"{path}: annotation {row:,} has a bbox of {len(box.bbox)} numbers, not 4.")
    if boxes and all(box.score is not None for box in boxes) and len({box.score for box in boxes}) > 1:
        log.warning("The boxes of %s have scores, as detections do. Are the arguments swapped?", path)
    if ignored := sum(1 for box in boxes if box.ignore and not box.iscrowd):
        log.info(
            "%s marks %s boxes as `ignore`. They are neither found nor missed here; pycocotools counts them.",
            path,
            f"{ignored:,}",
        )
    ids = [box.id for box in boxes if box.id is not None]
    distinct = set(ids)
    if len(distinct) < len(ids):
        log.info("%s repeats annotation ids. Every box counts here; pycocotools would keep one an id.", path)
    elif 0 in distinct:
        log.info("%s has an annotation id of 0. It counts here; pycocotools takes 0 for 'unmatched'.", path)


def _table(path: Path, field: str, entries: list[Entry]) -> list[Entry]:
    """One entry an id, in order of id."""
    first: dict[Id, Entry] = {}
    for entry in entries:
        other = first.setdefault(canonical(entry.id), entry)
        if other is not entry and other.name != entry.name:
            raise InputError(
                f'{path}: id {entry.id!r} is given to both {other.name!r} and {entry.name!r} in "{field}". '
                "Give each its own id."
            )
    return [first[canonical(id_)] for id_ in in_order(entry.id for entry in first.values())]


def _without_parent(categories: list[Category], used: set[Id]) -> list[Category]:
    """Roboflow lists the project itself as class 0. Kept, it would change the class graph."""
    if len(categories) < 2 or not used:
        return categories
    first, *others = categories
    is_parent = first.supercategory == "none" and all(each.supercategory != "none" for each in others)
    return others if is_parent and canonical(first.id) == 0 and 0 not in used else categories


def _listed(path: Path, field: str, used: list[Id], table: Sequence[Id]) -> Ints:
    found = positions(used, table)
    missing = [id_ for id_, place in zip(used, found.tolist(), strict=True) if place < 0]
    if missing:
        problem = (
            f'{path}: annotations use {len(missing):,} ids that "{field}" does not list ({some(missing)})'
        )
        if len(missing) == len(used):
            raise InputError(f"{problem}; it has {some(table)}.")
        log.warning("%s. Those boxes are left out, as in pycocotools.", problem)
    return found


def _federated(images: list[Image], categories: list[Category]) -> Federated | None:
    if all(image.neg_category_ids is None for image in images):
        return None

    def keys(listed: list[list[Id]]) -> Ints:
        image = np.repeat(np.arange(len(listed)), [len(ids) for ids in listed])
        label = positions(chain.from_iterable(listed), [category.id for category in categories])
        return np.unique((image * len(categories) + label)[label >= 0])

    return Federated(
        negative=keys([image.neg_category_ids or [] for image in images]),
        not_exhaustive=keys([image.not_exhaustive_category_ids or [] for image in images]),
        frequency=tuple(category.frequency or "f" for category in categories),
    )
