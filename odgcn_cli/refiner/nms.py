"""The `nms` stage: class-wise non-maximum suppression."""

from typing import Self

import numpy as np

from odgcn_cli.structures.kernels import kernel, pair_iou
from odgcn_cli.refiner.stage import Context, Lesson, Stage
from odgcn_cli.structures import Bools, Detections, Floats, Ints


class NMS(Stage, frozen=True):
    iou: float

    @classmethod
    def fit(cls, lesson: Lesson) -> Self:
        return cls(lesson.options.nms_iou)

    def apply(self, found: Detections, context: Context) -> Detections:
        return found[survivors(found.image, found.label, found.xyxy, found.score, self.iou)]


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
