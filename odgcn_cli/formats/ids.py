"""Ids, which files spell as numbers or as text, often both at once."""

from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from odgcn_cli.formats.file_names import as_text
from odgcn_cli.structures import Id, Ints

MAX_DIGITS = 40


def canonical(id_: Id) -> Id:
    """One spelling for 7 and "7". "007" stays text, since a file may use both."""
    if isinstance(id_, str) and id_.isdecimal() and len(id_) < MAX_DIGITS and str(int(id_)) == id_:
        return int(id_)
    return id_


def number(id_: Id) -> int | None:
    """The whole number that an id spells, if it does: 7, "007" or "7.0"."""
    if isinstance(id_, int):
        return id_
    digits = id_.strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < MAX_DIGITS else None


def spelt_like(id_: Id | None, others: Sequence[Id]) -> Id | None:
    """An id in the type that a file uses: "7" if its ids are text, and otherwise 7."""
    if id_ is None or not others:
        return id_
    return str(id_) if isinstance(others[0], str) else canonical(id_)


def in_order(ids: Iterable[Id]) -> list[Id]:
    return sorted(ids, key=lambda id_: (isinstance(id_, str), id_))


def positions(ids: Iterable[Id], table: Sequence[Id | None]) -> Ints:
    """Where each id is in `table`, or -1."""
    index = {canonical(id_): place for place, id_ in enumerate(table) if id_ is not None}
    return np.array([index.get(canonical(id_), -1) for id_ in ids], np.int64)


def some(ids: Iterable[object], count: int = 3) -> str:
    """The first few, for a message."""
    listed = list(ids)
    return ", ".join(repr(id_)[:60] for id_ in listed[:count]) + (", ..." if len(listed) > count else "")


class Codes[Key: Hashable](dict[Key, int]):
    """Numbers each distinct value, in order of first sight."""

    def __missing__(self, key: Key) -> int:
        self[key] = len(self)
        return self[key]

    def of(self, values: Iterable[Key]) -> Ints:
        return np.fromiter(map(self.__getitem__, values), np.int32)


def ids_from_stems(files: Sequence[Path], root: Path) -> list[Id]:
    """Ids as Ultralytics gives them: the stem, as a number if it is one. Paths, if stems repeat."""
    ids = [as_text(file.stem) if (value := number(file.stem)) is None else value for file in files]
    return (
        ids if len(set(ids)) == len(ids) else [as_text(file.relative_to(root).as_posix()) for file in files]
    )
