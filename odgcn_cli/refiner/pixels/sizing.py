"""How large a picture the backbone sees. Its time grows faster than that picture's area."""

from collections.abc import Sequence

import numpy as np

from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.refiner.pixels.spec import DEFAULT_SIDE
from odgcn_cli.structures import GroundTruth

CELL, LEAST_SIDE = 14, 224  # the default backbone's patch, and the size that most are trained at
SMALL_OBJECTS, CELLS_ACROSS = 0.25, 4  # that quantile of the objects should span this many cells
ENLARGEMENT = 1.5  # of the images, at most
USUAL_ASPECT = 4 / 3


def choose_side(truth: GroundTruth, detectors: Sequence[DetectorSettings | None]) -> int:
    """No more than the objects need, the images hold, or the detectors see. None stands for a file."""
    limits = [float(DEFAULT_SIDE), max(map(_longer_side, detectors))]
    longer = truth.images.sizes.max(axis=1)
    objects = truth[~truth.crowd & (longer[truth.image] > 0)]
    if len(objects):
        share = np.sqrt(objects.xywh[:, 2] * objects.xywh[:, 3]) / longer[objects.image]
        limits.append(CELLS_ACROSS * CELL / max(float(np.quantile(share, SMALL_OBJECTS)), 1e-9))
        limits.append(ENLARGEMENT * float(np.median(longer[objects.image])))
    return max(LEAST_SIDE, CELL * round(min(limits) / CELL))


def _longer_side(detector: DetectorSettings | None) -> float:
    if detector is None or detector.size is None:
        return np.inf
    return detector.size * (1 if detector.family == "ultralytics" else USUAL_ASPECT)
