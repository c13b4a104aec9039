"""A threshold on scores: one for all classes, or one for each."""

from collections.abc import Mapping, Sequence

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ids import some
from odgcn_cli.structures import Floats

Threshold = float | Mapping[str, float]
OTHERS = "*"


def by_class(threshold: Threshold, names: Sequence[str]) -> Floats:
    """(C + 1,) with the last for classes that the model lacks, whose label is -1."""
    given = threshold if isinstance(threshold, Mapping) else {OTHERS: threshold}
    for value in given.values():
        if not 0 <= value <= 1:
            raise InputError(f"The threshold must be a score from 0 to 1, not {value}.")
    if unknown := sorted(map(str, given.keys() - {OTHERS, *names})):
        raise InputError(f"The threshold names {some(unknown)}; the model's classes are {some(names)}.")
    if OTHERS not in given and (left := [name for name in names if name not in given]):
        raise InputError(f"The threshold leaves out {some(left)}. Give one for all others, as {OTHERS!r}.")
    others = given.get(OTHERS, min(given.values()))
    return np.array([*(given.get(name, others) for name in names), others], float)


def parse(text: str | None) -> Threshold | None:
    """`0.25`, or `person=0.4,car=0.3,0.25`, where a bare number is for the other classes."""
    if text is None:
        return None
    parts = (part.rpartition("=") for part in text.split(","))
    try:
        given = {name.strip() or OTHERS: float(value) for name, _, value in parts}
    except ValueError as error:
        raise InputError(f"--threshold takes 0.25, or person=0.4,car=0.3,0.25; not {text!r}.") from error
    return given[OTHERS] if list(given) == [OTHERS] else given
