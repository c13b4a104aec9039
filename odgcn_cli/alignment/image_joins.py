"""The ways that a file's images may stand for the ground truth's.

A join gives, for each image of the file, its position in the ground truth, or -1.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.file_names import ROBOFLOW
from odgcn_cli.formats.ids import number, positions
from odgcn_cli.formats.uploads import are_uploads, original_names
from odgcn_cli.structures import Id, Images, Ints

RULES = {
    "id": "id",
    "name": "file name",
    "number": "the number that ends their name",
    "id+1": "id, which the detections give one too high",
    "id-1": "id, which the detections give one too low",
    "from0": "their place in order of id, from 0",
    "from1": "their place in order of id, from 1",
}
UNPROVEN = ("id+1", "id-1", "from0", "from1")  # any numbers join this way, so only overlaps can choose them

SUFFIX = re.compile(r"\.(avif|bmp|dng|gif|heic|jp2|jpe?g|mpo|png|tiff?|webp|txt|xml)$")
LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,30})\D*$")
MAX_FOLDERS = 8


def join_images(own: Images, images: Images, rule: str) -> Ints:
    if rule not in RULES:
        raise InputError(f"--image-ids takes {', '.join(RULES)}; not {rule!r}.")
    if rule == "name":
        return _by_name(own, images)
    if rule == "number":
        return _by_number(own, images)
    if rule == "id":
        exact = positions(own.ids, images.ids)
        if (exact >= 0).all():
            return exact
        loose = _lookup(list(map(number, own.ids)), list(map(number, images.ids)))
        return np.where(exact >= 0, exact, loose)
    shift = int(rule.removeprefix("id").removeprefix("from"))
    numbers = [None if (value := number(id_)) is None else value - shift for id_ in own.ids]
    return _lookup(numbers, list(map(number, images.ids)) if rule.startswith("id") else range(len(images)))


def has_names(own: Images) -> bool:
    return any(own.file_names) or any(number(id_) is None for id_ in own.ids)


def _lookup(keys: Sequence[Id | None], table: Sequence[Id | None]) -> Ints:
    """Where each key is in the table; -1 unless it is there exactly once."""
    index: dict[Id | None, int] = {}
    for place, key in enumerate(table):
        index[key] = -1 if key in index else place
    index[None] = -1
    return np.array([index.get(key, -1) for key in keys], np.int64)


def _names(ids: Sequence[Id], file_names: Sequence[str | None]) -> list[str]:
    return [str(name or id_).strip().replace("\\", "/") for id_, name in zip(ids, file_names, strict=True)]


def _stem(name: str) -> str:
    return SUFFIX.sub("", name.rpartition("/")[2].casefold())


def _bare(name: str) -> Id:
    """What is left of a name without Roboflow's hash, or the zeros that pad a number."""
    stem = ROBOFLOW.sub("", _stem(name))
    return stem if (value := number(stem)) is None else value


def _by_name(own: Images, images: Images) -> Ints:
    """By the strictest spelling that picks out one image on each side."""
    mine, theirs = _names(own.ids, own.file_names), _names(images.ids, images.file_names)
    depth = min(max(name.count("/") for name in names) for names in (mine, theirs))
    spellings: list[Callable[[str], Id]] = [
        *(_tail(parts) for parts in range(min(depth, MAX_FOLDERS) + 1, 0, -1)),
        _stem,
        _bare,
    ]
    join = np.full(len(mine), -1)

    def extend(keys: Sequence[Id], table: Sequence[Id]) -> None:
        places = _lookup(keys, table)
        fresh = (join < 0) & (_lookup(keys, keys) >= 0) & ~np.isin(places, join)
        join[fresh] = places[fresh]

    for spell in spellings:
        extend(list(map(spell, mine)), list(map(spell, theirs)))
        if (join >= 0).all():
            return join
    if are_uploads(mine) or are_uploads(theirs):
        extend(list(map(_bare, original_names(mine))), list(map(_bare, original_names(theirs))))
    return join


def _tail(parts: int) -> Callable[[str], Id]:
    def spell(name: str) -> str:
        tail = "/".join(name.split("/")[-parts:])
        return SUFFIX.sub("", tail) if parts > 1 else tail

    return spell


def _last_number(name: str) -> int | None:
    match = LAST_NUMBER.search(str(_bare(name)))
    return int(match[1]) if match else None


def _by_number(own: Images, images: Images) -> Ints:
    """COCO_val2014_000000000139.jpg is image 139, or the image whose own name ends in that number."""
    mine = list(map(_last_number, _names(own.ids, own.file_names)))
    theirs = list(map(_last_number, _names(images.ids, images.file_names)))
    joins = (_lookup(mine, theirs), _lookup(mine, list(map(number, images.ids))))
    join = max(joins, key=lambda each: np.count_nonzero(each >= 0))
    return np.where(_lookup(mine, mine) >= 0, join, -1)
