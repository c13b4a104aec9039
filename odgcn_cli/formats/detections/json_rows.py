"""Finding the rows in a detections file's text, a block at a time, so that few are ever Python objects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ground_truth.coco import Category, Image
from odgcn_cli.formats.json_text import explain
from odgcn_cli.structures import Ints

BLOCK_BYTES = 1 << 18
FIRST_KEY = re.compile(rb'\s*\{\s*("[^"\\]*")')


class NotRows(InputError):
    """The JSON is no list of COCO rows, though it may hold detections in another arrangement."""


class _Document(msgspec.Struct):
    annotations: msgspec.Raw = msgspec.Raw()
    bbox: msgspec.Raw = msgspec.Raw()
    images: list[Image] | None = None
    categories: list[Category] | None = None


@dataclass(frozen=True)
class JsonRows:
    """The rows are text[start:stop]. For a list or a data set, that is what lies between the brackets."""

    text: bytearray = field(repr=False)
    shape: Literal["list", "lines", "dataset"]
    start: int
    stop: int
    images: list[Image] = field(default_factory=list)
    categories: list[Category] = field(default_factory=list)
    count: int | None = None  # of rows, once they have been read

    def blocks[T](self, row_type: type[T]) -> Iterator[list[T]]:
        """The rows in order. A ValidationError's path counts from the start of its block."""
        lines = self.shape == "lines"
        decoder: Any = msgspec.json.Decoder(row_type if lines else list[row_type], strict=False)  # type: ignore[valid-type]
        gap = row_gap(self.text, self.start, lines)
        view, start, size = memoryview(self.text), self.start, BLOCK_BYTES
        while start < self.stop:
            cut = gap.search(self.text, start + size, self.stop)
            end, resume = cut.span(1) if cut else (self.stop, self.stop)
            block = view[start:end]
            try:
                rows = decoder.decode_lines(block) if lines else decoder.decode(b"".join((b"[", block, b"]")))
            except msgspec.DecodeError as error:
                if cut:  # which may lie inside a row: a block parses only if it ends between two
                    size = 2 * (end - start)
                    continue
                if not isinstance(error, msgspec.ValidationError):
                    self._raise_in_place()
                raise
            yield rows
            start, size = resume, BLOCK_BYTES

    @cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """Where each row starts and ends in the text."""
        if self.text.count(b"}", self.start, self.stop) == self.count == len(starts := self._places("{")):
            return starts, self._places("}") + 1  # no row has braces but its own
        return self._decoded_spans()

    def _places(self, letter: str) -> Ints:
        text = np.frombuffer(self.text, np.uint8, self.stop)
        steps = range(self.start, self.stop + 1, BLOCK_BYTES)
        places = [np.flatnonzero(text[at : at + BLOCK_BYTES] == ord(letter)) + at for at in steps]
        return np.concatenate(places, dtype=np.uint32, casting="unsafe")

    def _decoded_spans(self) -> tuple[Ints, Ints]:
        starts, ends = [np.empty(0, np.uint32)], [np.empty(0, np.uint32)]
        find, position = self.text.index, self.start
        for rows in self.blocks(msgspec.Raw):
            lengths = list(map(len, rows))
            block_ends = [position := find(b"{", position) + length for length in lengths]
            ends.append(np.array(block_ends, np.uint32))  # the limit on size keeps these in range
            starts.append(ends[-1] - np.array(lengths, np.uint32))
        return np.concatenate(starts), np.concatenate(ends)

    def _raise_in_place(self) -> None:
        """Meet a syntax error again in the whole text, so that its offset is the file's."""
        decoder = msgspec.json.Decoder(msgspec.Raw)
        (decoder.decode_lines if self.shape == "lines" else decoder.decode)(self.text)


def row_gap(text: bytearray, start: int, lines: bool) -> re.Pattern[bytes]:
    """Its group matches between two rows that begin like the one at `start`, and seldom inside a row."""
    key = FIRST_KEY.match(text, start)
    return re.compile(rb"\}(\s*+%b\s*+)\{\s*%b" % (b"" if lines else b",", re.escape(key[1]) if key else b""))


def find_rows(path: Path, text: bytearray, wanted: str) -> JsonRows:
    if opening := re.match(rb"\s*\[", text):
        stop = text.rfind(b"]")
        if stop < 0 or text[stop + 1 :].strip():
            msgspec.json.decode(text, type=msgspec.Raw)  # raises, and says how the text ends wrongly
        return JsonRows(text, "list", opening.end(), stop)
    try:
        document = msgspec.json.decode(text, type=_Document, strict=False)
    except msgspec.ValidationError as error:
        raise NotRows(f"{path} is not {wanted}: {explain(error)}.") from error
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        return JsonRows(text, "lines", 0, len(text))
    if document.bbox:
        return JsonRows(text, "lines", 0, len(text))
    rows = memoryview(document.annotations)
    if rows[:1] != b"[":
        keys = ", ".join(list(msgspec.json.decode(text, type=dict[str, msgspec.Raw]))[:5])
        raise NotRows(f'{path} is an object without an "annotations" list ({keys:.200}). Expected {wanted}.')
    # A Raw is a view into the text, so the difference of their addresses is its offset.
    start = np.frombuffer(rows, np.uint8).ctypes.data - np.frombuffer(text, np.uint8).ctypes.data
    return JsonRows(
        text, "dataset", start + 1, start + len(rows) - 1, document.images or [], document.categories or []
    )
