"""COCO's AP with a weight on each image, and from that a paired bootstrap over images.

N: rows. T: IoU thresholds. I: images. C: classes. D: draws.
"""

import numpy as np
from numba import njit

from odgcn_cli.evaluation.matching import Matches
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints

DRAWS_AT_ONCE = 256  # keeps the running sums in the processor's cache


def resample(groups: Ints, draws: int = 1000, seed: int = 0) -> Ints:
    """(I, D) how often each image occurs when the images' (I,) groups are drawn with replacement."""
    rng, (distinct, group) = np.random.default_rng(seed), np.unique(groups, return_inverse=True)
    weights, count = np.empty((draws, len(groups)), np.uint8), len(distinct)
    for row in weights:
        row[:] = np.bincount(rng.integers(count, size=count), minlength=count)[group]
    return weights.T


def class_ap(truth: GroundTruth, found: Detections, matches: Matches) -> Floats:
    """(C,) NaN for a class with no objects."""
    return _by_class(truth, found, matches, np.ones((len(truth.images), 1), np.uint8))[:, 0]


def resampled_ap(truth: GroundTruth, found: Detections, matches: Matches, weights: Ints) -> Floats:
    """(D,) the mean over the classes that have objects in each draw; NaN if none has."""
    ap = _by_class(truth, found, matches, weights)
    present = np.isfinite(ap).sum(axis=0)
    return np.nansum(ap, axis=0) / np.where(present > 0, present, np.nan)


def paired_interval(gain: float, before_draws: Floats, after_draws: Floats) -> tuple[float, float]:
    """The 95% interval of a gain, from the same draws of images before and after.

    Resampled AP is biased, as repeated images tie and rare classes drop out. So the draws give the
    interval its shape, and the measured gain gives its place.
    """
    gains = after_draws - before_draws
    gains = gains[np.isfinite(gains)]
    if not len(gains):
        return gain, gain
    low, middle, high = np.quantile(gains, [0.025, 0.5, 0.975])
    low, high = float(gain + low - middle), float(gain + high - middle)
    # Moving it can lift it off zero when the whole change rests on an image or two.
    return (
        min(low, 0.0) if np.mean(gains <= 0) > 0.025 else low,
        max(high, 0.0) if np.mean(gains >= 0) > 0.025 else high,
    )


def _by_class(truth: GroundTruth, found: Detections, matches: Matches, weights: Ints) -> Floats:
    edges = np.arange(len(truth.classes) + 1)
    rows = np.lexsort((found.image, -found.score, found.label.astype(np.min_scalar_type(edges[-1]))))
    objects = np.flatnonzero(~truth.crowd)
    objects = objects[np.argsort(truth.label[objects], kind="stable")]
    ranked = (found.image[rows], matches.hit[rows], matches.ignored[rows])
    row_starts = np.searchsorted(found.label[rows], edges)
    object_starts = np.searchsorted(truth.label[objects], edges)
    ap = np.full((len(truth.classes), weights.shape[1]), np.nan)
    for first in range(0, weights.shape[1], DRAWS_AT_ONCE):
        draws = slice(first, first + DRAWS_AT_ONCE)
        block = np.ascontiguousarray(weights[:, draws], np.uint8)
        for c in np.flatnonzero(np.diff(object_starts)):
            total = block[truth.image[objects[object_starts[c] : object_starts[c + 1]]]].sum(0, np.float64)
            image, hit, ignored = (column[row_starts[c] : row_starts[c + 1]] for column in ranked)
            sums = np.zeros((5, hit.shape[1], len(total)))
            _sweep(image, hit, ignored, block, np.maximum(total, 1), np.zeros(len(total), np.int32), sums)
            ap[c, draws] = np.where(total > 0, sums[0].mean(axis=0) / 101, np.nan)
    return ap


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep(
    image: Ints, hit: Ints, ignored: Ints, weights: Ints, objects: Floats, seen: Ints, sums: Floats
) -> None:
    """Sum, into sums[0], the interpolated precision at COCO's 101 recalls, for one class's ranked rows."""
    area, hits, skipped, best, reached = sums[0], sums[1], sums[2], sums[3], sums[4]  # each (T, D)
    draws = len(objects)
    for row in range(len(image)):
        weight = weights[image[row]]
        for d in range(draws):
            seen[d] += weight[d]
        for t in range(hit.shape[1]):
            if hit[row, t] or ignored[row, t]:
                count = hits[t] if hit[row, t] else skipped[t]
                for d in range(draws):
                    count[d] += weight[d]
    for t in range(hit.shape[1]):
        for d in range(draws):
            reached[t, d] = _recalls_reached(hits[t, d], objects[d])
    # Backward, because interpolation takes the best precision at any higher recall.
    for row in range(len(image) - 1, -1, -1):
        weight = weights[image[row]]
        for t in range(hit.shape[1]):
            if hit[row, t]:
                for d in range(draws):
                    best[t, d] = max(best[t, d], hits[t, d] / max(seen[d] - skipped[t, d], 1.0))
                for d in range(draws):
                    hits[t, d] -= weight[d]
                for d in range(draws):
                    without = _recalls_reached(hits[t, d], objects[d])
                    area[t, d] += best[t, d] * (reached[t, d] - without)
                    reached[t, d] = without
            elif ignored[row, t]:
                for d in range(draws):
                    skipped[t, d] -= weight[d]
        for d in range(draws):
            seen[d] -= weight[d]


@njit(inline="always", error_model="numpy")
def _recalls_reached(hits: float, objects: float) -> float:
    recall = hits / objects
    nearest = np.rint(100 * recall)
    return (nearest + (recall >= nearest * 0.01)) * (hits > 0)  # the same rounding as COCO's linspace
