"""The numbers that only the HTML report shows: kinds of error, calibration, and the most changed images.

N: rows. G: labelled boxes. I: images.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from odgcn_cli.evaluation.deployment import Deployment, best_point, deployments
from odgcn_cli.evaluation.error_costs import KINDS, error_kinds
from odgcn_cli.evaluation.matching import Matcher
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.structures import Ints

COMMON_THRESHOLDS = (0.1, 0.25, 0.4, 0.5, 0.7)
BINS = 10
FEWEST_IN_A_BIN = 10


class CalibrationBin(msgspec.Struct, frozen=True):
    rows: int
    score: float
    right: float  # at IoU 0.5
    match_rate: float  # over the ten IoU thresholds


class CalibrationError(msgspec.Struct, frozen=True):
    """The expected calibration error: the mean gap between a row's bin's score and that bin's rate."""

    right: float
    match_rate: float


class Diagnostics(msgspec.Struct, frozen=True):
    """Errors are counted on the rows from `errors_threshold` up, before and after."""

    errors_threshold: float
    errors: dict[str, dict[str, int]]  # "before" and "after", then each kind and "missed"
    calibration: dict[str, list[CalibrationBin]]
    thresholds: list[Deployment]
    best_threshold: float  # of best F1, for the original scores
    calibration_error: dict[str, CalibrationError]  # for each side that has rows


@dataclass(frozen=True)
class Diagnosis:
    numbers: Diagnostics
    kept: list[Scored]  # the rows that errors are counted on, before and after


def diagnose(summary: Summary) -> Diagnosis:
    sides = dict(zip(("before", "after"), (side.scored for side in summary.sides), strict=False))
    before, asked = sides["before"], summary.deployment
    best = best_point(before).threshold
    threshold = asked.before.threshold if asked else best
    ranked = [scored.ranked() for scored in sides.values()]
    kept = [scored[scored.detections.score >= threshold] for scored in ranked]
    bins = {name: _calibration(scored) for name, scored in zip(sides, ranked, strict=True)}
    # Below a file's own floor, every threshold is the same one.
    floor = round(float(before.detections.score.min(initial=1)), 2)
    common = sorted({max(value, floor) for value in COMMON_THRESHOLDS} | {best, threshold})
    numbers = Diagnostics(
        errors_threshold=threshold,
        errors={name: _errors(scored) for name, scored in zip(sides, kept, strict=True)},
        calibration={name: [b for b in bins[name] if b.rows >= FEWEST_IN_A_BIN] for name in bins},
        thresholds=deployments(before, sides.get("after"), common, summary.seed),
        best_threshold=best,
        calibration_error={name: _calibration_error(bins[name]) for name in bins if bins[name]},
    )
    return Diagnosis(numbers, kept)


def missed(scored: Scored, image: int) -> Ints:
    """The objects of one image that no row finds at IoU 0.5."""
    boxes = np.flatnonzero(scored.truth.image == image)
    matcher = Matcher(scored.truth[boxes], scored.detections[scored.detections.image == image])
    return boxes[matcher.objects() & ~matcher.match()[1][:, 0]]


def mistakes(scored: Scored) -> Ints:
    """(I,) each image's wrong rows and missed objects."""
    truth = scored.truth
    groups = (
        truth.image[~truth.crowd],
        scored.detections.image[scored.right],
        scored.detections.image[~scored.right],
    )
    objects, right, wrong = (np.bincount(image, minlength=len(truth.images)) for image in groups)
    return objects - right + wrong


def _errors(scored: Scored) -> dict[str, int]:
    counts = dict(zip(KINDS, np.bincount(error_kinds(scored), minlength=len(KINDS)).tolist(), strict=True))
    return counts | {"missed": int(scored.truth.class_counts().sum()) - counts["right"]}


def _calibration(scored: Scored) -> list[CalibrationBin]:
    score, matches = scored.detections.score, scored.matches
    rate = matches.hit.sum(axis=1) / (~matches.ignored).sum(axis=1)
    place = np.clip((score * BINS).astype(int), 0, BINS - 1)
    rows = np.bincount(place, minlength=BINS)
    sums = np.array([np.bincount(place, column, BINS) for column in (score, scored.right, rate)]).T
    return [
        CalibrationBin(n, *(total / n).tolist()) for n, total in zip(rows.tolist(), sums, strict=True) if n
    ]


def _calibration_error(bins: list[CalibrationBin]) -> CalibrationError:
    gaps = [(abs(b.right - b.score), abs(b.match_rate - b.score)) for b in bins]
    return CalibrationError(*np.average(gaps, axis=0, weights=[b.rows for b in bins]).tolist())
