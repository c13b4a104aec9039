"""Maps of scores that keep their order: back to the detector's own scale, and on to probabilities.

K: knots.
"""

from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from odgcn_cli.refiner.learners.logistic import logit, sigmoid
from odgcn_cli.structures import Bools, Detections, Floats
from odgcn_cli.structures.arrays import check_shape

KNOTS = 100
LEAST_SLOPE = 1e-3  # in log-odds: rows that the detector gave one score stay in their new order
TOP, SLOPE_NEAR_TOP = 13.0, 0.25  # in log-odds; nearer to 1, float32 could not tell scores apart
BELOW_FLOOR = 3.0  # in log-odds: the drop to rows past the detector's own number, which passed no threshold
BINS, FEWEST_IN_A_BIN = 200, 30


class ScoreMap(msgspec.Struct, frozen=True):
    """Strictly increasing, and piecewise linear in log-odds, with a slope of 1 beyond its knots."""

    old: Floats  # (K,)
    new: Floats  # (K,)

    def __post_init__(self) -> None:
        check_shape("new", self.new, self.old.shape)
        if not len(self.old) or (np.diff(self.old) <= 0).any() or (np.diff(self.new) <= 0).any():
            raise ValueError("a map of scores must rise")

    @classmethod
    def matching(cls, scores: Floats, target: Floats) -> Self:
        """The map after which as many `scores` as `target` pass any threshold."""
        scores, target = np.sort(scores)[::-1], np.sort(target)[::-1]
        count = min(len(scores), len(target))
        # Most thresholds cut among the few strongest rows, so knots are denser there.
        ranks = np.append(np.geomspace(1, count, KNOTS), np.linspace(1, count, KNOTS))
        ranks = np.unique(ranks.round().astype(int))[::-1] - 1
        old, new = logit(scores[ranks]), logit(target[ranks])
        if len(scores) > count:
            old, new = np.append(old[0] - 0.01, old), np.append(min(new[0], 0) - BELOW_FLOOR, new)
        return cls._rising(old, new)

    @classmethod
    def calibrating(cls, scores: Floats, right: Bools) -> Self:
        """The map to the share of rows that are right: isotonic regression on bins of scores."""
        order = np.argsort(-scores, kind="stable")
        x, hits = logit(scores[order]), np.append(0, np.cumsum(right[order]))
        cuts = np.geomspace(1, len(x) + 1, BINS) // FEWEST_IN_A_BIN * FEWEST_IN_A_BIN
        edges = np.unique(np.append(cuts[cuts < len(x) - FEWEST_IN_A_BIN], [0, len(x)]).astype(int))
        while True:  # pool neighbouring bins that are out of order
            rate = (np.diff(hits[edges]) + 0.5) / (np.diff(edges) + 1)
            if not len(wrong := np.flatnonzero(np.diff(rate) >= 0)):
                break
            edges = np.delete(edges, wrong[0] + 1)
        old, new = x[(edges[:-1] + edges[1:] - 1) // 2][::-1], logit(rate)[::-1]
        return cls._rising(np.r_[x[-1], old, x[0]], np.r_[new[0], new, new[-1]])

    @classmethod
    def _rising(cls, old: Floats, new: Floats) -> Self:
        old, first = np.unique(old.round(9), return_index=True)
        new = np.maximum.accumulate(new[first] - LEAST_SLOPE * old) + LEAST_SLOPE * old
        return cls(old, np.minimum(new, TOP - SLOPE_NEAR_TOP * (old[-1] - old)))

    def apply(self, detections: Detections) -> Detections:
        x = logit(detections.score)
        within = np.clip(x, self.old[0], self.old[-1])
        return replace(detections, score=sigmoid(np.interp(within, self.old, self.new) + x - within))
