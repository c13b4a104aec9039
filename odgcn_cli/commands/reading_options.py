"""The options that say where the ground truth is, and how a detections file relates to it.

A command passes the last five on as `Stated(boxes, class_ids, image_ids, scores, covered_only)`.
"""

from pathlib import Path
from typing import Annotated

import typer

_TRUTH = typer.Option(
    "--gt", metavar="PATH", help="Ground truth: COCO or LVIS JSON, a YOLO data.yaml, or a folder of VOC XML."
)
Truth = Annotated[Path, _TRUTH]
OptionalTruth = Annotated[Path | None, _TRUTH]
Split = Annotated[
    str, typer.Option("--split", metavar="NAME", help="Which split of a YOLO data.yaml to use.")
]
FittingSplit = Annotated[
    str | None,
    typer.Option(
        "--split",
        metavar="NAME",
        help="Which split of a YOLO data.yaml to use.  [default: the one that the detections fit, or val]",
    ),
]

Boxes = Annotated[
    str | None,
    typer.Option(
        "--boxes",
        metavar="FORM",
        help="How the detections write a box: xywh, xyxy, cxcywh or yxyx, followed by -normalised if "
        "in 0..1, and as in xywh:letterbox:640x640 if they were left in the network's input. "
        "This and the next three are worked out from the data unless you give them.",
    ),
]
ClassIds = Annotated[
    str | None,
    typer.Option(
        "--class-ids",
        metavar="RULE",
        help="The detections' class ids: id (the ground truth's), name, id+N, id-N, from0, from1, coco80, "
        "coco91, pairs such as 0=person,1=car, or a text file of the detector's class names.",
    ),
]
ImageIds = Annotated[
    str | None,
    typer.Option(
        "--image-ids",
        metavar="RULE",
        help="The detections' image ids: id (the ground truth's), name (file name or stem), number (the one "
        "that ends the name), id+1, id-1, from0 or from1.",
    ),
]
Scores = Annotated[
    str | None,
    typer.Option(
        "--score-scale",
        metavar="SCALE",
        help="The detections' scores: fraction, percent, logit, or fused (may pass 1).",
    ),
]
CoveredOnly = Annotated[
    bool,
    typer.Option("--covered-only", help="Use only the images that have detections, as after a partial run."),
]


def listed(names: str | None) -> tuple[str, ...] | None:
    return tuple(name.strip() for name in names.split(",")) if names else None
