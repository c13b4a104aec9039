"""What a user gets at one score threshold, before and after, at IoU 0.5 with all classes pooled.

I: images. D: draws.
"""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from odgcn_cli.evaluation.bootstrap import resample
from odgcn_cli.evaluation.operating import Curve, Keep, ThresholdMap, fit_curves, same_scores
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Floats, GroundTruth, Ints

FOLDS = 5
DRAWS = 200
NEAR_BEST = 0.001  # of F1: what a rounder threshold may give up

Outcome = Literal["better", "higher_f1", "trade", "unclear", "worse"]


class OperatingPoint(msgspec.Struct, frozen=True):
    threshold: float
    precision: float | None  # None where no row passes
    recall: float
    f1: float
    false_positives_per_image: float


class Benefit(msgspec.Struct, frozen=True):
    """The change in recall at equal precision or, if scores did not change, in F1; with a 95% interval."""

    measure: Literal["recall", "f1"]
    change: float
    low: float
    high: float


class Change(msgspec.Struct, frozen=True):
    """With its 95% interval."""

    change: float
    low: float
    high: float


class Changes(msgspec.Struct, frozen=True):
    precision: Change | None  # None unless rows pass both before and after
    recall: Change
    f1: Change


class Deployment(msgspec.Struct, frozen=True):
    """The new thresholds are fitted to all images. Their figures come from cross-validation by image."""

    before: OperatingPoint
    same_threshold: OperatingPoint | None = None
    equal_precision: OperatingPoint | None = None
    equal_recall: OperatingPoint | None = None
    benefit: Benefit | None = None
    same_threshold_change: Changes | None = None

    @property
    def outcome(self) -> Outcome | None:
        """Of keeping the threshold. It is "better" only if neither precision nor recall falls at all."""
        if (changes := self.same_threshold_change) is None:
            return None
        rates = [rate for rate in (changes.precision, changes.recall) if rate]
        if changes.f1.high < 0:
            return "worse"
        if any(rate.high < 0 for rate in rates):
            return "trade" if any(rate.change > 0 for rate in rates) else "worse"
        if changes.f1.low > 0:
            return "better" if all(rate.change >= 0 for rate in rates) else "higher_f1"
        return "unclear"


def same_threshold(before: Scored, after: Scored, threshold: float, seed: int) -> Deployment:
    """What one threshold gives on both sides, without the cost of translating it."""
    old, new = (Curve.of(side[side.detections.score >= threshold]) for side in (before, after))
    return _same_threshold(
        before.truth, old, new, threshold, resample(before.truth.images.groups, DRAWS, seed).T
    )


def deployments(
    before: Scored, after: Scored | None, thresholds: Sequence[float], seed: int
) -> list[Deployment]:
    truth, old = before.truth, Curve.of(before)
    if after is None:
        return [Deployment(_point(truth, old, threshold)) for threshold in thresholds]
    new, groups = Curve.of(after), truth.images.groups
    weights = resample(groups, DRAWS, seed).T  # (D, I)
    fold = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % FOLDS
    rescored = not same_scores(truth, before.detections, after.detections)
    whole = fit_curves(old, new) if rescored else ThresholdMap()
    maps = [
        fit_curves(old[fold[old.image] != f], new[fold[new.image] != f]) if rescored else whole
        for f in range(FOLDS)
    ]

    def held_out(threshold: float, keep: Keep) -> OperatingPoint:
        by_fold = np.array([fitted.translate(threshold, keep) for fitted in maps])
        return _point(truth, new, whole.translate(threshold, keep), by_fold[fold[new.image]])

    def deployment(threshold: float) -> Deployment:
        kept = _same_threshold(truth, old, new, threshold, weights)
        start, precise = kept.before, held_out(threshold, "precision")
        benefit = None
        if start.precision is not None and rescored:
            draws = _recall_gains(truth, old, new, threshold, start.precision, weights)
            benefit = Benefit("recall", *astuple(_change(precise.recall - start.recall, draws)))
        elif start.precision is not None and kept.same_threshold_change:
            benefit = Benefit("f1", *astuple(kept.same_threshold_change.f1))
        complete = held_out(threshold, "recall")
        return replace(kept, equal_precision=precise, equal_recall=complete, benefit=benefit)

    return [deployment(threshold) for threshold in thresholds]


def best_point(scored: Scored) -> OperatingPoint:
    """At the threshold of best F1, with two decimals or as many more as it needs; at 0 if there is no row."""
    curve = Curve.of(scored)
    score, rows, right = curve.steps()
    if not len(score):
        return _point(scored.truth, curve, 0.0)
    f1 = 2 * right / (rows + scored.truth.class_counts().sum())
    exact = float(score[f1.argmax()])
    rounded = (cut(exact * 10**n) / 10**n for n in range(2, 7) for cut in (math.floor, math.ceil))
    points = (_point(scored.truth, curve, threshold) for threshold in (*rounded, exact))
    return next(point for point in points if point.f1 >= f1.max() - NEAR_BEST)


def _same_threshold(
    truth: GroundTruth, old: Curve, new: Curve, threshold: float, weights: Ints
) -> Deployment:
    start, end = _point(truth, old, threshold), _point(truth, new, threshold)
    precision, recall, f1 = _rates(truth, new, threshold, weights) - _rates(truth, old, threshold, weights)
    changes = Changes(
        None
        if start.precision is None or end.precision is None
        else _change(end.precision - start.precision, precision),
        _change(end.recall - start.recall, recall),
        _change(end.f1 - start.f1, f1),
    )
    return Deployment(start, end, same_threshold_change=changes)


def _point(
    truth: GroundTruth, curve: Curve, threshold: float, by_row: Floats | None = None
) -> OperatingPoint:
    kept = curve.right[curve.score >= (threshold if by_row is None else by_row)]
    rows, right, objects = len(kept), int(kept.sum()), int(truth.class_counts().sum())
    return OperatingPoint(
        threshold=threshold,
        precision=right / rows if rows else None,
        recall=right / objects,
        f1=2 * right / (rows + objects),
        false_positives_per_image=(rows - right) / len(truth.images),
    )


def _change(change: float, draws: Floats) -> Change:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return Change(change, min(low, change), max(high, change))


def _totals(image: Ints, weights: Ints) -> Floats:
    """(D,) how many of these rows or objects each draw holds."""
    counts = np.bincount(image, minlength=weights.shape[1]).astype(float)
    return np.array([draw @ counts for draw in weights])


def _rates(truth: GroundTruth, curve: Curve, threshold: float, weights: Ints) -> Floats:
    """(3, D) precision, recall and F1."""
    kept = curve[curve.score >= threshold]
    right, rows, objects = (
        _totals(image, weights) for image in (kept.image[kept.right], kept.image, truth.image[~truth.crowd])
    )
    return right / np.maximum([rows, objects, (rows + objects) / 2], 0.5)


def _recall_gains(
    truth: GroundTruth, old: Curve, new: Curve, threshold: float, precision: float, weights: Ints
) -> Floats:
    """(D,) each draw chooses its own thresholds, or sliding along one curve would pass for a gain."""

    def within_reach(curve: Curve) -> Curve:  # no draw gets near the long tail, which is most of the rows
        near = np.cumsum(curve.right) >= 0.85 * precision * np.arange(1, len(curve.right) + 1)
        return curve[: np.flatnonzero(near).max(initial=0) + 1000]

    def found_at(curve: Curve, draw: Ints, wanted: float) -> int:
        _, rows, right = curve.steps(draw)
        return int(right[right >= wanted * rows - 1e-9].max(initial=0))

    kept, old, new = old[old.score >= threshold], within_reach(old), within_reach(new)
    precisions = _totals(kept.image[kept.right], weights) / np.maximum(_totals(kept.image, weights), 1)
    more = [found_at(new, w, p) - found_at(old, w, p) for w, p in zip(weights, precisions, strict=True)]
    return np.array(more) / np.maximum(_totals(truth.image[~truth.crowd], weights), 1)
