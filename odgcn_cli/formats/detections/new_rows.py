"""Writing detections that have no input text to copy from: a live detector's, or fused ones."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from odgcn_cli.formats.detections.conventions import from_probability, from_xywh
from odgcn_cli.formats.detections.edits import ROWS_AT_ONCE, Row
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.writer import write_rows
from odgcn_cli.structures import Detections, Images


def write_new_rows(
    path: Path,
    chunks: Iterable[Detections],
    images: Images,
    convention: FileConvention,
    *,
    class_scores: bool = True,
    probabilities: bool = False,
) -> None:
    """COCO rows that `convention` reads back as these, unrounded, in the form that the name asks for.

    Boxes are in the convention's coordinates already. Scores go on its scale, unless they are
    `probabilities`.
    """
    optional = {"file_name": any(images.file_names), "class_scores": class_scores}
    every = ("image_id", "file_name", "category_id", "category_name", "bbox", "score", "class_scores")
    keys = [key for key in every if optional.get(key, True)]
    class_ids, class_keys = convention.class_ids, list(map(str, convention.class_ids))
    has_id = np.array([id_ is not None for id_ in class_ids] + [False])  # the last is for -1

    def as_rows(block: Detections) -> list[Row]:
        if not has_id[block.label].all():
            raise ValueError("a row has a class for which the convention has no id")
        boxes = from_xywh(block.xywh.astype(float), convention.layout)
        scores = from_probability(
            block.score.astype(float), "fraction" if probabilities else convention.scores
        )
        rows: list[Row] = [
            {
                "image_id": images.ids[image],
                "file_name": images.file_names[image],
                "category_id": class_ids[label],
                "category_name": convention.class_names[label],
                "bbox": box,
                "score": score,
            }
            for image, label, box, score in zip(
                block.image.tolist(), block.label.tolist(), boxes.tolist(), scores.tolist(), strict=True
            )
        ]
        for row in () if optional["file_name"] else rows:
            del row["file_name"]
        if class_scores:
            alt_label = np.where(has_id[block.alt_label], block.alt_label, -1).tolist()
            for row, labels, values in zip(rows, alt_label, block.alt_score.tolist(), strict=True):
                row["class_scores"] = {
                    class_keys[c]: p for c, p in zip(labels, values, strict=True) if c >= 0
                }
        return rows

    blocks = (chunk[at : at + ROWS_AT_ONCE] for chunk in chunks for at in range(0, len(chunk), ROWS_AT_ONCE))
    write_rows(path, map(as_rows, blocks), convention.layout, keys)
