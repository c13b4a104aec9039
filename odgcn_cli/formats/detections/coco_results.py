"""Detections as JSON: a COCO results list, JSON Lines, or a COCO data set with scores."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.columns import Columns, Named
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.json_rows import BLOCK_BYTES, JsonRows, NotRows, find_rows
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ids import Codes, canonical
from odgcn_cli.formats.json_text import EMPTY_JSON, explain
from odgcn_cli.formats.masks import BadMask, box_around, parse_mask
from odgcn_cli.structures import Floats, Id, Ints
from odgcn_cli.structures.arrays import rank_within

WANTED = "detections (COCO results JSON, JSON by image, CSV with a header, or a folder of YOLO text files)"
MAX_CLASS_SCORES = 10  # kept for a row; the file may hold more


class _Row(msgspec.Struct, gc=False, kw_only=True):
    bbox: tuple[float, float, float, float]
    score: float
    image_id: Id | None = None
    category_id: Id | None = None
    file_name: str | None = None
    category_name: str | None = None
    class_scores: dict[str, float] | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    keypoints: msgspec.Raw = msgspec.Raw()
    rbox: msgspec.Raw = msgspec.Raw()


class _MaskRow(_Row, kw_only=True):
    """COCO's results for segmentation have no box."""

    bbox: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        try:
            self.bbox = box_around(parse_mask(self.segmentation or b"null")) or self.bbox
        except BadMask as error:
            raise ValueError(f"has a mask that {error}") from None


def _has_masks_alone(text: JsonRows) -> bool:
    if text.text.find(b'"segmentation"', text.start, min(text.start + BLOCK_BYTES, text.stop)) < 0:
        return False
    return text.text.find(b'"bbox"', text.start, text.stop) < 0 and b'"category_' in text.text


def read_coco_results(path: Path, content: bytearray, classes: Named | None = None) -> DetectionFile:
    """The parts of one file share their `classes`."""
    text, columns = find_rows(path, content, WANTED), Columns(path, classes)
    images, classes = columns.images, columns.classes
    alternatives, row_type = [], _MaskRow if _has_masks_alone(text) else _Row
    try:
        for rows in text.blocks(row_type):
            count = len(columns)
            named = [row for row in rows if row.file_name or row.category_name or row.class_scores]
            rich = rows if named else []  # most files have the four fields alone
            columns.add(
                images.of([row.image_id for row in rows], [row.file_name for row in rich]),
                classes.of([row.category_id for row in rows], [row.category_name for row in rich]),
                np.fromiter(chain.from_iterable([row.bbox for row in rows]), float, 4 * len(rows)),
                np.fromiter([row.score for row in rows], float, len(rows)),
                _have_shapes(path, rows),
            )
            if any(scores := [row.class_scores for row in rich]):
                alternatives.append((count, *_best_class_scores(scores, classes)))
    except msgspec.ValidationError:
        raise _bad_row(path, text, len(columns), row_type) from None

    classes.of([each.id for each in text.categories])
    file, class_place = columns.file(
        replace(text, count=len(columns)),
        file_names={canonical(each.id): each.name for each in text.images},
        class_names={canonical(each.id): str(each.name) for each in text.categories if each.name is not None},
    )
    _require(path, file.image, "image_id", "file_name")
    _require(path, file.category, "category_id", "category_name")
    shape = len(file), max((block.shape[1] for _, block, _ in alternatives), default=0)
    alt_category, alt_score = np.full(shape, -1, np.int32), np.zeros(shape)
    for first, codes, values in alternatives:
        cells = np.s_[first : first + len(codes), : codes.shape[1]]
        alt_category[cells], alt_score[cells] = class_place[codes], values
    if row_type is _MaskRow:
        file = replace(file, boxes_from_masks=True, layout="xywh")
    return replace(file, alt_category=alt_category, alt_score=alt_score)


def _have_shapes(path: Path, rows: list[_Row]) -> bytes:
    """For each row, whether it has a mask or keypoints."""
    if not [row for row in rows if row.segmentation or row.keypoints or row.rbox]:
        return bytes(len(rows))
    if any(len(row.rbox) > EMPTY_JSON for row in rows):
        raise rotated_boxes(path)
    return bytes(len(row.segmentation) > EMPTY_JSON or len(row.keypoints) > EMPTY_JSON for row in rows)


def _best_class_scores(scores: list[dict[str, float] | None], classes: Named) -> tuple[Ints, Floats]:
    given = [each or {} for each in scores]
    row = np.repeat(np.arange(len(given)), list(map(len, given)))
    keys = Codes[str]()
    key = keys.of(chain.from_iterable(given))
    code = classes.of([canonical(each) for each in keys])[key]
    value = np.fromiter(chain.from_iterable(map(dict.values, given)), float, len(row))
    rank = rank_within(row, value)
    shape, kept = (len(given), min(rank.max() + 1, MAX_CLASS_SCORES)), rank < MAX_CLASS_SCORES
    codes, values = np.full(shape, -1, np.int32), np.zeros(shape)
    codes[row[kept], rank[kept]], values[row[kept], rank[kept]] = code[kept], value[kept]
    return codes, values


def _require(path: Path, place: Ints, id_field: str, name_field: str) -> None:
    if (place < 0).any():
        rows = "every row" if (place < 0).all() else f"row {place.argmin() + 1:,}"
        raise (NotRows if (place < 0).all() else InputError)(
            f"{path}: {rows} has a null or missing {id_field}, and no {name_field}. Export one of the two."
        )


def _bad_row(path: Path, text: JsonRows, first: int, row_type: type[_Row]) -> InputError:
    """Look at the rows one by one, from one known to be no later than the fault."""
    decoder = msgspec.json.Decoder(row_type, strict=False)
    for index, raw in enumerate(chain.from_iterable(text.blocks(msgspec.Raw))):
        try:
            if index >= first:
                decoder.decode(raw)
        except msgspec.ValidationError as error:
            fault = _diagnose(f"{path}: row {index + 1:,}", raw, error, text.shape == "dataset")
            return fault if index or _has_coco_keys(raw) else NotRows(*fault.args)
    raise AssertionError("a block failed, yet each of its rows parses")


def _has_coco_keys(raw: msgspec.Raw) -> bool:
    return all(re.search(key, raw) for key in (rb'"bbox"', rb'"score"\s*:\s*[^\s\[]', rb'"category_')) and (
        memoryview(raw)[:1] == b"{" and "bbox" in msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    )


def _diagnose(where: str, raw: msgspec.Raw, error: msgspec.ValidationError, in_dataset: bool) -> InputError:
    try:
        row: Any = msgspec.json.decode(raw)
    except msgspec.ValidationError:
        return InputError(f"{where} holds a number that is not finite.")
    if not isinstance(row, dict):
        return InputError(f"{where} is not an object with image_id, category_id, bbox and score.")
    if "rbox" in row or "poly" in row or (isinstance(row.get("bbox"), list) and len(row["bbox"]) in (5, 8)):
        return rotated_boxes(where)
    if "bbox" not in row and "segmentation" in row and "score" in row:
        return InputError(f"{where} has no bbox, and none can be taken from its mask: {explain(error)}.")
    if "bbox" not in row:
        return InputError(f"{where} has no bbox; its fields are {', '.join(row):.200}. Expected {WANTED}.")
    if "image_id" in row:
        where += f", of image {row['image_id']!r:.60},"
    if "score" not in row:
        hint = "It looks like ground truth, which goes after --gt: are the arguments swapped?"
        return InputError(f"{where} has no score. {hint if in_dataset else 'Every detection needs one.'}")
    problem = re.sub(r"(.*) - at \$\.(.*)", r"has a bad \2: \1", explain(error))
    return InputError(f"{where} {problem}.")
