"""Which threshold on refined scores does the job of a threshold on the old ones.

Precision and recall here pool all classes, at IoU 0.5. N: rows. I: images. K: old thresholds.
"""

from dataclasses import dataclass
from typing import Literal, Self

import msgspec
import numpy as np

from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints

Keep = Literal["precision", "recall"]
KNOTS = np.concatenate([np.arange(10) / 1000, np.arange(1, 100) / 100])


class ThresholdMap(msgspec.Struct, frozen=True):
    """Old thresholds and their counterparts, with straight lines between. The default is the identity."""

    old: tuple[float, ...] = (0.0, 1.0)
    equal_precision: tuple[float, ...] = (0.0, 1.0)
    equal_recall: tuple[float, ...] = (0.0, 1.0)

    def __post_init__(self) -> None:
        if not 0 < len(self.old) == len(self.equal_precision) == len(self.equal_recall):
            raise ValueError("a threshold map needs three lists of one length")

    def translate(self, old_threshold: float, keep: Keep = "precision") -> float:
        new = self.equal_precision if keep == "precision" else self.equal_recall
        return float(np.interp(old_threshold, self.old, new))


@dataclass(frozen=True)
class Curve:
    """Rows that are either right or wrong, best score first."""

    image: Ints  # (N,)
    score: Floats  # (N,)
    right: Bools  # (N,)

    @classmethod
    def of(cls, scored: Scored) -> Self:
        ranked = scored.ranked()
        return cls(ranked.detections.image, ranked.detections.score, ranked.right)

    def __getitem__(self, rows: Bools | slice) -> Self:
        return type(self)(self.image[rows], self.score[rows], self.right[rows])

    def steps(self, weights: Ints | None = None) -> tuple[Floats, Ints, Ints]:
        """Each distinct score, with the rows and the right rows that it keeps. `weights` is (I,)."""
        weight = (
            np.ones(len(self.score), np.int64) if weights is None else weights[self.image].astype(np.int64)
        )
        last = np.flatnonzero(np.diff(self.score, append=-np.inf))  # a threshold cannot split a tie
        return self.score[last], np.cumsum(weight)[last], np.cumsum(weight * self.right)[last]


def fit_threshold_map(before: Scored, after: Scored) -> ThresholdMap:
    if same_scores(before.truth, before.detections, after.detections):
        return ThresholdMap()
    return fit_curves(Curve.of(before), Curve.of(after))


def same_scores(truth: GroundTruth, before: Detections, after: Detections) -> bool:
    """Whether rows were at most moved, dropped or added, with no score changed."""
    fewer, more = sorted((before, after), key=len)
    if not np.isin(fewer.score, more.score).all():
        return False
    mine, theirs = (truth.key(rows.image, rows.label) + 1j * rows.score for rows in (fewer, more))
    return bool(np.isin(mine, theirs).all())


def fit_curves(before: Curve, after: Curve) -> ThresholdMap:
    if not before.right.any() or not after.right.any():
        return ThresholdMap()
    kept = np.searchsorted(-before.score, -KNOTS, "right")
    old, kept = KNOTS[kept > 0], kept[kept > 0]  # (K,)
    hits = np.cumsum(before.right)[kept - 1]
    score, rows, right = after.steps()
    # The lowest threshold that is as precise, and the highest that finds as much; else the nearest to that.
    best_from_here = np.maximum.accumulate((right / rows)[::-1])[::-1]
    wanted = np.minimum(hits / kept, best_from_here[0])
    as_precise = score[np.searchsorted(-best_from_here, -wanted, "right") - 1]
    as_complete = score[np.searchsorted(right, np.minimum(hits, right[-1]))]
    # The few rows above a high threshold are noisy, and a stricter threshold must never become a laxer one.
    columns = (old, np.maximum.accumulate(as_precise), as_complete)
    return ThresholdMap(*((*column.tolist(), 1.0) for column in columns))
