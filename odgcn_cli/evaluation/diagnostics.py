"""The numbers that only the HTML report shows: kinds of error, calibration, and the most changed images.

N: rows. G: labelled boxes. I: images.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from odgcn_cli.evaluation.deployment import Deployment, best_f1_threshold, deployments
from odgcn_cli.evaluation.matching import Matcher, nearest
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.structures import Ints

KINDS = ("right", "class", "location", "duplicate", "background")
COMMON_THRESHOLDS = (0.1, 0.25, 0.4, 0.5, 0.7)
BINS = 10
FEWEST_IN_A_BIN = 10


class CalibrationBin(msgspec.Struct, frozen=True):
    rows: int
    score: float
    right: float  # at IoU 0.5
    match_rate: float  # over the ten IoU thresholds


class Diagnostics(msgspec.Struct, frozen=True):
    """Errors are counted on the original rows from `errors_threshold` up, and on as many refined rows."""

    errors_threshold: float
    errors: dict[str, dict[str, int]]  # "before" and "after", then each kind and "missed"
    calibration: dict[str, list[CalibrationBin]]
    thresholds: list[Deployment]


@dataclass(frozen=True)
class Diagnosis:
    numbers: Diagnostics
    kept: list[Scored]  # the rows that errors are counted on, before and after


def diagnose(summary: Summary) -> Diagnosis:
    sides = dict(zip(("before", "after"), (side.scored for side in summary.sides), strict=False))
    before, asked = sides["before"], summary.deployment
    threshold = asked.before.threshold if asked else best_f1_threshold(before)
    ranked = [scored.ranked() for scored in sides.values()]
    n = int((ranked[0].detections.score >= threshold).sum())
    kept = [scored[:n] for scored in ranked]
    # Below a file's own floor, every threshold is the same one.
    floor = round(float(before.detections.score.min(initial=1)), 2)
    common = sorted({max(value, floor) for value in COMMON_THRESHOLDS})
    numbers = Diagnostics(
        errors_threshold=threshold,
        errors={name: _errors(scored) for name, scored in zip(sides, kept, strict=True)},
        calibration={name: _calibration(scored) for name, scored in zip(sides, ranked, strict=True)},
        thresholds=deployments(before, sides.get("after"), common, summary.seed),
    )
    return Diagnosis(numbers, kept)


def error_kinds(scored: Scored) -> Ints:
    """(N,) positions in KINDS, after TIDE (Bolya et al., 2020)."""
    objects = scored.truth[~scored.truth.crowd]
    own, any_class = (nearest(objects, scored.detections, same_class)[1] for same_class in (True, False))
    tests = {
        "right": scored.right,
        "duplicate": own >= 0.5,
        "class": any_class >= 0.5,
        "location": own >= 0.1,
    }
    return np.select(list(tests.values()), [KINDS.index(kind) for kind in tests], KINDS.index("background"))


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
        CalibrationBin(n, *(total / n).tolist())
        for n, total in zip(rows.tolist(), sums, strict=True)
        if n >= FEWEST_IN_A_BIN
    ]
