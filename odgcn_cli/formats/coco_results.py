"""Detections as JSON: a COCO results list, JSON Lines, or a COCO data set with scores."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detection_file import DetectionFile
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ids import Codes, canonical
from odgcn_cli.formats.json_rows import JsonRows, find_rows
from odgcn_cli.formats.json_text import explain, parse_json
from odgcn_cli.formats.limits import check_class_count
from odgcn_cli.structures import Floats, Id, Ints
from odgcn_cli.structures.arrays import rank_within

WANTED = "detections (COCO results JSON, JSON Lines, or a folder of YOLO text files)"
MAX_CLASS_SCORES = 10  # kept for a row; the file may hold more
EMPTY_JSON = len(b"null")  # as long as any way to write "no mask", and shorter than any mask


class _Row(msgspec.Struct, gc=False):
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


class _Named:
    """Numbers the images or the classes of a file, whose rows give an id, a name or both."""

    def __init__(self) -> None:
        self.pairs = Codes[tuple[Id | None, str | None]]()

    def of(self, ids: Sequence[Id | None], names: Sequence[str | None] = ()) -> Ints:
        if any(names):
            return self.pairs.of(zip(ids, names, strict=True))
        distinct = Codes[Id | None]()  # quicker than a pair for each row
        rows = distinct.of(ids)
        return self.pairs.of((id_, None) for id_ in distinct)[rows]

    def settle(self, listed: dict[Id, str | None]) -> tuple[Ints, tuple[Id, ...], tuple[str | None, ...]]:
        """Merge the spellings of each. Gives every pair's position (-1 if empty), the ids and the names."""
        names: dict[Id | None, str | None] = {}
        ids_tell = True
        for id_, name in self.pairs:
            if name:
                first = names.setdefault(None if id_ is None else canonical(id_), name)
                ids_tell &= id_ is not None and first == name
        table: dict[Id, tuple[int, Id, str | None]] = {}
        places = []
        for id_, name in self.pairs:
            key = id_ if ids_tell or not name else name
            if key is None:
                places.append(-1)
                continue
            same = canonical(key)
            entry = (len(table), key, name or names.get(same) or listed.get(same))
            places.append(table.setdefault(same, entry)[0])
        ids, known_names = (tuple(entry[column] for entry in table.values()) for column in (1, 2))
        return np.array([*places, -1], np.int32), ids, known_names  # type: ignore[return-value]


def read_coco_results(path: Path) -> DetectionFile:
    return parse_json(path, lambda text: _read(path, find_rows(path, text, WANTED)), WANTED)


def _read(path: Path, text: JsonRows) -> DetectionFile:
    images, classes = _Named(), _Named()
    # Growing buffers, because joining a list of blocks would hold each column twice.
    image, category, boxes, score, fixed = (bytearray() for _ in range(5))
    alternatives = []
    count = 0
    try:
        for rows in text.blocks(_Row):
            image += images.of([row.image_id for row in rows], [row.file_name for row in rows]).data
            category += classes.of(
                [row.category_id for row in rows], [row.category_name for row in rows]
            ).data
            boxes += np.fromiter(chain.from_iterable([row.bbox for row in rows]), float, 4 * len(rows)).data
            score += np.array([row.score for row in rows], float).data
            fixed += _have_shapes(path, rows)
            if any(scores := [row.class_scores for row in rows]):
                alternatives.append((count, *_best_class_scores(scores, classes)))
            count += len(rows)
            check_class_count(path, len(classes.pairs) // 2)  # a class may come with and without its name
    except msgspec.ValidationError:
        raise _bad_row(path, text, count) from None

    classes.of([each.id for each in text.categories])
    image_place, image_ids, file_names = images.settle(
        {canonical(each.id): each.name for each in text.images}
    )
    class_place, class_ids, class_names = classes.settle(
        {canonical(each.id): str(each.name) for each in text.categories if each.name is not None}
    )
    check_class_count(path, len(class_ids))
    width = max((block.shape[1] for _, block, _ in alternatives), default=0)
    alt_category, alt_score = np.full((count, width), -1, np.int32), np.zeros((count, width))
    for first, codes, values in alternatives:
        cells = np.s_[first : first + len(codes), : codes.shape[1]]
        alt_category[cells], alt_score[cells] = class_place[codes], values
    file = DetectionFile(
        path=path,
        text=text,
        image_ids=image_ids,
        file_names=file_names,
        class_ids=class_ids,
        class_names=class_names,
        image=image_place[np.frombuffer(image, np.int32)],
        category=class_place[np.frombuffer(category, np.int32)],
        boxes=np.frombuffer(boxes).reshape(-1, 4),
        score=np.frombuffer(score),
        alt_category=alt_category,
        alt_score=alt_score,
        fixed_box=np.frombuffer(fixed, bool),
    )
    _require(path, file.image, "image_id", "file_name")
    _require(path, file.category, "category_id", "category_name")
    return file


def _have_shapes(path: Path, rows: list[_Row]) -> bytes:
    """For each row, whether it has a mask or keypoints."""
    if not any([row.segmentation or row.keypoints or row.rbox for row in rows]):  # noqa: C419
        return bytes(len(rows))
    if any(len(row.rbox) > EMPTY_JSON for row in rows):
        raise rotated_boxes(path)
    return bytes(len(row.segmentation) > EMPTY_JSON or len(row.keypoints) > EMPTY_JSON for row in rows)


def _best_class_scores(scores: list[dict[str, float] | None], classes: _Named) -> tuple[Ints, Floats]:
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
        raise InputError(
            f"{path}: {rows} has a null or missing {id_field}, and no {name_field}. Export one of the two."
        )


def _bad_row(path: Path, text: JsonRows, first: int) -> InputError:
    """Look at the rows one by one, from one known to be no later than the fault."""
    decoder = msgspec.json.Decoder(_Row, strict=False)
    for index, raw in enumerate(chain.from_iterable(text.blocks(msgspec.Raw))):
        try:
            if index >= first:
                decoder.decode(raw)
        except msgspec.ValidationError as error:
            return _diagnose(f"{path}: row {index + 1:,}", raw, error, text.shape == "dataset")
    raise AssertionError("a block failed, yet each of its rows parses")


def _diagnose(where: str, raw: msgspec.Raw, error: msgspec.ValidationError, in_dataset: bool) -> InputError:
    try:
        row: Any = msgspec.json.decode(raw)
    except msgspec.ValidationError:
        return InputError(f"{where} holds a number that is not finite.")
    if not isinstance(row, dict):
        return InputError(f"{where} is not an object with image_id, category_id, bbox and score.")
    if "rbox" in row or "poly" in row or (isinstance(row.get("bbox"), list) and len(row["bbox"]) in (5, 8)):
        return rotated_boxes(where)
    if "bbox" not in row:
        return InputError(f"{where} has no bbox; its fields are {', '.join(row):.200}. Expected {WANTED}.")
    if "image_id" in row:
        where += f", of image {row['image_id']!r:.60},"
    if "score" not in row:
        hint = "It looks like ground truth, which goes after --gt: are the arguments swapped?"
        return InputError(f"{where} has no score. {hint if in_dataset else 'Every detection needs one.'}")
    problem = re.sub(r"(.*) - at \$\.(.*)", r"has a bad \2: \1", explain(error))
    return InputError(f"{where} {problem}.")
