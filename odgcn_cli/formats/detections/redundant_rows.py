"""Rows that are no detections: the padding of a fixed-size output, and the repeats of a second run."""

import logging

import numpy as np

from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.structures import Bools

log = logging.getLogger(__name__)

MIXER = np.uint64(0x9E3779B97F4A7C15)


def without_redundant_rows(file: DetectionFile) -> DetectionFile:
    if (padding := _padding(file)).any():
        log.info(f"{padding.sum():,} rows of {file.path} only pad a fixed-size output, and are left out.")
        file = file.only(~padding)
    if (repeats := _repeats(file)).any():
        log.info(
            f"{repeats.sum():,} rows of {file.path} repeat an earlier row exactly, as after a second run "
            "into one place, and are left out. pycocotools counts them as false, so its AP differs."
        )
        file = file.only(~repeats)
    return file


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


def _repeats(file: DetectionFile) -> Bools:
    """All but the first of rows with one image, class, box and score."""
    repeats = np.zeros(len(file), bool)
    key = _digest(file)
    key.sort()
    shared = key[1:][key[1:] == key[:-1]]
    if not len(shared):
        return repeats
    rows = np.flatnonzero(np.isin(_digest(file), shared))
    values = np.column_stack([file.image[rows], file.category[rows], file.boxes[rows], file.score[rows]])
    order = np.lexsort(values.T)
    again = np.append(False, (values[order[1:]] == values[order[:-1]]).all(axis=1))
    # A second run repeats many rows. One box alone, however often it comes, is the detector's own doing.
    if np.count_nonzero(again[1:] & ~again[:-1]) > 1:
        repeats[rows[order[again]]] = True
    return repeats


def _digest(file: DetectionFile) -> np.ndarray:
    """A number that equal rows share, and others seldom: sorting it is all that a clean file costs."""
    key = file.category.astype(np.uint64)
    for column in (file.image.view(np.uint32), file.score.view(np.uint64), file.boxes[:, 0].view(np.uint64)):
        key *= MIXER
        key += column
    return key
