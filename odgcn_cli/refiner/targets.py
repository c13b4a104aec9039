"""What the stages learn to predict, and which rows are worth learning from."""

import numpy as np

from odgcn_cli.evaluation.matching import IOU_THRESHOLDS, match
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints


def match_rate(truth: GroundTruth, detections: Detections) -> tuple[Floats, Floats]:
    """The share of COCO's IoU thresholds at which each row is a true positive, and at which it counts."""
    matches = match(truth, detections)
    counted = (~matches.ignored).sum(axis=1)
    return matches.hit.sum(axis=1) / np.maximum(counted, 1), counted / len(IOU_THRESHOLDS)


def thresholds_passed(iou: Floats) -> Floats:
    """The match rate of a row with this IoU, if no other row competes for its object."""
    return np.searchsorted(IOU_THRESHOLDS, iou, side="right") / len(IOU_THRESHOLDS)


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
