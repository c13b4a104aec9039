"""Turning an image's boxes into rows of a COCO results file."""

from typing import Any

import numpy as np

from odgcn_cli.detectors.interface import ImageDetections
from odgcn_cli.detectors.sources import Source
from odgcn_cli.formats.detections.conventions import from_probability, from_xywh
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.structures.boxes import xyxy_to_xywh

KEYS = ("image_id", "file_name", "category_id", "category_name", "bbox", "score", "class_scores")


def result_rows(
    source: Source, detections: ImageDetections, convention: FileConvention, joined: dict[int, int]
) -> list[dict[str, Any]]:
    """The rows that `convention` reads back as these boxes. `joined` gives each label's place in its classes.

    Nothing is rounded, so a frame that is refined from this file equals one that is refined in memory.
    """
    xywh = xyxy_to_xywh(np.reshape(detections.xyxy, (-1, 4)))
    if convention.in_unit_square or convention.resize:
        xywh = convention.coordinates(detections.size).from_pixels(xywh, np.zeros(len(xywh), int))
    boxes = from_xywh(xywh, convention.layout).tolist()
    scores = from_probability(np.array(detections.score), convention.scores).tolist()

    def class_scores(labels: list[int], values: list[float]) -> dict[str, float]:
        by_id: dict[str, float] = {}
        for label, value in zip(labels, values, strict=True):
            if value and label in joined:  # of two labels that join one class, the better comes first
                by_id.setdefault(str(convention.class_ids[joined[label]]), value)
        return by_id

    return [
        {
            "image_id": source.id,
            "file_name": source.file_name,
            "category_id": convention.class_ids[joined[label]],
            "category_name": convention.class_names[joined[label]],
            "bbox": box,
            "score": score,
            "class_scores": class_scores(alt_label, alt_score),
        }
        for label, box, score, alt_label, alt_score in zip(
            detections.label, boxes, scores, detections.alt_label, detections.alt_score, strict=True
        )
        if label in joined
    ]
