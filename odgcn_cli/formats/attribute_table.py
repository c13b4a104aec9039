"""A user's class-by-attribute CSV: a header of attributes, then a row of counts or shares for each class."""

import csv
import io
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.limits import check_class_count
from odgcn_cli.structures import Floats

log = logging.getLogger(__name__)

MAX_ATTRIBUTES = 2_000
SHAPE = "Expected a header of attributes, then one row a class: its name, and a count for each attribute."
NAME_TITLES = {"name", "class", "class name", "class_name"}
TOTALS = {"total", "totals", "grand total"}
DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")  # 1,234 could be either, so it is refused
THOUSANDS_DOT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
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
    titles = [title.lower() for title in header]
    named = next((place for place, title in enumerate(titles) if title in NAME_TITLES), 0)
    columns = [place for place, title in enumerate(titles) if place != named and title not in ("", *TOTALS)]
    if len(columns) < len(header) - 1:
        log.info("%s has a column of totals, or one without a title, which is left out.", path)

    table: dict[str, Floats] = {}
    for line, cells in rows:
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


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = read_text(path)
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
        if DECIMAL_COMMA.fullmatch(cell):
            return float(cell.replace(",", "."))
        return WORDS.get(cell.lower(), math.nan)
