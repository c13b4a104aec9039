"""Noticing that detections are unlike a model's training rows: another floor, or another detector."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.refiner.model_file import Source
from odgcn_cli.structures import Detections, Floats, Ints

log = logging.getLogger(__name__)

ENOUGH_ROWS = 100
FULL_IMAGE = 100  # an image with this many rows was cut by a cap, and says nothing of the floor
ENOUGH_IMAGES = 20
LEAST_DISTANCE = 0.15  # other detectors' scores mostly lie 0.2 to 0.9 away, and other images' under 0.1


def percentiles(scores: Floats) -> tuple[float, ...]:
    return tuple(np.percentile(scores if len(scores) else [0.0], np.arange(101)).tolist())


def distance(reference: Sequence[float], scores: Floats) -> float:
    """Kolmogorov-Smirnov's, between some scores and those that `reference` holds the percentiles of."""
    scores, share = np.sort(scores[:: len(scores) // 100_000 + 1]), np.linspace(0, 1, len(reference))
    below, not_above = (np.searchsorted(scores, reference, side) / len(scores) for side in ("left", "right"))
    return float(np.maximum(below - share, share - not_above).max())


def usual_distance(detections: Detections, groups: Ints) -> float:
    """How far apart the scores of this detector lie on two halves of its images."""
    rng, distances = np.random.default_rng(0), [0.0]
    for _ in range(4):
        half = (rng.permutation(groups.max() + 1) % 2 == 0)[groups[detections.image]]
        if half.any() and not half.all():
            distances.append(distance(percentiles(detections.score[half]), detections.score[~half]))
    return max(distances)


def warn_if_unlike(source: Source, detections: Detections, name: str = "") -> None:
    """For a file. Frames of one scene vary too much to be judged on more than their floor."""
    reference, usual = source.score_percentiles, source.score_spread
    images = np.count_nonzero(np.bincount(detections.image))
    if FloorCheck(reference).see(detections) or images < ENOUGH_IMAGES:
        return
    if distance(reference, detections.score) > max(LEAST_DISTANCE, 2 * usual) + 1 / np.sqrt(images):
        log.warning(
            f"{name and name + ': '}These look like another detector's scores, or those of very different "
            "images: their median is "
            f"{np.median(detections.score):.3g}, and it was {reference[50]:.3g} in training. A model can "
            "harm a detector that it was not fitted to, so train one for this."
        )


class SettingsCheck:
    """Warns once of an Ultralytics model that is not run as it was in training."""

    def __init__(self, settings: DetectorSettings | None) -> None:
        self.wanted: dict[str, float] = {}
        if settings and settings.family == "ultralytics":
            self.wanted = settings.predict_arguments() | {"tile": False}

    def see(self, used: Mapping[str, float]) -> None:
        if names := [name for name, value in used.items() if self.wanted.get(name, value) != value]:
            now, then = (", ".join(f"{n}={each[n]:g}" for n in names) for each in (used, self.wanted))
            log.warning(
                f"These boxes come from {now}, but the model was fitted with {then}, and its gain holds only "
                "for that. Use refiner.attach(yolo) without them, or pass **refiner.predict_arguments."
            )
            self.wanted = {}


class FloorCheck:
    """Judges once, when it has seen enough rows: in one file, or over many frames."""

    def __init__(self, training_percentiles: tuple[float, ...]) -> None:
        self.percentiles, self.rows, self.below, self.least = training_percentiles, 0, 0, 1.0

    def see(self, detections: Detections) -> bool:
        """Whether it warned."""
        if self.rows >= ENOUGH_ROWS or not len(detections):
            return False
        floor, counts = self.percentiles[0], np.bincount(detections.image)
        self.below += int(np.count_nonzero(detections.score < 0.9 * floor))
        self.least = min(self.least, float(detections.score.min()))
        self.rows += len(detections) if self.below else int(counts[counts < FULL_IMAGE].sum())
        differs = self.below > 0.1 * self.rows or 0.9 * self.least > self.percentiles[15]
        if warns := self.rows >= ENOUGH_ROWS and differs:
            log.warning(
                f"These scores go down to {self.least:.3g}, but the model was fitted on scores down to "
                f"{floor:.3g}. Its measured gain holds only for that detector, with that floor."
            )
        return warns
