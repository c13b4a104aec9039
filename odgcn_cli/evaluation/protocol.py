"""Which figure a run is about: AP, AP50 or AP75, of boxes or of masks. The ground truth carries it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from odgcn_cli.errors import InputError
from odgcn_cli.structures import Detections, GroundTruth
from odgcn_cli.structures.ground_truth import IouType, Metric


def with_protocol(truth: GroundTruth, iou_type: IouType | None, metric: Metric) -> GroundTruth:
    for flag, given, kind in (("iou-type", iou_type or "bbox", IouType), ("metric", metric, Metric)):
        if given not in get_args(kind):
            raise InputError(f"--{flag} takes {', '.join(get_args(kind))}; not {given!r}.")
    return replace(truth, iou_type=iou_type or "bbox", metric=metric)


def other_iou_type(truth: GroundTruth, sides: Sequence[Detections]) -> GroundTruth | None:
    """The ground truth for the second set of figures that rows with masks have."""
    if any(rows.masks is None for rows in sides):
        return None
    return replace(truth, iou_type="segm" if truth.iou_type == "bbox" else "bbox")


def measure_name(iou_type: IouType, metric: Metric) -> str:
    return f"mask {metric}" if iou_type == "segm" else metric
