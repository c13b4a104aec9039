"""Why the AP here is not the one that `yolo val` prints. benchmarks/yolo_val.py measures each cause."""

from odgcn_cli.evaluation.summary import Summary

WHY = (
    "`yolo val` can differ by a point or two: it interpolates the precision-recall curve in its own way, "
    "pads images more than `predict` does, and scores boxes before clipping them to the image."
)


def yolo_val_note(summary: Summary) -> str | None:
    return WHY if summary.sides[0].scored.truth.from_data_yaml else None
