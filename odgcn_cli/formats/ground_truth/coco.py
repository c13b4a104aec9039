"""COCO and LVIS ground truth."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ground_truth.image_sizes import with_image_sizes
from odgcn_cli.formats.ids import Codes, canonical, in_order, positions, some
from odgcn_cli.formats.json_text import parse_json
from odgcn_cli.formats.masks import BadMask, Masked, box_around, parse_mask
from odgcn_cli.structures import Bools, Classes, Federated, Floats, GroundTruth, Id, Images, Ints

log = logging.getLogger(__name__)

WANTED = "ground truth (COCO or LVIS JSON, a YOLO data.yaml, or a folder of VOC XML)"
YES = (1, "1", "true", "True", "yes")
SMALL_AREA = 32**2
AREA_SAMPLE = 1000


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
    bbox: tuple[float, ...] | None = None
    id: Id | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: Any = None
    score: float | None = None
    attributes: _Attributes | list[msgspec.Raw] | str | None = None


class _Masks(msgspec.Struct):
    annotations: list[Masked]


class _Dataset(msgspec.Struct):
    images: list[Image] | None = None
    categories: list[Category] | None = None
    annotations: list[_Annotation] | None = None


def read_coco(path: Path) -> GroundTruth:
    dataset = parse_json(path, lambda text: _parse(path, text), WANTED)
    boxes = dataset.annotations or []
    xywh = _boxes(path, boxes)
    crowd = _crowd(path, boxes)
    _note_ids_and_scores(path, boxes)
    image_codes, class_codes = Codes[Id](), Codes[Id]()
    image = image_codes.of([box.image_id for box in boxes])
    label = class_codes.of([box.category_id for box in boxes])
    images = _table(path, "images", dataset.images or [Image(id_) for id_ in image_codes])
    categories = _table(path, "categories", dataset.categories or [Category(id_) for id_ in class_codes])
    categories = _without_parent(categories, set(map(canonical, class_codes)))
    image_ids, class_ids = tuple(each.id for each in images), tuple(each.id for each in categories)

    sizes = np.array([(each.width or None, each.height or None) for each in images], float).reshape(-1, 2)
    truth = GroundTruth(
        images=Images(image_ids, tuple(each.name for each in images), sizes),
        classes=Classes(class_ids, tuple(str(each.name or each.id) for each in categories)),
        image=_listed(path, "images", list(image_codes), image_ids)[image],
        label=_listed(path, "categories", list(class_codes), class_ids)[label],
        xywh=xywh,
        area=_areas(path, np.array([box.area for box in boxes], float), xywh[:, 2] * xywh[:, 3]),
        crowd=crowd,
        federated=_federated(images, categories),
        coco_file=path,
        annotation=np.arange(len(boxes)),
    )
    truth = truth[(truth.image >= 0) & (truth.label >= 0) & xywh.any(axis=1)]
    above = path.absolute().parent.parent
    return with_image_sizes(truth, (path.parent, path.parent / "images", above / "images"))


def read_masks(path: Path) -> list[Masked]:
    """Each annotation's mask, still as text."""
    return parse_json(path, msgspec.json.Decoder(_Masks).decode, WANTED).annotations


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
            _boxes_from_masks(path, text, dataset.annotations or [])
            return dataset
    raise InputError(
        f"{path} is a list of rows, as detections are. Are the arguments swapped? --gt takes {WANTED}."
    )


def _boxes_from_masks(path: Path, text: bytearray, boxes: list[_Annotation]) -> None:
    """Give a box to each annotation that has only a mask. Masks are large, so no other one is decoded."""
    rows = [row for row, box in enumerate(boxes) if not (box.bbox and (box.bbox[-1] or any(box.bbox[2:])))]
    if not rows:
        return
    masks, filled = msgspec.json.decode(text, type=_Masks).annotations, 0
    for row in rows:
        with suppress(msgspec.ValidationError, BadMask):
            if box := box_around(parse_mask(masks[row].segmentation)):
                boxes[row].bbox, filled = box, filled + 1
    if filled:
        log.info("%s: %d annotations have no box, or an empty one, so their masks give it.", path, filled)


def _boxes(path: Path, boxes: list[_Annotation]) -> Floats:
    """(G, 4) xywh."""
    numbers = [box.bbox or () for box in boxes]
    for row, box in enumerate(boxes, 1):
        turned = box.attributes and isinstance(box.attributes, _Attributes) and box.attributes.rotation
        if turned and isinstance(turned, float) and turned % 180:
            raise rotated_boxes(f"{path}: annotation {row:,}")
    if set(map(len, numbers)) - {4}:
        row, count = next((row, len(box)) for row, box in enumerate(numbers, 1) if len(box) != 4)
        if count in (5, 8):
            raise rotated_boxes(f"{path}: annotation {row:,}")
        fault = f"a bbox of {count} numbers, not 4" if count else "neither a bbox nor a segmentation"
        raise InputError(f"{path}: annotation {row:,} has {fault}.")
    xywh = np.fromiter(chain.from_iterable(numbers), float, 4 * len(numbers)).reshape(-1, 4)
    if empty := np.count_nonzero(~xywh.any(axis=1)):
        if empty == len(xywh):
            raise InputError(f"{path}: every bbox is [0, 0, 0, 0], and there are no masks to take them from.")
        log.info(
            "%s: %d boxes of [0, 0, 0, 0] with no mask are left out; pycocotools counts them.", path, empty
        )
    return xywh


def _areas(path: Path, stated: Floats, of_box: Floats) -> Floats:
    """The stated areas, which may be the masks', except where they cannot be the objects' own."""
    wrong = (stated <= 1) & (of_box > SMALL_AREA)  # 0, 1, or a share of the image
    step = len(stated) // AREA_SAMPLE + 1
    sample, box_sample = stated[::step], of_box[::step]
    if 2 * np.sum(sample > 1.5 * box_sample + 1) > len(sample):  # the images', or from before a resize
        wrong |= stated >= 0
    values, counts = np.unique(sample[sample >= 0], return_counts=True)
    for value in values[counts >= max(len(sample) / 10, min(len(sample), 10))]:
        sharing = box_sample[sample == value]
        if sharing.max() > 2 * sharing.min() and max(value, sharing.max()) > SMALL_AREA:
            wrong |= stated == value
    if count := np.count_nonzero(wrong & (stated >= 0)):
        log.info(
            "%s: the `area` of %d boxes cannot be theirs, so width times height decides their size here; "
            "pycocotools uses it.",
            path,
            count,
        )
    return np.where((stated >= 0) & ~wrong, stated, of_box)


def _crowd(path: Path, boxes: list[_Annotation]) -> Bools:
    crowd = np.array([box.iscrowd or False for box in boxes], bool)
    ignored = [row for row, box in enumerate(boxes) if box.ignore and box.ignore in YES and not box.iscrowd]
    if ignored:
        log.info(
            "%s marks %d boxes as `ignore`. They are neither found nor missed here; pycocotools counts them.",
            path,
            len(ignored),
        )
    crowd[ignored] = True
    return crowd


def _note_ids_and_scores(path: Path, boxes: list[_Annotation]) -> None:
    if boxes and all(box.score is not None for box in boxes) and len({box.score for box in boxes}) > 1:
        log.warning("The boxes of %s have scores, as detections do. Are the arguments swapped?", path)
    ids = [box.id for box in boxes if box.id is not None]
    distinct = set(ids)
    if len(distinct) < len(ids):
        log.info("%s repeats annotation ids. Every box counts here; pycocotools would keep one an id.", path)
    elif 0 in distinct:
        log.info("%s has an annotation id of 0. It counts here; pycocotools takes 0 for 'unmatched'.", path)


def _table[Entry: (Image, Category)](path: Path, field: str, entries: list[Entry]) -> list[Entry]:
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
    places = positions(used, table)
    missing = [id_ for id_, place in zip(used, places.tolist(), strict=True) if place < 0]
    if missing:
        problem = (
            f'{path}: annotations use {len(missing):,} ids that "{field}" does not list ({some(missing)})'
        )
        if len(missing) == len(used):
            raise InputError(f"{problem}; it has {some(table)}.")
        log.warning("%s. Those boxes are left out, as in pycocotools.", problem)
    return places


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
