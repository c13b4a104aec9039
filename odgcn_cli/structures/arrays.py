"""Array types, and operations on rows that are grouped by a key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def check_shape(name: str, array: NDArray[Any], expected: tuple[int, ...]) -> None:
    if array.shape != expected:
        raise ValueError(f"{name} must have shape {expected}, not {array.shape}")


def run_starts(sorted_keys: Ints) -> Ints:
    """Where each run of equal keys begins, followed by the total length."""
    edge = np.ones(len(sorted_keys) + 1, bool)
    edge[1:-1] = sorted_keys[1:] != sorted_keys[:-1]
    return np.flatnonzero(edge)


def rank_within(keys: Ints, score: Floats) -> Ints:
    """Each row's place among the rows with its key: 0 for the best score, and ties in row order."""
    order = np.lexsort((-score, keys))
    starts = run_starts(keys[order])
    rank = np.empty(len(keys), np.int64)
    rank[order] = np.arange(len(keys)) - np.repeat(starts[:-1], np.diff(starts))
    return rank


def pairs_with_equal_key(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Every (i, j) with left[i] == right[j], in order of i."""
    order = np.argsort(right, kind="stable")
    keys = right[order]
    first = np.searchsorted(keys, left, "left")
    count = np.searchsorted(keys, left, "right") - first
    i = np.repeat(np.arange(len(left)), count)
    return i, order[np.arange(len(i)) + np.repeat(first - (np.cumsum(count) - count), count)]
