"""Rows that are no detections: the padding of a fixed-size output, and the repeats of a second run."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.structures import Bools

log = logging.getLogger(__name__)

MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class RedundantRows:
    """Leaves them out of a file, or of each of its parts, and counts them."""

    keep_repeats: bool = False
    padding: int = 0
    repeats: int = 0
    repeated_boxes: int = 0

    def drop(self, file: DetectionFile) -> DetectionFile:
        if (padding := _padding(file)).any():
            self.padding += int(padding.sum())
            file = file.only(~padding)
        if self.keep_repeats:
            return file
        repeats, boxes = _repeats(file)
        self.repeats, self.repeated_boxes = self.repeats + int(repeats.sum()), self.repeated_boxes + boxes
        return file.only(~repeats) if boxes else file

    @property
    def should_keep_repeats(self) -> bool:
        """A second run repeats many boxes. One alone, however often it comes, is the detector's doing."""
        return self.repeated_boxes == 1

    def report(self, path: Path) -> None:
        if self.padding:
            log.info(f"{self.padding:,} rows of {path} only pad a fixed-size output, and are left out.")
        if self.repeats:
            log.info(
                f"{self.repeats:,} rows of {path} repeat an earlier row exactly, as after a second run "
                "into one place, and are left out. pycocotools counts them as false, so its AP differs."
            )


def without_redundant_rows(file: DetectionFile) -> DetectionFile:
    kept = (redundant := RedundantRows()).drop(file)
    if redundant.should_keep_repeats:
        kept = (redundant := RedundantRows(keep_repeats=True)).drop(file)
    redundant.report(file.path)
    return kept


def _padding(file: DetectionFile) -> Bools:
    """Rows with two of the three signs: class -1, a score of 0 or -1, and a box of one such number."""
    no_class = np.array([str(id_) in ("-1", "-1.0") for id_ in file.class_ids], bool)
    signs = ((file.score == 0) | (file.score == -1)).view(np.int8)
    if no_class.any():
        signs = signs + no_class[file.category]
    rows = np.flatnonzero(signs)
    boxes = file.boxes[rows]
    signs[rows] += (boxes == 0).all(axis=1) | (boxes == -1).all(axis=1)
    return signs >= 2


def _repeats(file: DetectionFile) -> tuple[Bools, int]:
    """All but the first of rows with one image, class, box and score; and how many boxes have repeats."""
    repeats = np.zeros(len(file), bool)
    key = _digest(file)
    key.sort()
    shared = key[1:][key[1:] == key[:-1]]
    if not len(shared):
        return repeats, 0
    rows = np.flatnonzero(np.isin(_digest(file), shared))
    values = np.column_stack([file.image[rows], file.category[rows], file.boxes[rows], file.score[rows]])
    order = np.lexsort(values.T)
    again = np.append(False, (values[order[1:]] == values[order[:-1]]).all(axis=1))
    repeats[rows[order[again]]] = True
    return repeats, int(np.count_nonzero(again[1:] & ~again[:-1]))


def _digest(file: DetectionFile) -> np.ndarray:
    """A number that equal rows share, and others seldom: sorting it is all that a clean file costs."""
    key = file.category.astype(np.uint64)
    for column in (file.image.view(np.uint32), file.score.view(np.uint64), file.boxes[:, 0].view(np.uint64)):
        key *= MIXER
        key += column
    return key
