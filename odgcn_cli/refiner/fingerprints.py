"""Recognising an image by its strongest boxes, since ids repeat across data sets and frames have none.

Boxes are compared within a tolerance and not by hash, so that an image is still known after its numbers
are rounded, its weak rows are cut, or the detector is run again on other hardware.
I: images. A mark is one row: x1, y1, x2, y2, score, label.
"""

from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from odgcn_cli.structures.kernels import kernel
from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.arrays import check_shape, run_starts

KEPT, COMPARED = 5, 3  # more are kept than compared, as rows with near-equal scores can trade places
BOX_TOLERANCE = 0.002  # of the sum of a box's corner coordinates: a pixel or two
SCORE_TOLERANCE = 0.012


def marks_of(found: Detections) -> tuple[Ints, Floats]:
    """The images of these ranked rows, and their marks (I, KEPT, 6), padded with NaN."""
    starts = run_starts(found.image)
    rows = starts[:-1, None] + np.arange(KEPT)
    there = rows < starts[1:, None]
    best = found[rows[there]]
    marks = np.full((len(rows), KEPT, 6), np.nan, np.float32)
    marks[there] = np.column_stack([best.xyxy, best.score, best.label])
    return found.image[starts[:-1]], marks


class Fingerprints(msgspec.Struct, frozen=True, dict=True):
    marks: Floats  # (I, KEPT, 6)
    fold: Ints  # (I,)

    def __post_init__(self) -> None:
        check_shape("marks", self.marks, (len(self.fold), KEPT, 6))

    @classmethod
    def of(cls, found: Detections, fold_of_image: Ints) -> Self:
        images, marks = marks_of(found)
        return cls(marks, fold_of_image[images])

    @cached_property
    def _index(self) -> tuple[Floats, Ints]:
        keys = np.abs(self.marks[..., :4]).sum(axis=2, dtype=np.float64).ravel()
        order = np.argsort(keys)[: np.isfinite(keys).sum()]
        return keys[order], order

    def closest(self, marks: Floats, skip_self: bool = False) -> Ints:
        """For each image's marks, the stored image that they fit best; -1 if none fits."""
        keys, order = self._index
        wanted = np.abs(marks[:, :2, :4]).sum(
            axis=2, dtype=np.float64
        )  # either of the two best may lead to it
        first = np.searchsorted(keys, wanted * (1 - 4 * BOX_TOLERANCE))
        last = np.searchsorted(keys, wanted * (1 + 4 * BOX_TOLERANCE), "right")
        best = np.full(len(marks), -1)
        _search(marks, self.marks, order, first, last, skip_self, best)
        return best


@kernel
def _distance(a: Floats, b: Floats) -> float:
    """Between two marks, in tolerances; 1 for marks that differ."""
    worst = abs(a[4] - b[4]) / SCORE_TOLERANCE
    if not (a[5] == b[5] and worst < 1):
        return 1.0
    allowed = BOX_TOLERANCE * (abs(a[0]) + abs(a[1]) + abs(a[2]) + abs(a[3])) + 1e-12
    for e in range(4):
        worst = max(worst, abs(a[e] - b[e]) / allowed)
    return min(worst, 1.0)


@kernel
def _search(
    marks: Floats, stored: Floats, order: Ints, first: Ints, last: Ints, skip_self: bool, best: Ints
) -> None:
    for i in range(len(marks)):
        mine, least = marks[i], np.inf
        for lead in range(first.shape[1]):
            for n in range(first[i, lead], last[i, lead]):
                j = order[n] // KEPT
                if (skip_self and j == i) or _distance(mine[lead], stored[j, order[n] % KEPT]) == 1:
                    continue
                total, compared, agreed = 0.0, 0, 0
                for m in range(COMPARED):
                    if np.isnan(mine[m, 4]):
                        total += 0.01 * (not np.isnan(stored[j, m, 4]))  # rows may have been cut
                    else:
                        nearest = 1.0
                        for k in range(KEPT):
                            nearest = min(nearest, _distance(mine[m], stored[j, k]))
                        total += nearest
                        compared += not np.isnan(stored[j, m, 4])
                        agreed += nearest < 1
                if agreed >= min(compared, 2) and (total < least or (total == least and j < best[i])):
                    best[i], least = j, total
