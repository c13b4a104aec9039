"""Which rows are true positives, by COCO's rules or, for federated ground truth, LVIS's.

N: rows. G: labelled boxes. T: the ten IoU thresholds.
"""

from dataclasses import dataclass

import numpy as np

from odgcn_cli.structures import Bools, Detections, Federated, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import rank_within
from odgcn_cli.structures.ground_truth import Metric
from odgcn_cli.structures.kernels import kernel
from odgcn_cli.structures.overlaps import Pairs, overlapping_pairs

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
THRESHOLDS_OF: dict[Metric, slice] = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6)}
ALL_AREAS = (0.0, np.inf)


@dataclass(frozen=True)
class Matches:
    hit: Bools  # (N, T) a true positive
    ignored: Bools  # (N, T) neither a true nor a false positive


def counted(truth: GroundTruth, detections: Detections) -> Bools:
    """The rows that scoring sees. COCO caps each class of an image; LVIS caps the image."""
    key = truth.key(detections.image, detections.label)
    seen = np.ones(len(detections), bool)
    if np.bincount(detections.image).max(initial=0) > truth.max_dets:
        seen = rank_within(detections.image if truth.federated else key, detections.score) < truth.max_dets
    if truth.federated:  # LVIS also drops boxes that have no area
        seen &= _checked(truth, truth.federated, key) & (detections.xywh[:, 2] * detections.xywh[:, 3] > 0)
    return seen


def unjudged(truth: GroundTruth, detections: Detections) -> Bools:
    """The rows that LVIS would not count as false: nobody looked for every object of their class."""
    if not truth.federated:
        return np.zeros(len(detections), bool)
    key = truth.key(detections.image, detections.label)
    return ~_checked(truth, truth.federated, key) | np.isin(key, truth.federated.not_exhaustive)


def _checked(truth: GroundTruth, federated: Federated, key: Ints) -> Bools:
    return np.isin(key, np.concatenate([truth.key(truth.image, truth.label), federated.negative]))


def _pairs(
    truth: GroundTruth, detections: Detections, mine: Ints, theirs: Ints, min_iou: float, best_only: bool
) -> Pairs:
    """Rows and labelled objects with equal keys, and the IoU of their boxes or of their masks."""
    if truth.iou_type == "bbox":
        return overlapping_pairs(
            mine, detections.xywh, theirs, truth.xywh, min_iou=min_iou, crowd=truth.crowd, best_only=best_only
        )
    if detections.masks is None or truth.annotation is None:
        raise ValueError("mask AP needs rows that carry their masks' overlaps")
    row, box, iou = detections.masks.pairs(detections.row, truth.annotation)
    kept = np.flatnonzero((mine[row] == theirs[box]) & (iou > min_iou))
    if best_only:
        kept = kept[rank_within(row[kept], iou[kept]) == 0]
    return Pairs(row[kept], box[kept], iou[kept])


def nearest(truth: GroundTruth, detections: Detections, same_class: bool = True) -> tuple[Ints, Floats]:
    """For each row, the object of `truth` that it overlaps most (-1 for none), and that IoU."""
    mine = truth.key(detections.image, detections.label) if same_class else detections.image
    theirs = truth.key(truth.image, truth.label) if same_class else truth.image
    pairs = _pairs(truth, detections, mine, theirs, 0.0, best_only=True)
    index, overlap = np.full(len(detections), -1), np.zeros(len(detections))
    index[pairs.query], overlap[pairs.query] = pairs.box, pairs.iou
    return index, overlap


class Matcher:
    """Finds once which rows could match which boxes, and then matches them for any range of areas."""

    def __init__(self, truth: GroundTruth, detections: Detections) -> None:
        self.truth = truth
        self.area: Floats = detections.xywh[:, 2] * detections.xywh[:, 3]
        if detections.masks and detections.masks.area is not None:
            self.area = detections.masks.area[detections.row]
        self.seen, self.unjudged = counted(truth, detections), unjudged(truth, detections)
        keys = np.where(self.seen, truth.key(detections.image, detections.label), -1)
        theirs = truth.key(truth.image, truth.label)
        row, box, iou = _pairs(truth, detections, keys, theirs, IOU_THRESHOLDS[0] - 1e-9, best_only=False)
        order = np.lexsort((box, row, -detections.score[row]))
        self.pairs = row[order], box[order], iou[order]

    def objects(self, areas: tuple[float, float] = ALL_AREAS) -> Bools:
        """(G,) the boxes that there are to find."""
        return ~self.truth.crowd & (self.truth.area >= areas[0]) & (self.truth.area <= areas[1])

    def match(self, areas: tuple[float, float] = ALL_AREAS) -> tuple[Matches, Bools]:
        """The rows' verdicts, and (G, T) which boxes were found."""
        excused = ~self.seen | self.unjudged | (self.area < areas[0]) | (self.area > areas[1])
        ignored = np.repeat(excused[:, None], len(IOU_THRESHOLDS), axis=1)
        hit, taken = np.zeros_like(ignored), np.zeros((len(self.truth), len(IOU_THRESHOLDS)), bool)
        _assign(*self.pairs, IOU_THRESHOLDS, self.objects(areas), self.truth.crowd, taken, hit, ignored)
        return Matches(hit, ignored), taken


def match(truth: GroundTruth, detections: Detections) -> Matches:
    return Matcher(truth, detections).match()[0]


@kernel
def _assign(
    row: Ints,
    box: Ints,
    iou: Floats,
    thresholds: Floats,
    wanted: Bools,
    crowd: Bools,
    taken: Bools,
    hit: Bools,
    ignored: Bools,
) -> None:
    """Best row first, each takes its closest free box: a `wanted` one if it can, and the last of equals."""
    first = 0
    while first < len(row):
        i, last = row[first], first
        while last < len(row) and row[last] == i:
            last += 1
        for t in range(len(thresholds)):
            best, best_iou, best_wanted = -1, 0.0, False
            for p in range(first, last):
                j = box[p]
                if iou[p] < thresholds[t] or (taken[j, t] and not crowd[j]):
                    continue
                if iou[p] >= best_iou if wanted[j] == best_wanted else wanted[j]:
                    best, best_iou, best_wanted = j, iou[p], wanted[j]
            if best >= 0:
                taken[best, t], hit[i, t], ignored[i, t] = True, best_wanted, not best_wanted
        first = last
