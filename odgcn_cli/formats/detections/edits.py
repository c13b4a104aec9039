"""What refining changed in each row, put in the file's own convention."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from odgcn_cli.formats.detections.conventions import (
    from_probability,
    from_xywh,
    to_probability,
    to_sized_xywh,
)
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.json_rows import JsonRows
from odgcn_cli.formats.ids import spelt_like
from odgcn_cli.structures import Detections, Floats, Id, Ints

ROWS_AT_ONCE = 4096  # few enough to stay in the processor's cache
BYTES_AT_ONCE = 4 << 20  # of text: a row with a mask may be a thousand times the size of a plain one

Row = dict[str, Any]
Change = tuple[int, float, list[float] | None, tuple[Id, str] | None]  # text row, score, new box, new class


@dataclass(frozen=True)
class Edits:
    """Some output rows. `moved` and `relabelled` are positions among them."""

    row: Ints  # rows of the DetectionFile
    text_row: Ints  # the same rows in its text, which also has padding and repeats
    score: list[float]
    moved: list[int]
    boxes: list[list[float]]
    growth: Floats  # of each moved box's area
    relabelled: list[int]
    classes: list[tuple[Id, str]]

    def by_row(self) -> Iterator[Change]:
        boxes = dict(zip(self.moved, self.boxes, strict=True))
        classes = dict(zip(self.relabelled, self.classes, strict=True))
        for place, (row, score) in enumerate(zip(self.text_row.tolist(), self.score, strict=True)):
            yield row, score, boxes.get(place), classes.get(place)


def edits_of(
    file: DetectionFile, convention: FileConvention, chunks: Iterable[Detections], probabilities: bool
) -> Iterator[Edits]:
    """Scores are put on the file's scale, unless they are `probabilities`."""
    scale = "fraction" if probabilities else convention.scores
    labels = convention.labels(file)
    ids = [spelt_like(id_, file.class_ids) for id_ in convention.class_ids]
    spelling = list(zip(ids, convention.class_names, strict=True))
    for label, id_, name in zip(labels.tolist(), file.class_ids, file.class_names, strict=True):
        if label >= 0:
            spelling[label] = (id_, name or spelling[label][1])
    nameable = np.array([id_ is not None for id_, _ in spelling] + [True])
    for rows in _blocks(file, chunks):
        if not nameable[rows.label].all():
            raise ValueError("a row has a class for which the detector has no id")
        old_score, old_xywh = file.score[rows.row], to_sized_xywh(file.boxes[rows.row], convention.layout)
        same_score = rows.score == to_probability(old_score, scale)
        moved = np.flatnonzero((rows.xywh != old_xywh).any(axis=1) & ~file.fixed_box[rows.row])
        relabelled = np.flatnonzero((rows.label >= 0) & (rows.label != labels[file.category[rows.row]]))
        xywh, score = rows.xywh[moved].astype(float), rows.score.astype(float)
        yield Edits(
            row=rows.row,
            text_row=file.text_rows(rows.row),
            score=np.where(same_score, old_score, from_probability(score, scale)).tolist(),
            moved=moved.tolist(),
            boxes=from_xywh(xywh, convention.layout).tolist(),
            growth=xywh[:, 2:].prod(axis=1) / np.maximum(old_xywh[moved, 2:].prod(axis=1), 1e-30),
            relabelled=relabelled.tolist(),
            classes=[spelling[label] for label in rows.label[relabelled].tolist()],
        )


def _blocks(file: DetectionFile, chunks: Iterable[Detections]) -> Iterator[Detections]:
    row_bytes = file.text.spans[1] - file.text.spans[0] if isinstance(file.text, JsonRows) else None
    for chunk in chunks:
        first = 0
        while first < len(chunk):
            count = ROWS_AT_ONCE
            if row_bytes is not None:
                so_far = np.cumsum(row_bytes[file.text_rows(chunk.row[first : first + count])])
                count = max(int(np.searchsorted(so_far, BYTES_AT_ONCE)), 1)
            yield chunk[first : first + count]
            first += count
