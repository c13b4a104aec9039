"""Which rows are true positives, by COCO's rules or, for federated ground truth, LVIS's.

N: rows. T: the ten IoU thresholds.
"""

from dataclasses import dataclass

import numpy as np

from odgcn_cli.evaluation.engine import coco_eval
from odgcn_cli.structures import Bools, Detections, Federated, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import pairs_with_equal_key, rank_within, run_starts
from odgcn_cli.structures.boxes import iou

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
PAIRS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Matches:
    hit: Bools  # (N, T) a true positive
    ignored: Bools  # (N, T) neither a true nor a false positive


def default_max_dets(truth: GroundTruth) -> int:
    return 300 if truth.federated else 100


def counted(truth: GroundTruth, found: Detections, max_dets: int) -> Bools:
    """The rows that scoring sees. COCO caps each class of an image; LVIS caps the image."""
    key = truth.key(found.image, found.label)
    seen = np.ones(len(found), bool)
    if np.bincount(found.image).max(initial=0) > max_dets:
        seen = rank_within(found.image if truth.federated else key, found.score) < max_dets
    if truth.federated:  # LVIS also drops boxes that have no area
        seen &= _checked(truth, truth.federated, key) & (found.xywh[:, 2] * found.xywh[:, 3] > 0)
    return seen


def unjudged(truth: GroundTruth, found: Detections) -> Bools:
    """The rows that LVIS would not count as false: nobody looked for every object of their class."""
    if not truth.federated:
        return np.zeros(len(found), bool)
    key = truth.key(found.image, found.label)
    return ~_checked(truth, truth.federated, key) | np.isin(key, truth.federated.not_exhaustive)


def _checked(truth: GroundTruth, federated: Federated, key: Ints) -> Bools:
    return np.isin(key, np.concatenate([truth.key(truth.image, truth.label), federated.negative]))


def nearest(truth: GroundTruth, found: Detections, same_class: bool = True) -> tuple[Ints, Floats]:
    """For each row, the box of `truth` that it overlaps most (-1 for none), and that IoU."""
    mine = truth.key(found.image, found.label) if same_class else found.image
    theirs = truth.key(truth.image, truth.label) if same_class else truth.image
    index, overlap = np.full(len(found), -1), np.zeros(len(found))
    step = max(1, PAIRS_AT_ONCE // np.bincount(truth.image).max(initial=1))
    for first in range(0, len(found), step):
        row, box = pairs_with_equal_key(mine[first : first + step], theirs)
        row += first
        value = iou(found.xywh[row], truth.xywh[box], truth.crowd[box])
        starts = run_starts(row)[:-1]
        overlap[row[starts]] = np.maximum.reduceat(value, starts)
        best = (value == overlap[row]) & (value > 0)
        index[row[best]] = box[best]
    return index, overlap


def match(truth: GroundTruth, found: Detections, max_dets: int | None = None) -> Matches:
    max_dets = max_dets or default_max_dets(truth)
    seen = counted(truth, found, max_dets)
    hit = np.zeros((len(found), len(IOU_THRESHOLDS)), bool)
    ignored = np.repeat(~seen[:, None], len(IOU_THRESHOLDS), axis=1)
    # Most rows are near no object of their class. They miss at every threshold, and take no box from others.
    close = np.flatnonzero(seen & (nearest(truth, found)[1] > IOU_THRESHOLDS[0] - 1e-9))
    if len(close):
        key = truth.key(found.image[close], found.label[close])
        evaluator = coco_eval(truth[np.isin(truth.key(truth.image, truth.label), key)], found[close])
        params = evaluator.params
        params.areaRng, params.areaRngLbl, params.maxDets = [[0, np.inf]], ["all"], [max_dets]
        evaluator.evaluate()
        for t, threshold in enumerate(IOU_THRESHOLDS):
            verdicts, _ = evaluator.per_instance(threshold)
            rows = close[verdicts["dt_id"] - 1]
            ignored[rows, t] = verdicts["ignore"]
            hit[rows, t] = (verdicts["gt_id"] >= 0) & ~verdicts["ignore"]
    if truth.federated:
        ignored |= unjudged(truth, found)[:, None] & ~hit
    return Matches(hit, ignored)
