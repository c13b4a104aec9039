"""A detections file as it is written, before anything is assumed about its conventions.

N: rows. K: class scores kept for a row.
"""

from array import array
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.fields import Layout
from odgcn_cli.formats.detections.json_rows import JsonRows
from odgcn_cli.formats.limits import check_box_count
from odgcn_cli.structures import Bools, Floats, Id, Images, Ints

COLUMNS = ("image", "category", "boxes", "score", "alt_category", "alt_score", "fixed_box")


@dataclass(frozen=True)
class YoloLines:
    """The lines of a folder of YOLO text files. Their boxes are cxcywh and normalised, by definition."""

    files: tuple[str, ...]  # for each image
    lines: list[str] = field(repr=False)  # for each row
    tracked: Bools  # for each row: an id follows its confidence


@dataclass
class TableRows:
    """The text of a CSV file. Row i is text[starts[i]:ends[i]]."""

    text: str = field(repr=False)
    start: int  # past the header
    delimiter: str
    header: list[str]
    starts: array[int] = field(repr=False)
    ends: array[int] = field(repr=False)
    class_columns: list[str] = field(default_factory=list)  # the id's, and the name's if there is one
    decimal_comma: bool = False


@dataclass(frozen=True)
class ImageRecords:
    """JSON that is arranged by image."""

    files: dict[str, bytearray] = field(repr=False)  # by name
    in_folder: bool = False  # each file is of one image, whose name it has


Text = JsonRows | YoloLines | TableRows | ImageRecords


@dataclass(frozen=True)
class DetectionFile:
    path: Path
    text: Text  # what the writer copies from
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
    layout: Layout | None = None  # of `boxes`, if the file's own names for the numbers say
    text_row: Ints | None = None  # (N,) each row's place in the text, if some were left out
    boxes_from_masks: bool = False  # the rows have masks alone

    def __len__(self) -> int:
        return len(self.score)

    @property
    def images(self) -> Images:
        return Images.unsized(self.image_ids, self.file_names)

    @property
    def is_yolo(self) -> bool:
        return isinstance(self.text, YoloLines)

    def text_rows(self, rows: Ints) -> Ints:
        return rows if self.text_row is None else self.text_row[rows]

    def only(self, kept: Bools) -> Self:
        rows = np.flatnonzero(kept)
        return replace(
            self, text_row=self.text_rows(rows), **{name: getattr(self, name)[rows] for name in COLUMNS}
        )

    def refuse_rows(self, bad: Bools, problem: str) -> None:
        """Stop at the first bad row, if there is one. `problem` may hold {box} and {score}."""
        if bad.any():
            row = int(bad.argmax())
            others = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
            problem = problem.format(box=self.boxes[row].tolist(), score=self.score[row])
            image = self.image_ids[self.image[row]]
            place = self.text_rows(np.array(row)) + 1
            raise InputError(f"{self.path}: row {place:,}, of image {image!r}{others}, {problem}")

    def check_boxes_an_image(self) -> None:
        if len(self):
            counts = np.bincount(self.image)
            check_box_count(self.path, self.image_ids[counts.argmax()], int(counts.max()))
