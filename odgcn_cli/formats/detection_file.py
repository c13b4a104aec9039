"""A detections file as it is written, before anything is assumed about its conventions.

N: rows. K: class scores kept for a row.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.json_rows import JsonRows
from odgcn_cli.formats.limits import check_box_count
from odgcn_cli.structures import Bools, Floats, Id, Ints


@dataclass(frozen=True)
class YoloLines:
    """The lines of a folder of YOLO text files. Their boxes are cxcywh and normalised, by definition."""

    files: tuple[str, ...]  # for each image
    lines: list[str]  # for each row


@dataclass(frozen=True)
class DetectionFile:
    path: Path
    text: JsonRows | YoloLines  # what the writer copies from
    image_ids: tuple[Id, ...]  # in order of first sight; the file name, where the ids tell nothing
    file_names: tuple[str | None, ...]
    class_ids: tuple[Id, ...]  # likewise; the class name, where the ids tell nothing
    class_names: tuple[str | None, ...]
    image: Ints  # (N,) positions in image_ids
    category: Ints  # (N,) positions in class_ids
    boxes: Floats  # (N, 4)
    score: Floats  # (N,)
    alt_category: Ints  # (N, K) best first, padded with -1
    alt_score: Floats  # (N, K)
    fixed_box: Bools  # (N,) the row has a mask or keypoints, so the writer leaves its box alone

    def __len__(self) -> int:
        return len(self.score)

    @property
    def is_yolo(self) -> bool:
        return isinstance(self.text, YoloLines)

    def refuse_rows(self, bad: Bools, problem: str) -> None:
        """Stop at the first bad row, if there is one. `problem` may hold {box} and {score}."""
        if bad.any():
            row = int(bad.argmax())
            others = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
            problem = problem.format(box=self.boxes[row].tolist(), score=self.score[row])
            image = self.image_ids[self.image[row]]
            raise InputError(f"{self.path}: row {row + 1:,}, of image {image!r}{others}, {problem}")

    def check_boxes_an_image(self) -> None:
        if len(self):
            counts = np.bincount(self.image)
            check_box_count(self.path, self.image_ids[counts.argmax()], counts.max())
