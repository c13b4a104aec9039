"""What the stages learn to predict, and which rows are worth learning from."""

import numpy as np

from odgcn_cli.evaluation.matching import IOU_THRESHOLDS, THRESHOLDS_OF, match
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints
from odgcn_cli.structures.ground_truth import Metric


def match_rate(truth: GroundTruth, detections: Detections) -> tuple[Floats, Floats]:
    """The share of the metric's IoU thresholds at which each row is right, and at which it counts."""
    matches, wanted = match(truth, detections), THRESHOLDS_OF[truth.metric]
    hit, counted = matches.hit[:, wanted], (~matches.ignored[:, wanted]).sum(axis=1)
    return hit.sum(axis=1) / np.maximum(counted, 1), counted / hit.shape[1]


def thresholds_passed(iou: Floats, metric: Metric) -> Floats:
    """The match rate of a row with this IoU, if no other row competes for its object."""
    thresholds = IOU_THRESHOLDS[THRESHOLDS_OF[metric]]
    return np.searchsorted(thresholds, iou, side="right") / len(thresholds)


def thin(importance: Floats, most: int, seed: int) -> tuple[Ints, Floats]:
    """About `most` rows, drawn by importance, and the weights that undo the drawing."""
    chance = (importance > 0).astype(float)
    if chance.sum() > most:
        scale = most / importance.sum()
        for _ in range(8):
            chance = np.minimum(scale * importance, 1)
            scale *= most / chance.sum()
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(chance)) < chance)
    return rows, 1 / chance[rows]
