"""The orderly ways that a detector may number the ground truth's classes.

A numbering gives, for each class of the ground truth, the id that the detections use for it, or None.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphs import bundled, match_names
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detection_file import DetectionFile
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.ids import canonical, number, positions
from odgcn_cli.structures import GroundTruth, Id, Ints

Numbering = tuple[Id | None, ...]

COCO_IDS = tuple(id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))
RULE = re.compile(r"(id|from|alphabetical|coco80|coco91)([+-]?\d{1,9})?")


def by_rule(truth: GroundTruth, rule: str) -> Numbering:
    """`rule` is an order, and what is added to it: id+1, from0, alphabetical+1, coco80."""
    parts = RULE.fullmatch(rule)
    assert parts, rule
    if rule == "id":
        return truth.classes.ids
    return tuple(None if id_ is None else id_ + int(parts[2] or 0) for id_ in _order(truth, parts[1]))


def _order(truth: GroundTruth, order: str) -> Sequence[int | None]:
    ids, names = list(map(number, truth.classes.ids)), truth.classes.names
    if order == "id":
        return ids
    if order in ("from", "alphabetical"):
        keys = names if order == "alphabetical" else [id_ or 0 for id_ in ids]
        return np.argsort(np.argsort(np.array(keys, object), kind="stable")).tolist()
    coco = by_names(truth, dict(enumerate(bundled("cooccurrence").names)))
    if len(names) == len(COCO_IDS) and coco.count(None) > len(names) / 2:  # COCO's classes, under other names
        coco = by_rule(truth, "from0")
    places = [None if place is None else int(place) for place in coco]
    return places if order == "coco80" else [None if place is None else COCO_IDS[place] for place in places]


def likely_rules(truth: GroundTruth, seen: Sequence[Id], label: Ints, weight: Ints) -> Iterator[str]:
    """The usual rules, and for each order the offset that best explains: id `seen[i]` is class `label[i]`."""
    yield from ("id", "id-1", "id+1", "from0", "from1", "coco80", "coco91", "coco80+1", "coco91-1")
    yield from ("alphabetical", "alphabetical+1")
    for order in ("id", "from"):
        ids, support = _order(truth, order), dict[int, int]()
        for id_, place, count in zip(map(number, seen), label.tolist(), weight.tolist(), strict=True):
            if id_ is not None and (own := ids[place]) is not None and abs(id_ - own) < 10**9:
                support[id_ - own] = support.get(id_ - own, 0) + count
        if support:
            offset = max(support, key=support.__getitem__)
            yield f"id{offset:+d}" if order == "id" else f"from{offset}"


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
        return by_rule(truth, flag)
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
