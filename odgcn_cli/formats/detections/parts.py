"""Reading a large file of JSON rows in parts of whole images, so that memory does not grow with it.

A first pass surveys the file, since conventions and notes are judged for the whole of it. Whatever parts
cannot settle, such as an image whose rows lie apart, is an InputError: read the file whole then.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.coco_results import WANTED, read_coco_results
from odgcn_cli.formats.detections.columns import Named
from odgcn_cli.formats.detections.detection_file import COLUMNS, DetectionFile
from odgcn_cli.formats.detections.file_convention import RowCounts
from odgcn_cli.formats.detections.json_rows import JsonRows, row_gap
from odgcn_cli.formats.detections.reader import check_numbers
from odgcn_cli.formats.detections.redundant_rows import RedundantRows
from odgcn_cli.formats.files import is_packed, read_blocks
from odgcn_cli.formats.ids import canonical
from odgcn_cli.formats.json_text import parse_json

LARGE_BYTES = 48 << 20  # of text; a smaller file is read once, and whole
USUAL_EXPANSION = 10  # of gzip
PART_BYTES = 8 << 20
SAMPLE_ROWS = 200_000
FIRST_ROW = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\[?)\s*(?=\{)")


def is_large(path: Path) -> bool:
    return path.is_file() and path.stat().st_size * (USUAL_EXPANSION if is_packed(path) else 1) > LARGE_BYTES


class Parts:
    """Iterating reads the file anew. Every part has the whole file's table of classes."""

    def __init__(self, path: Path, keep_repeats: bool = False) -> None:
        self.path, self._classes = path, Named()
        self.redundant, self.counts, self.images = RedundantRows(keep_repeats), RowCounts(), 0
        sample, step, keys = None, 1, []
        for part in map(self.redundant.drop, self._read()):
            used, image = np.unique(part.image, return_inverse=True)
            names = ({canonical(part.image_ids[i]), part.file_names[i]} - {None} for i in used.tolist())
            keys.append(np.unique(np.fromiter(map(hash, chain.from_iterable(names)), np.int64)))
            self.counts.add(part)
            part = replace(part, image=self.images + image)
            sample = _thinned(part if sample is None else _joined(sample, part), step)
            step *= 2 if len(sample) > SAMPLE_ROWS else 1
            self.images += len(used)
        if sample is None or self.images < 2 or len(np.unique(np.concatenate(keys))) < sum(map(len, keys)):
            raise InputError(f"{path} cannot be cut between images.")
        numbers, image = np.unique(sample.image, return_inverse=True)
        self.sample = replace(sample, image=image, image_ids=tuple(numbers.tolist()))

    @classmethod
    def of(cls, path: Path) -> Parts:
        parts = cls(path)
        return cls(path, keep_repeats=True) if parts.redundant.should_keep_repeats else parts

    def __iter__(self) -> Iterator[DetectionFile]:
        return map(RedundantRows(self.redundant.keep_repeats).drop, self._read())

    def _read(self) -> Iterator[DetectionFile]:
        blocks = read_blocks(self.path, None, PART_BYTES)
        text = next(blocks, bytearray())
        if not (start := FIRST_ROW.match(text)):
            raise InputError(f"{self.path} does not begin with a row.")
        opening, closing = (b"[", b"]") if start[1] else (b"", b"")
        gap, text = row_gap(text, start.end(), lines=not opening), text[start.end() :]
        if not (opening or gap.search(text)):
            raise InputError(f"{self.path} is one object, whose tables may follow its rows.")
        for block in blocks:
            searched = max(len(text) - 1, 0)
            text += block
            if not (cut := gap.search(text, searched)):  # inside one long row
                continue
            part, rows = self._parse(bytearray().join((opening, text[: cut.start(1)], closing)))
            last = int(np.argmax(part.image == part.image[-1]))  # this image may go on, so it waits
            text = rows.text[rows.spans[0][last] : rows.stop] + text[cut.start(1) :]
            if last:
                yield part.only(np.arange(len(part)) < last)
        yield self._parse(bytearray(opening) + text)[0]

    def _parse(self, text: bytearray) -> tuple[DetectionFile, JsonRows]:
        part = parse_json(
            self.path, partial(read_coco_results, self.path, classes=self._classes), WANTED, text
        )
        assert isinstance(part.text, JsonRows)
        check_numbers(part)
        part.check_boxes_an_image()
        return part, part.text


def _joined(sample: DetectionFile, part: DetectionFile) -> DetectionFile:
    if part.class_ids[: len(sample.class_ids)] != sample.class_ids:
        raise InputError(f"{part.path} gives one class id two names.")
    names = (name for name in COLUMNS if not name.startswith("alt_"))  # nothing is judged on class scores
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(sample, name), getattr(part, name)]) for name in names
    }
    none = np.empty((len(sample) + len(part), 0))
    return replace(part, **joined, alt_category=none.astype(int), alt_score=none, text_row=None)


def _thinned(file: DetectionFile, step: int) -> DetectionFile:
    """Every `step`th image, and those with the lowest and highest scores, which show the scores' scale."""
    extremes = file.image[[file.score.argmin(), file.score.argmax()]] if len(file) else file.image
    return file.only((file.image % step == 0) | np.isin(file.image, extremes))
