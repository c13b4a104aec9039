"""A weighted graph whose nodes are classes. C: classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from graphs.names import match_names

Kind = Literal["cooccurrence", "attribute", "relationship"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_CLASSES = 20_000  # the weights are dense: 1.6 GB at this size


class GraphError(ValueError):
    """A graph cannot be made or read. The message is one line that says why."""


def no_edges(classes: int) -> NDArray[np.float32]:
    """(C, C) zeros to count in."""
    if classes > MAX_CLASSES:
        raise GraphError(f"a graph holds at most {MAX_CLASSES:,} classes, not {classes:,}")
    return np.zeros((classes, classes), np.float32)


@dataclass(frozen=True, eq=False)
class Graph:
    """Every graph built here has a diagonal of 1, and no other edge for a class that nothing is known of."""

    names: tuple[str, ...]
    weights: NDArray[np.float32]  # (C, C) in 0..1, from the row's class to the column's
    kind: Kind
    source: str  # what it was computed from, for people to read

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise GraphError(f"kind must be one of {', '.join(KINDS)}, not {self.kind!r}")
        if self.weights.shape != (len(self), len(self)):
            raise GraphError(f"weights must have shape {(len(self), len(self))}, not {self.weights.shape}")
        if not 0 <= self.weights.min(initial=0) <= self.weights.max(initial=0) <= 1:
            raise GraphError("weights must be numbers from 0 to 1")

    def __len__(self) -> int:
        return len(self.names)

    def for_classes(self, names: Sequence[str]) -> tuple[Self, list[str]]:
        """This graph on other classes, matched by name and synonyms, and those that it does not know."""
        weights = no_edges(len(names))
        nodes = match_names(names, self.names)
        here = [position for position, node in enumerate(nodes) if node is not None]
        there = [node for node in nodes if node is not None]
        weights[np.ix_(here, here)] = self.weights[np.ix_(there, there)]
        np.fill_diagonal(weights, 1)
        unmatched = [name for name, node in zip(names, nodes, strict=True) if node is None]
        return replace(self, names=tuple(names), weights=weights), unmatched

    def subgraph(self, nodes: NDArray[np.integer]) -> Self:
        names = tuple(self.names[node] for node in nodes)
        return replace(self, names=names, weights=self.weights[np.ix_(nodes, nodes)])

    def neighbours(self, node: int, count: int) -> list[int]:
        """The other classes that `node` has an edge to, strongest first."""
        row = self.weights[node]
        strongest = np.argsort(-row, kind="stable")[: count + 1]
        return [int(other) for other in strongest if other != node and row[other] > 0][:count]

    def linked(self) -> NDArray[np.bool_]:
        """(C,) whether a class has an edge to or from another."""
        edges = self.weights > 0
        np.fill_diagonal(edges, False)
        return np.logical_or(edges.any(axis=0), edges.any(axis=1))
