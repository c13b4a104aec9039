"""Turning an image's boxes into rows of a COCO results file."""

from typing import Any

import numpy as np

from odgcn_cli.detectors.interface import Found
from odgcn_cli.detectors.sources import Source
from odgcn_cli.formats import Reading
from odgcn_cli.formats.conventions import from_probability, from_xywh
from odgcn_cli.structures.boxes import xyxy_to_xywh

KEYS = ("image_id", "file_name", "category_id", "category_name", "bbox", "score", "class_scores")


def result_rows(
    source: Source, found: Found, reading: Reading, joined: dict[int, int]
) -> list[dict[str, Any]]:
    """The rows that `reading` reads back as these boxes. `joined` gives each label's place in its classes.

    Nothing is rounded, so a frame that is refined from this file equals one that is refined in memory.
    """
    xywh = xyxy_to_xywh(np.reshape(found.xyxy, (-1, 4)))
    if reading.in_unit_square or reading.resize:
        xywh = reading.coordinates(found.size).from_pixels(xywh, np.zeros(len(xywh), int))
    boxes = from_xywh(xywh, reading.layout).tolist()
    scores = from_probability(np.array(found.score), reading.scores).tolist()

    def class_scores(labels: list[int], values: list[float]) -> dict[str, float]:
        by_id: dict[str, float] = {}
        for label, value in zip(labels, values, strict=True):
            if value and label in joined:  # of two labels that join one class, the better comes first
                by_id.setdefault(str(reading.class_ids[joined[label]]), value)
        return by_id

    return [
        {
            "image_id": source.id,
            "file_name": source.file_name,
            "category_id": reading.class_ids[joined[label]],
            "category_name": reading.class_names[joined[label]],
            "bbox": box,
            "score": score,
            "class_scores": class_scores(alt_label, alt_score),
        }
        for label, box, score, alt_label, alt_score in zip(
            found.label, boxes, scores, found.alt_label, found.alt_score, strict=True
        )
        if label in joined
    ]
