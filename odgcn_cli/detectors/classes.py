"""Joining a detector's classes to those of a ground truth or a model."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TYPE_CHECKING, Self

import numpy as np

from graphs import match_names
from odgcn_cli.detectors.byproducts import as_columns
from odgcn_cli.detectors.settings import LEAST_CLASS_SCORE, TOP_CLASSES
from odgcn_cli.errors import InputError
from odgcn_cli.formats.ids import positions
from odgcn_cli.structures import Detections, Floats, Id, Ints
from odgcn_cli.structures.boxes import xyxy_to_xywh

if TYPE_CHECKING:
    from odgcn_cli.detectors.interface import ImageDetections

log = logging.getLogger(__name__)

_PLACEHOLDER = re.compile(r"(class|label)?[_ ]?\d+", re.IGNORECASE)
LISTED = 10


@dataclass(frozen=True)
class LabelSpace:
    """Between a detector's labels and positions in a list of C classes."""

    position_of: dict[int, int]
    label_of: Ints  # (C,) -1 for a class that has no label here

    @classmethod
    def of(cls, position_of: dict[int, int], classes: int) -> Self:
        label_of = np.full(classes, -1)
        for label, position in reversed(position_of.items()):
            label_of[position] = label
        return cls(position_of, label_of)

    def positions(self, labels: Ints) -> Ints:
        """-1 for a label that the list lacks."""
        flat = map(self.position_of.get, labels.ravel().tolist(), repeat(-1))
        return np.fromiter(flat, np.int64, labels.size).reshape(labels.shape)

    def class_scores(self, labels: Ints, scores: Floats) -> tuple[Ints, Floats]:
        """`alt_label` and `alt_score`, from (N, K) best first. A class keeps only its best label."""
        position = self.positions(labels)
        repeated = np.tril(position[:, :, None] == position[:, None, :], -1).any(axis=2)
        absent = (scores < LEAST_CLASS_SCORE) | (position < 0) | repeated
        order = np.arange(len(labels))[:, None], np.argsort(absent, axis=1, kind="stable")
        return np.where(absent, -1, position)[order], np.where(absent, 0, scores)[order]

    def rows(self, given: ImageDetections, image: int = 0) -> Detections:
        shape, table = (len(given.score), TOP_CLASSES), given.byproduct_table
        alt = self.class_scores(np.reshape(given.alt_label, shape), np.reshape(given.alt_score, shape))
        label, xywh = self.positions(np.array(given.label)), xyxy_to_xywh(given.corners)
        rows = Detections.of(np.full(len(label), image), label, xywh, given.score, *alt)
        return rows if table is None else replace(rows, extra=as_columns(table))


def join_classes(own: dict[int, str], ids: Sequence[Id | None], names: Sequence[str]) -> dict[int, int]:
    """The position in `names` for each of the detector's labels that has one. A class needs an id."""
    return {label: at for label, at in _pairs(own, ids, names).items() if ids[at] is not None}


def _pairs(own: dict[int, str], ids: Sequence[Id | None], names: Sequence[str]) -> dict[int, int]:
    if _go_by_number(own, names):
        if len(labels := labels_for(own, len(names))) == len(names):
            return {label: position for position, label in enumerate(labels)}
        joined = {
            label: int(place) for label, place in zip(own, positions(own, ids), strict=True) if place >= 0
        }
        return joined if len(joined) == min(len(own), len(names)) else {}
    labels, own_names = list(own), list(own.values())
    forward, back = match_names(own_names, names), match_names(names, own_names)
    claims, joined = Counter(back), {}
    for index, position in enumerate(forward):
        if position is None and claims[index] == 1 and back.index(index) not in forward:
            joined[labels[index]] = back.index(index)  # "person", for a data set of "pedestrian"
        # Beside the detector's own "person", its "man" would add a second box to every man.
        elif position is not None and (
            back[position] in (index, None) or forward[back[position] or 0] != position
        ):
            joined[labels[index]] = position
    return joined


def labels_for(own: dict[int, str], classes: int) -> list[int]:
    """The detector's labels, less a nameless label 0 if that is one too many: it was for the background."""
    spare = len(own) == classes + 1 and _PLACEHOLDER.fullmatch(own.get(0, ""))
    return [label for label in own if label or not spare]


def report_join(own: dict[int, str], names: Sequence[str], joined: dict[int, int], owner: str) -> None:
    """Say what was assumed and what is left out, and refuse a join of nothing. `owner` has the `names`."""
    if not joined:
        raise InputError(
            f"None of the detector's {len(own):,} classes ({_listed(own.values())}) can be matched to "
            f"{owner}'s {len(names):,} ({_listed(names)}). Name them, in order, with --class-names."
        )
    if pairs := [f"{own[label]} = {names[at]}" for label, at in joined.items() if own[label] != names[at]]:
        if _go_by_number(own, names):
            log.warning(
                "Without names, classes are joined by number: %s. --class-names sets them.", _listed(pairs)
            )
        else:
            log.info("Classes joined under other names: %s.", _listed(pairs))
    if lacking := [name for label, name in own.items() if label not in joined]:
        log.info(
            f"{owner.capitalize()} lacks {len(lacking):,} of the detector's {len(own):,} classes, whose "
            f"boxes are left out: {_listed(lacking)}."
        )
    matched = set(joined.values())
    if missing := [name for position, name in enumerate(names) if position not in matched]:
        log.warning(
            f"The detector lacks {len(missing):,} of {owner}'s {len(names):,} classes: {_listed(missing)}."
        )


def _go_by_number(own: dict[int, str], names: Sequence[str]) -> bool:
    """Whether one side has mere numbers for names. A detector of digits has them too, and rightly."""
    nameless = all(map(_PLACEHOLDER.fullmatch, own.values())) or all(map(_PLACEHOLDER.fullmatch, names))
    return nameless and set(own.values()) != set(names)


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:LISTED]) + (f" and {len(every) - LISTED:,} more" if len(every) > LISTED else "")
