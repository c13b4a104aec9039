"""What a user gets at one score threshold, before and after, at IoU 0.5 with all classes pooled.

I: images. D: draws.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from odgcn_cli.evaluation.bootstrap import resample
from odgcn_cli.evaluation.operating import Curve, Keep, ThresholdMap, fit_curves, same_scores
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Floats, GroundTruth, Ints

FOLDS = 5
DRAWS = 200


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


class Deployment(msgspec.Struct, frozen=True):
    """The new thresholds are fitted to all images. Their figures come from cross-validation by image."""

    before: OperatingPoint
    same_threshold: OperatingPoint | None = None
    equal_precision: OperatingPoint | None = None
    equal_recall: OperatingPoint | None = None
    benefit: Benefit | None = None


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
        start, precise = _point(truth, old, threshold), held_out(threshold, "precision")
        if start.precision is None:
            benefit = None
        elif rescored:
            draws = _recall_gains(truth, old, new, threshold, start.precision, weights)
            benefit = _benefit("recall", precise.recall - start.recall, draws)
        else:
            draws = _f1(truth, new, threshold, weights) - _f1(truth, old, threshold, weights)
            benefit = _benefit("f1", precise.f1 - start.f1, draws)
        return Deployment(
            start, _point(truth, new, threshold), precise, held_out(threshold, "recall"), benefit
        )

    return [deployment(threshold) for threshold in thresholds]


def best_f1_threshold(scored: Scored) -> float:
    """To two decimals; 0 if there is no row."""
    score, rows, right = Curve.of(scored).steps()
    f1 = right / (rows + scored.truth.class_counts().sum())
    return float(np.floor(100 * score[f1.argmax()]) / 100) if len(score) else 0.0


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


def _benefit(measure: Literal["recall", "f1"], change: float, draws: Floats) -> Benefit:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return Benefit(measure, change, min(low, change), max(high, change))


def _totals(image: Ints, weights: Ints) -> Floats:
    """(D,) how many of these rows or objects each draw holds."""
    counts = np.bincount(image, minlength=weights.shape[1]).astype(float)
    return np.array([draw @ counts for draw in weights])


def _f1(truth: GroundTruth, curve: Curve, threshold: float, weights: Ints) -> Floats:
    kept = curve[curve.score >= threshold]
    rows_and_objects = _totals(np.concatenate([kept.image, truth.image[~truth.crowd]]), weights)
    return 2 * _totals(kept.image[kept.right], weights) / np.maximum(rows_and_objects, 1)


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
