"""A user's class-by-attribute CSV: a header of attributes, then a row of counts or shares for each class."""

import csv
import io
import logging
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.ids import some
from odgcn_cli.formats.limits import check_class_count
from odgcn_cli.structures import Floats

log = logging.getLogger(__name__)

MAX_ATTRIBUTES = 2_000
SHAPE = "Expected a header of attributes, then one row a class: its name, and a count for each attribute."
NAME_TITLES = {"name", "class", "class name", "class_name"}
ID_TITLES = {"id", "index", "class id", "class_id", "category_id"}
TOTALS = {"total", "totals", "grand total"}
DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")  # 1,234 could be either, so it is refused
THOUSANDS_DOT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
THOUSANDS_SPACE = re.compile(r"[1-9]\d{0,2}( \d{3})+([.,]\d+)?")
PROSE = re.compile(r"[^\W\d]{4}")
ROWS_TO_JUDGE_COLUMNS = 50
WORDS = {"": 0, "false": 0, "no": 0, "true": 1, "yes": 1, "x": 1}


def read_attribute_table(path: Path) -> tuple[list[str], Floats]:
    """The class names, and their (C, K) counts. Rows with one name are added together."""
    rows = _rows(path)
    header = next((cells for _, cells in rows if sum(map(bool, cells)) > 1), None)  # a title has one cell
    if header is None:
        raise InputError(f"{path} has no table. {SHAPE}")
    if all(math.isfinite(_number(cell)) for cell in header[1:]):
        raise InputError(f"{path} has numbers where its header should be. {SHAPE}")
    if len(header) - 1 > MAX_ATTRIBUTES:
        raise InputError(f"{path} has {len(header) - 1:,} attributes; the limit is {MAX_ATTRIBUTES:,}.")
    first = list(islice(rows, ROWS_TO_JUDGE_COLUMNS))
    named, columns = _columns(header, [cells for _, cells in first if cells != header])
    if left_out := [header[place] for place in sorted(set(range(len(header))) - {named, *columns})]:
        log.info(
            "%s: columns of totals, ids or remarks, or without a title, are left out (%s).",
            path,
            some(left_out),
        )

    table: dict[str, Floats] = {}
    for line, cells in chain(first, rows):
        if not any(cells) or cells == header or TOTALS & {cell.lower() for cell in cells[: named + 1]}:
            continue
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise InputError(
                f"{path}: line {line:,} has {len(cells)} cells, but the header has {len(header)}."
            )
        if not (name := cells[named]):
            raise InputError(f"{path}: line {line:,} has no class name in cell {named + 1}. {SHAPE}")
        counts = np.array([_number(cells[place]) for place in columns])
        if not (good := np.isfinite(counts) & (counts >= 0)).all():
            place = columns[good.argmin()]
            raise InputError(
                f"{path}: line {line:,} has {cells[place][:40]!r} under {header[place][:40]!r}, which is not "
                f"a number of 0 or more, written as 1234 or 0.5. {SHAPE}"
            )
        table[name] = counts + table.get(name, 0)
        check_class_count(path, len(table))
    if not table:
        raise InputError(f"{path} has a header but no classes. {SHAPE}")
    if all(math.isfinite(_number(name)) for name in table):
        log.warning("Every class name in %s is a number. Is the column of names missing?", path)
    return list(table), np.array(list(table.values()))


def _columns(header: list[str], rows: list[list[str]]) -> tuple[int, list[int]]:
    """The place of the class names, and those of the attributes."""
    titles = [title.lower() for title in header]
    filled = [
        [cells[place] for cells in rows if any(cells[place : place + 1])] for place in range(len(header))
    ]
    leftmost = next((place for place, title in enumerate(titles) if title or filled[place]), 0)
    named = next((place for place, title in enumerate(titles) if title in NAME_TITLES), leftmost)
    skipped = ("", *TOTALS, *ID_TITLES)
    columns = [place for place, title in enumerate(titles) if place != named and title not in skipped]
    counts = [place for place in columns if not _are_remarks(filled[place])]
    return named, counts if len(counts) > 1 else columns  # "class, attribute, count" is another shape


def _are_remarks(cells: list[str]) -> bool:
    return all(math.isnan(_number(cell)) for cell in cells) and any(map(PROSE.search, cells))


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = read_text(path).replace("\xa0", " ")
    lines = text[: 1 << 20].splitlines()
    delimiter = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if delimiter == ";" and (unclear := next(filter(THOUSANDS_DOT.fullmatch, cells[1:]), None)):
                raise InputError(
                    f"{path}: line {reader.line_num:,} has {unclear!r}, whose dot may mark thousands, as it "
                    "does where semicolons divide cells. Save without thousands marks, or with commas."
                )
            if cells and not cells[0].startswith("# "):
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num:,} is not CSV ({error}).") from error


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        cell = unicodedata.normalize("NFKC", cell)  # full-width digits, and no-break spaces
        if DECIMAL_COMMA.fullmatch(cell) or THOUSANDS_SPACE.fullmatch(cell):
            cell = cell.replace(",", ".").replace(" ", "")
    try:
        return float(cell)
    except ValueError:
        return WORDS.get(cell.lower(), math.nan)
