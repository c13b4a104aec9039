"""Recognising an image by its strongest boxes, since ids repeat across data sets and frames have none.

Boxes are compared within a tolerance and not by hash, so that an image is still known after its numbers
are rounded, its weak rows are cut, or the detector is run again on other hardware.
I: images. A mark is one row: x1, y1, x2, y2, score, label.
"""

from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from odgcn_cli.structures import Bools, Detections, Floats, Ints
from odgcn_cli.structures.arrays import check_shape, rank_within, run_starts
from odgcn_cli.structures.kernels import inline, kernel
from odgcn_cli.structures.overlaps import overlapping_pairs

MARKS, LEADS = 5, 2  # an image is looked up by either of its first marks
CANDIDATES, SEARCHED = 30, 40  # rows of an image; more are searched, as near-equal scores can trade places
BOX_TOLERANCE = 0.002  # of the sum of a box's corner coordinates: a pixel or two
SCORE_TOLERANCE = 0.012
SCENERY_IOU, SCENERY_SHARE, SCENERY_GROUPS, REFERENCE_GROUPS = 0.9, 0.1, 4, 64
TWIN_MARKS = 3  # one look-alike box does not make two images copies


class Fingerprints(msgspec.Struct, frozen=True, dict=True):
    marks: Floats  # (I, MARKS, 6) padded with NaN
    fold: Ints  # (I,)

    def __post_init__(self) -> None:
        check_shape("marks", self.marks, (len(self.fold), MARKS, 6))

    @classmethod
    def of(cls, detections: Detections, groups: Ints, fold_of_image: Ints) -> Self:
        """From ranked rows."""
        best = detections[rank_within(detections.image, detections.score) < CANDIDATES]
        best = best[~_is_scenery(best, groups)]
        starts = run_starts(best.image)
        rows = starts[:-1, None] + np.arange(MARKS)
        there = rows < starts[1:, None]
        marks = np.full((len(rows), MARKS, 6), np.nan, np.float32)
        marks[there] = _as_marks(best[rows[there]])
        return cls(marks, fold_of_image[best.image[starts[:-1]]])

    def folds_of(self, detections: Detections) -> Ints:
        """For each ranked row, the fold of its image; -1 for an image that is not stored here."""
        starts = run_starts(detections.image)
        return np.repeat(self._closest(detections, starts, np.full(len(starts) - 1, -1), 1), np.diff(starts))

    def _closest(self, detections: Detections, starts: Ints, skipped_fold: Ints, fewest: int) -> Ints:
        keys, order = self._index
        folds = np.full(len(starts) - 1, -1)
        _search(
            _as_marks(detections), starts, self.marks, self.fold, keys, order, skipped_fold, fewest, folds
        )
        return folds

    @cached_property
    def _index(self) -> tuple[Floats, Ints]:
        leads = self.marks[:, :LEADS].reshape(-1, 6).astype(float)
        keys = _key.py_func(leads[:, 5], np.abs(leads[:, :4]).sum(axis=1))
        order = np.argsort(keys)[: np.isfinite(keys).sum()]
        return keys[order], order


def twins(detections: Detections, images: int) -> tuple[Ints, Ints]:
    """Pairs of images whose ranked rows agree, as those of two copies of a picture do."""
    own, starts = np.arange(images), run_starts(detections.image)
    image = detections.image[starts[:-1]]
    twin = Fingerprints.of(detections, own, own)._closest(detections, starts, image, TWIN_MARKS)
    return image[twin >= 0], twin[twin >= 0]


def _as_marks(detections: Detections) -> Floats:
    return np.column_stack([detections.xyxy, detections.score, detections.label]).astype(np.float32)


def _is_scenery(detections: Detections, groups: Ints) -> Bools:
    """The rows whose box recurs in unrelated images, as a parked car's does before a fixed camera."""
    images = np.unique(detections.image)
    images = images[np.unique(groups[images], return_index=True)[1]]
    images = np.random.default_rng(0).permutation(images)[:REFERENCE_GROUPS]
    others = detections[np.isin(detections.image, images)]
    pairs = overlapping_pairs(
        detections.label, detections.xywh, others.label, others.xywh, min_iou=SCENERY_IOU
    )
    rows = np.unique(pairs.query * len(groups) + others.image[pairs.box]) // len(groups)
    return np.bincount(rows, minlength=len(detections)) >= max(SCENERY_GROUPS, SCENERY_SHARE * len(images))


@inline
def _key(label: float, corner_sum: float) -> float:
    return 100 * label + np.log(corner_sum + 1e-9)


@inline
def _corner_sum(mark: Floats) -> float:
    return abs(mark[0]) + abs(mark[1]) + abs(mark[2]) + abs(mark[3])


@inline
def _distance(a: Floats, b: Floats) -> float:
    """Between two marks, in tolerances; 1 for marks that differ."""
    worst = abs(a[4] - b[4]) / SCORE_TOLERANCE
    if not (a[5] == b[5] and worst < 1):
        return 1.0
    allowed = BOX_TOLERANCE * _corner_sum(a) + 1e-12
    for e in range(4):
        worst = max(worst, abs(a[e] - b[e]) / allowed)
    return min(worst, 1.0)


@kernel
def _search(
    rows: Floats,
    starts: Ints,
    stored: Floats,
    fold: Ints,
    keys: Floats,
    order: Ints,
    skipped_fold: Ints,
    fewest: int,
    out: Ints,
) -> None:
    for i in range(len(out)):
        mine, best_fit, best = rows[starts[i] : min(starts[i + 1], starts[i] + SEARCHED)], 0.0, -1
        for row in mine:
            key = _key(np.float64(row[5]), np.float64(_corner_sum(row)))
            n, high = 0, len(keys)
            while n < high:  # np.searchsorted would make loading this kernel import scipy
                middle = (n + high) >> 1
                n, high = (middle + 1, high) if keys[middle] < key - 4 * BOX_TOLERANCE else (n, middle)
            while n < len(keys) and keys[n] <= key + 4 * BOX_TOLERANCE:
                j, lead = divmod(order[n], LEADS)
                n += 1
                if fold[j] == skipped_fold[i] or _distance(row, stored[j, lead]) == 1:
                    continue
                fit, agreed, missed = 0.0, 0, 0
                for mark in stored[j]:
                    nearest = 1.0
                    for other in mine:
                        nearest = min(nearest, _distance(other, mark))
                    fit, agreed = fit + 1 - nearest, agreed + (nearest < 1)
                    missed += nearest == 1 and mark[4] > mine[-1, 4] + SCORE_TOLERANCE  # weaker may be cut
                known = agreed >= fewest and missed <= agreed // 3
                if known and (fit > best_fit or (fit == best_fit and j < best)):
                    out[i], best_fit, best = fold[j], fit, j
