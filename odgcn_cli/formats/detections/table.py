"""Detections as a CSV table with a header."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.columns import Columns
from odgcn_cli.formats.detections.detection_file import DetectionFile, TableRows
from odgcn_cli.formats.detections.edits import Edits, Row
from odgcn_cli.formats.detections.fields import HEADERS, Fields, Layout, find_fields
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ids import canonical
from odgcn_cli.structures import Floats, Id

DELIMITERS = ",;\t| "
HEADER_WITHIN = 20  # lines; a title may stand above it
ROWS_AT_ONCE = 2048
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
WHOLE = re.compile(r"-?\d+[.,]0+")
FORMULA = ("=", "+", "-", "@")
ONE_MARK = "save numbers with one decimal mark and no grouping"
NO_VALUE = {"", "nan", "na", "n/a", "null", "none", "[]", "{}"}


def find_header(head: str) -> tuple[int, str, list[str]] | None:
    """Where the line ends that names a box's columns, its delimiter, and its cells."""
    for line in islice(LINE.finditer(head), HEADER_WITHIN):
        if line[0].lstrip().startswith(("[", "{")):  # JSON has the same names, between the same commas
            return None
        for delimiter in DELIMITERS:
            cells = next(_reader([line[0].replace("\0", "")], delimiter), [])
            if len(cells) > 2 and find_fields(tuple(cells)).box:
                return line.end(), delimiter, cells
    return None


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))  # a cell may hold a mask
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def read_table(path: Path, text: str, start: int, delimiter: str, header: list[str]) -> DetectionFile:
    fields = find_fields(tuple(header))
    if lacking := fields.lacking + ["image"] * (not (fields.image_id or fields.image_name)):
        raise InputError(
            f"{path} has no column for the {' or the '.join(lacking)}; its header is {header!r:.300}. Name "
            "them as in image,class,xmin,ymin,xmax,ymax,score."
        )
    reader = _TableReader(path, TableRows(text, start, delimiter, header, array("q"), array("q")), fields)
    records = reader.records()
    while block := list(islice(records, ROWS_AT_ONCE)):
        reader.add(block)
    if reader.table.decimal_comma and "." in reader.decimal_marks:
        raise InputError(f"{path} has commas in some numbers and points in others; {ONE_MARK}.")
    return reader.columns.file(reader.table, fields.layout)[0]


class _TableReader:
    def __init__(self, path: Path, table: TableRows, fields: Fields) -> None:
        self.path, self.table, self.fields, self.columns = path, table, fields, Columns(path)
        self.decimal_marks: set[str] = set()

    def records(self) -> Iterator[list[str]]:
        """The rows that hold a detection, whose places are noted in the table."""
        table, header, fields = self.table, self.table.header, self.fields
        start = end = table.start
        score, box = header.index(fields.score or ""), header.index(fields.box[0])

        def lines() -> Iterator[str]:
            nonlocal end
            for line in LINE.finditer(table.text, table.start):
                end = line.end()
                yield line[0]

        for cells in _reader(lines(), table.delimiter):
            first, start = start, end
            if len(cells) != len(header):
                if not any(map(str.strip, cells)) or cells[0].startswith("#"):
                    continue
                if len(cells) <= max(score, box) or any(map(str.strip, cells[len(header) :])):
                    raise self.error(first, f"has {len(cells)} cells, and the header has {len(header)}")
                cells = (cells + [""] * len(header))[: len(header)]
            if cells[score].strip().lower() in NO_VALUE and cells[box].strip().lower() in NO_VALUE:
                self.images([cells])  # an image without detections
            elif cells[score] != header[score]:  # a second run repeats the header too
                table.starts.append(first)
                table.ends.append(end)
                yield cells

    def error(self, offset: int, problem: str) -> InputError:
        line = len(LINE.findall(self.table.text, 0, offset))
        return InputError(f"{self.path}: line {line:,} {problem}.")

    def row_error(self, row: int, problem: str) -> InputError:
        return self.error(self.table.starts[len(self.columns) + row], problem)

    def cells(self, block: list[list[str]], name: str | None) -> list[str]:
        place = self.table.header.index(name) if name else None
        return [] if place is None else [cells[place] for cells in block]

    def images(self, block: list[list[str]]) -> Any:
        ids = _ids(self.cells(block, self.fields.image_id or self.fields.image_name))
        names = self.cells(block, self.fields.image_id and self.fields.image_name)
        return self.columns.images.of(ids, list(map(_text, names)))

    def add(self, block: list[list[str]]) -> None:
        fields, table = self.fields, self.table
        if not table.class_columns:
            numeric = (isinstance(_id(self.cells(block, name)[0]), int) for name in fields.classes)
            table.class_columns.extend(filter(None, fields.class_id_and_name(numeric)))
        for name in (fields.image_id or fields.image_name, table.class_columns[0]):
            if None in (ids := _ids(self.cells(block, name))):
                raise self.row_error(ids.index(None), f"has nothing under {name!r}")
        names = [_text(cell) for name in table.class_columns[1:] for cell in self.cells(block, name)]
        shapes = zip(*(self.cells(block, name) for name in fields.shapes), strict=True)
        self.columns.add(
            self.images(block),
            self.columns.classes.of(ids, names),
            self.boxes(block),
            self.numbers(block, fields.score or ""),
            bytes(any(cell.lower() not in NO_VALUE for cell in row) for row in shapes) or bytes(len(block)),
        )

    def boxes(self, block: list[list[str]]) -> Floats:
        if len(self.fields.box) == 4:
            return np.column_stack([self.numbers(block, name) for name in self.fields.box])
        boxes = list(map(NUMBER.findall, self.cells(block, self.fields.box[0])))
        for row, box in enumerate(boxes):
            if len(box) in (5, 8):
                raise rotated_boxes(self.path)
            if len(box) != 4:
                raise self.row_error(row, f"has {len(box)} numbers under {self.fields.box[0]!r}, not four")
        return np.array(boxes, float)

    def numbers(self, block: list[list[str]], name: str) -> Floats:
        cells = self.cells(block, name)
        joined = "".join(cells)
        self.decimal_marks.update(mark for mark in ".," if mark in joined)
        if "," in joined or "%" in joined or not joined.isascii():
            cells = [re.sub(r"[\s%]", "", cell).replace("\N{MINUS SIGN}", "-") for cell in cells]
        if "," in joined:
            cells = [self.without_commas(cell, row, name) for row, cell in enumerate(cells)]
        try:
            return np.array(cells, float)
        except ValueError:
            row = next((row for row, cell in enumerate(cells) if not NUMBER.fullmatch(cell.strip())), 0)
            raise self.row_error(row, f"has {cells[row]!r:.60} under {name!r}, which is no number") from None

    def without_commas(self, cell: str, row: int, name: str) -> str:
        if "," not in cell:
            return cell
        groups_thousands = re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell)
        if groups_thousands and "." in cell:
            return cell.replace(",", "")
        if "." in self.decimal_marks or (groups_thousands and self.table.delimiter == ","):
            raise self.row_error(row, f"has {cell!r:.60} under {name!r}; {ONE_MARK}")
        self.table.decimal_comma = True
        return cell.replace(",", ".")


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA) else cell


def _id(cell: str) -> Id | None:
    """pandas writes whole numbers as 7.0 once their column has a gap."""
    text = _text(cell)
    return int(re.split("[.,]", text)[0]) if WHOLE.fullmatch(text) else canonical(text) if text else None


def _ids(cells: list[str]) -> list[Id | None]:
    return list(map({cell: _id(cell) for cell in set(cells)}.get, cells))


def _cell(value: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(FORMULA) and not NUMBER.fullmatch(value) else value
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value


def _encoded(rows: Iterable[Sequence[Any]], delimiter: str = ",", newline: str = "\n") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(rows)
    return text.getvalue().encode()


def edited_table(table: TableRows, edits: Iterable[Edits], delimiter: str | None) -> Iterator[bytes]:
    """The table's own rows and columns, with what has changed replaced."""
    header, fields = table.header, find_fields(tuple(table.header))
    style = (delimiter or table.delimiter, "\r\n" if table.text.endswith("\r\n", 0, table.start) else "\n")
    score, box = header.index(fields.score or ""), [header.index(name) for name in fields.box]
    classes = [header.index(name) for name in table.class_columns]

    def spelt(value: float) -> str:
        return repr(value).replace(".", ",") if table.decimal_comma else repr(value)

    yield _encoded([header], *style)
    for edit in edits:
        lines = (table.text[table.starts[row] : table.ends[row]] for row in edit.text_row.tolist())
        rows = [(row + [""] * len(header))[: len(header)] for row in _reader(lines, table.delimiter)]
        for row, (_, value, numbers, id_and_name) in zip(rows, edit.by_row(), strict=True):
            row[score] = spelt(value) + "%" * row[score].endswith("%")
            if numbers:
                cells = list(map(spelt, numbers)) if len(box) == 4 else [_with_numbers(row[box[0]], numbers)]
                for column, cell in zip(box, cells, strict=True):
                    row[column] = cell
            for column, each in zip(classes, id_and_name or (), strict=False):
                row[column] = _cell(each)
        yield _encoded(rows, *style)


def _with_numbers(cell: str, numbers: list[float]) -> str:
    fresh = map(repr, numbers)
    return NUMBER.sub(lambda _: next(fresh), cell)


def rows_as_table(
    blocks: Iterable[list[Row]], keys: Sequence[str], layout: Layout, delimiter: str
) -> Iterator[bytes]:
    """COCO rows with those keys. The box's columns are named for its layout."""
    box = keys.index("bbox")
    # A row's own `width` would be taken for its box's.
    header = [f"row_{key}" if key in HEADERS[layout] else _cell(key) for key in keys]
    yield _encoded([[*header[:box], *HEADERS[layout], *header[box + 1 :]]], delimiter)
    for block in blocks:
        rows = msgspec.json.decode(msgspec.json.encode(block))  # some values are still JSON text
        cells = ([_cell(row.get(key)) if key != "bbox" else row[key] for key in keys] for row in rows)
        yield _encoded(([*row[:box], *row[box], *row[box + 1 :]] for row in cells), delimiter)
