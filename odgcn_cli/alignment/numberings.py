"""The orderly ways that a detector may number the ground truth's classes.

A numbering gives, for each class of the ground truth, the id that the detections use for it, or None.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from graphs import bundled, match_names
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.ids import canonical, number, positions
from odgcn_cli.structures import GroundTruth, Id, Ints

Numbering = tuple[Id | None, ...]

COCO_IDS = tuple(id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))
RULE = re.compile(r"(id|from|alphabetical|coco80|coco91)([+-]?\d{1,9})?")


class Numberings:
    """The numberings of one ground truth. A rule is an order and what is added to it: id+1, from0, coco80."""

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth

    def by_rule(self, rule: str) -> Numbering:
        parts = RULE.fullmatch(rule)
        assert parts, rule
        if rule == "id":
            return self.truth.classes.ids
        return tuple(None if id_ is None else id_ + int(parts[2] or 0) for id_ in self._order(parts[1]))

    def likely_rules(self, seen: Sequence[Id], label: Ints, weight: Ints) -> Iterator[str]:
        """The usual rules, then the offsets that best explain why id `seen[i]` is class `label[i]`."""
        yield from ("id", "id-1", "id+1", "from0", "from1", "coco80", "coco91", "coco80+1", "coco91-1")
        yield from ("alphabetical", "alphabetical+1")
        for order in ("id", "from"):
            ids, support = self._order(order), Counter[int]()
            for id_, place, count in zip(map(number, seen), label.tolist(), weight.tolist(), strict=True):
                if id_ is not None and (own := ids[place]) is not None and abs(id_ - own) < 10**9:
                    support[id_ - own] += count
            for offset, _ in support.most_common(1):
                yield f"id{offset:+d}" if order == "id" else f"from{offset}"

    def _order(self, order: str) -> Sequence[int | None]:
        if order == "coco80":
            return self._coco_places
        if order == "coco91":
            return [None if place is None else COCO_IDS[place] for place in self._coco_places]
        ids = list(map(number, self.truth.classes.ids))
        if order == "id":
            return ids
        keys = self.truth.classes.names if order == "alphabetical" else [id_ or 0 for id_ in ids]
        return np.argsort(np.argsort(np.array(keys, object), kind="stable")).tolist()

    @cached_property
    def _coco_places(self) -> Sequence[int | None]:
        places = by_names(self.truth, dict(enumerate(bundled("cooccurrence").names)))
        if len(places) == len(COCO_IDS) and places.count(None) > len(places) / 2:  # COCO, under other names
            return self._order("from")
        return [None if place is None else int(place) for place in places]


def by_names(truth: GroundTruth, names: dict[Id, str]) -> Numbering:
    """Pair the classes whose names each mean the other."""
    # Roboflow's empty parent class may have the name of a real one.
    order = np.argsort(truth.class_counts() == 0, kind="stable").tolist()
    theirs, mine, ids = [truth.classes.names[place] for place in order], list(names.values()), list(names)
    back = match_names(theirs, mine)
    numbering: list[Id | None] = [None] * len(theirs)
    for place, match in enumerate(match_names(mine, theirs)):
        if match is not None and back[match] == place:
            numbering[order[match]] = ids[place]
    return tuple(numbering)


def names_in(file: DetectionFile) -> dict[Id, str]:
    """The names that a file gives its classes; an id that is text is one."""
    named = zip(file.class_ids, file.class_names, strict=True)
    return {id_: name or str(id_) for id_, name in named if name or number(id_) is None}


def as_stated(file: DetectionFile, truth: GroundTruth, flag: str) -> Numbering:
    """What `--class-ids` says."""
    if RULE.fullmatch(flag):
        return Numberings(truth).by_rule(flag)
    if flag == "name":
        return by_names(truth, names_in(file))
    if "=" in flag:
        return _from_pairs(truth, flag)
    if not Path(flag).is_file():
        raise InputError(
            "--class-ids takes id, name, id+N, id-N, from0, from1, coco80, coco91, pairs such as "
            f"0=person,1=car, or a text file with a class name on each line; not {flag!r}."
        )
    return by_names(truth, dict(enumerate(map(str.strip, read_text(Path(flag)).splitlines()))))


def _from_pairs(truth: GroundTruth, flag: str) -> Numbering:
    numbering: list[Id | None] = [None] * len(truth.classes)
    for pair in flag.split(","):
        id_, _, target = (part.strip() for part in pair.partition("="))
        label = positions([target], truth.classes.names)[0]
        label = label if label >= 0 else positions([target], truth.classes.ids)[0]
        if label < 0:
            raise InputError(f"--class-ids: the ground truth has no class with the name or id {target!r}.")
        if numbering[label] is not None or canonical(id_) in numbering:
            raise InputError(f"--class-ids: {pair!r} repeats an id or a class; the pairs must be one to one.")
        numbering[label] = canonical(id_)
    return tuple(numbering)
