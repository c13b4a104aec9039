"""COCO's matching and accumulation, as run by ultrafast-pycocotools."""

import io
import threading
from contextlib import redirect_stdout

import numpy as np
from ultrafast_pycocotools import COCO, COCOeval

from odgcn_cli.structures import Detections, GroundTruth

_STDOUT = threading.Lock()  # redirections that overlap would restore each other's buffers


def coco_eval(truth: GroundTruth, found: Detections) -> COCOeval:
    """An evaluator, not yet run. Its image and class ids are positions; its box ids are positions + 1."""
    columns = (truth.image, truth.label, truth.xywh, truth.area, truth.crowd.astype(int))
    boxes = zip(*(column.tolist() for column in columns), strict=True)
    labelled = COCO(
        {
            "images": [{"id": i} for i in range(len(truth.images))],
            "categories": [{"id": c} for c in range(len(truth.classes))],
            "annotations": [
                {"id": n, "image_id": i, "category_id": c, "bbox": xywh, "area": area, "iscrowd": crowd}
                for n, (i, c, xywh, area, crowd) in enumerate(boxes, 1)
            ],
        },
        verbose=False,
    )
    with _STDOUT, redirect_stdout(io.StringIO()):  # it prints for arrays, whatever `verbose` says
        results = labelled.loadRes(np.column_stack([found.image, found.xywh, found.score, found.label]))
    return COCOeval(labelled, results, "bbox", print_function=lambda _: None)
