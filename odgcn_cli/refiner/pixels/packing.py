"""The heads' weights as a model file holds them: a byte a weight, and nothing twice.

Version 1 held every array whole, in 32 bits, which unpacks as it is.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odgcn_cli.structures import Floats

Weights = dict[str, NDArray[Any]]

LARGE = 4096  # numbers in a matrix that is worth rounding
STEP = ":step"


def pack(heads: Sequence[Mapping[str, Floats]]) -> tuple[Weights, ...]:
    """Later heads leave out what they share with the first."""
    first, *others = heads
    own = ({name: a for name, a in head.items() if not np.array_equal(a, first[name])} for head in others)
    return tuple(map(_rounded, (first, *own)))


def unpack(packed: Sequence[Weights]) -> list[dict[str, Floats]]:
    heads: list[dict[str, Floats]] = [
        {name: array * head.get(name + STEP, 1) for name, array in head.items() if not name.endswith(STEP)}
        for head in packed
    ]
    return [heads[0] | head for head in heads]


def _rounded(head: Mapping[str, Floats]) -> Weights:
    packed: Weights = dict(head)
    for name, array in head.items():
        if array.ndim == 2 and array.size >= LARGE:
            step = np.abs(array).max(axis=1, keepdims=True).clip(min=1e-20) / 127
            packed[name], packed[name + STEP] = (array / step).round().astype(np.int8), step
    return packed
