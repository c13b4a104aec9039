"""COCO's AP, with a weight on each image. Every AP in odgcn comes from the kernel here.

N: rows. T: IoU thresholds. R: the 101 recalls. I: images. C: classes. D: draws, each a set of weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from odgcn_cli.evaluation.matching import IOU_THRESHOLDS, THRESHOLDS_OF, Matches
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints
from odgcn_cli.structures.kernels import inline, kernel

RECALLS = 101
CELLS_AT_ONCE = 2**18  # classes times draws: long runs of draws are quickest, but each takes memory


@dataclass(frozen=True)
class Ranking:
    """The order in which AP reads rows: by class, then by falling score, and ties by image."""

    truth: GroundTruth
    order: Ints  # (N,)
    image: Ints  # (N,) in that order
    starts: Ints  # (C + 1,)

    @classmethod
    def of(cls, truth: GroundTruth, detections: Detections) -> Self:
        edges = np.arange(len(truth.classes) + 1)
        order = np.lexsort(
            (detections.image, -detections.score, detections.label.astype(np.min_scalar_type(edges[-1])))
        )
        return cls(truth, order, detections.image[order], np.searchsorted(detections.label[order], edges))

    def class_ap(self, matches: Matches, objects: Bools | None = None) -> tuple[Floats, Floats]:
        """(C, T) AP, NaN for a class with none of `objects`; and (T, R) precision, summed over classes."""
        once = np.ones((len(self.truth.images), 1), np.uint8)
        ap, precision = self._run(matches, ~self.truth.crowd if objects is None else objects, once)
        return ap[..., 0], precision

    def resampled_ap(self, matches: Matches, weights: Ints) -> Floats:
        """(D,) from (I, D) weights: the metric's mean over the classes with objects in a draw, or NaN."""
        draws = max(CELLS_AT_ONCE // len(self.truth.classes), 1)
        blocks = np.array_split(weights, -(-weights.shape[1] // draws), axis=1)
        objects, wanted = ~self.truth.crowd, THRESHOLDS_OF[self.truth.metric]
        ap = np.hstack([self._run(matches, objects, block)[0][:, wanted].mean(axis=1) for block in blocks])
        present = np.isfinite(ap).sum(axis=0)
        return np.nansum(ap, axis=0) / np.where(present > 0, present, np.nan)

    def _run(self, matches: Matches, objects: Bools, weights: Ints) -> tuple[Floats, Floats]:
        truth, weights = self.truth, np.ascontiguousarray(weights, np.uint8)
        classes, thresholds, draws = len(truth.classes), len(IOU_THRESHOLDS), weights.shape[1]
        totals, ap = np.zeros((classes, draws), np.int32), np.zeros((classes, thresholds, draws))
        precision = np.zeros((thresholds, RECALLS))
        rows = (self.order, self.image, self.starts, matches.hit, matches.ignored)
        scratch = (np.zeros(draws, np.int32), np.zeros((4, thresholds, draws)))
        _sweep(*rows, truth.image[objects], truth.label[objects], weights, totals, *scratch, ap, precision)
        return np.where(totals[:, None] > 0, ap / RECALLS, np.nan), precision


@inline
def _recalls_reached(hits: float, objects: float) -> float:
    recall = hits / max(objects, 1)
    nearest = np.rint(100 * recall)
    return (nearest + (recall >= nearest * 0.01)) * (hits > 0)  # the same rounding as COCO's linspace


@inline
def _count(flags: Bools, row: int) -> int:
    count = 0
    for t in range(flags.shape[1]):
        count += flags[row, t]
    return count


@kernel
def _sweep(
    order: Ints,
    image: Ints,
    starts: Ints,
    hit: Bools,
    ignored: Bools,
    object_image: Ints,
    object_label: Ints,
    weights: Ints,
    totals: Ints,
    seen: Ints,
    scratch: Floats,
    ap: Floats,
    precision: Floats,
) -> None:
    """Sum the interpolated precision at each recall: into `ap` by draw, and `precision` for the first."""
    hits, skipped, best, reached = scratch[0], scratch[1], scratch[2], scratch[3]  # each (T, D)
    thresholds, draws = hits.shape
    for g in range(len(object_image)):
        for d in range(draws):
            totals[object_label[g], d] += weights[object_image[g], d]
    for c in range(len(starts) - 1):  # the backward pass leaves `seen`, `hits` and `skipped` at zero again
        objects, area, end = totals[c], ap[c], starts[c + 1]
        while end > starts[c] and not _count(hit, order[end - 1]):  # rows after the last hit change nothing
            end -= 1
        for n in range(starts[c], end):
            row, i = order[n], image[n]
            if _count(ignored, row) == thresholds:
                continue
            for d in range(draws):
                seen[d] += weights[i, d]
            for t in range(thresholds):
                if hit[row, t] or ignored[row, t]:
                    kind = 0 if hit[row, t] else 1
                    for d in range(draws):
                        scratch[kind, t, d] += weights[i, d]
        for t in range(thresholds):
            for d in range(draws):
                best[t, d], reached[t, d] = 0, _recalls_reached(hits[t, d], objects[d])
        # Backward, because interpolation takes the best precision at any higher recall.
        for n in range(end - 1, starts[c] - 1, -1):
            row, i = order[n], image[n]
            if _count(ignored, row) == thresholds:
                continue
            for t in range(thresholds):
                if hit[row, t]:
                    upper = int(reached[t, 0])
                    for d in range(draws):
                        best[t, d] = max(best[t, d], hits[t, d] / max(seen[d] - skipped[t, d], 1.0))
                    for d in range(draws):
                        hits[t, d] -= weights[i, d]
                    for d in range(draws):
                        without = _recalls_reached(hits[t, d], objects[d])
                        area[t, d] += best[t, d] * (reached[t, d] - without)
                        reached[t, d] = without
                    for r in range(int(reached[t, 0]), upper):
                        precision[t, r] += best[t, 0]
                elif ignored[row, t]:
                    for d in range(draws):
                        skipped[t, d] -= weights[i, d]
            for d in range(draws):
                seen[d] -= weights[i, d]
