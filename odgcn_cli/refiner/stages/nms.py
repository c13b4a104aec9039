"""The `nms` stage: class-wise non-maximum suppression."""

from typing import Self

import numpy as np

from odgcn_cli.refiner.stage import Context, Stage, TrainSet
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Bools, Detections, Floats, Ints
from odgcn_cli.structures.kernels import kernel, pair_iou

FEWEST_DROPPED, MOST_LOST = 0.05, 0.003  # shares of the rows, and of their matches


class NMS(Stage, frozen=True):
    purpose = "drops duplicate boxes"
    changes = "rows"

    iou: float

    @classmethod
    def fit(cls, train_set: TrainSet, *, iou: float = 0.7, always: bool = False) -> Self | None:
        """Unless `always`, only for a detector that leaves duplicates."""
        detections = train_set.detections
        if always:
            return cls(iou)
        dropped = ~survivors(detections.image, detections.label, detections.xyxy, detections.score, iou)
        if dropped.mean() < FEWEST_DROPPED:
            return None
        right = match_rate(train_set.truth, detections)[0]
        return cls(iou) if right[dropped].sum() <= MOST_LOST * right.sum() else None

    def apply(self, detections: Detections, context: Context) -> Detections:
        return detections[
            survivors(detections.image, detections.label, detections.xyxy, detections.score, self.iou)
        ]


def survivors(image: Ints, label: Ints, xyxy: Floats, score: Floats, iou: float) -> Bools:
    """The rows that no stronger surviving row of their image and class overlaps by more than `iou`."""
    key = image * (label.max(initial=0) + 1) + label
    keep = np.ones(len(key), bool)
    _suppress(np.lexsort((-score, key)), key, xyxy, float(iou), keep)
    return keep


@kernel
def _suppress(order: Ints, key: Ints, xyxy: Floats, iou: float, keep: Bools) -> None:
    for a in range(len(order)):
        i, b = order[a], a + 1
        while keep[i] and b < len(order) and key[order[b]] == key[i]:
            if pair_iou(xyxy, i, order[b]) > iou:
                keep[order[b]] = False
            b += 1
