"""HKRM's attribute graph: how alike two classes are described. C: classes. K: attributes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphs.graph import Graph, GraphError, no_edges


def attribute_similarity(names: Sequence[str], counts: ArrayLike, source: str) -> Graph:
    """weights[a, b] = 1 - JS(a's attributes, b's attributes), from a (C, K) table of counts.

    The divergence is in nats, as in the HKRM authors' graph, so classes that share nothing get 1 - ln 2.
    """
    weights = no_edges(len(names))
    table = np.asarray(counts, np.float64)
    if table.ndim != 2 or len(table) != len(names):
        raise GraphError(
            f"counts must have one row for each of {len(names)} classes, not shape {table.shape}"
        )
    if not (np.isfinite(table) & (table >= 0)).all():
        raise GraphError("counts must be finite and not negative")
    total = table.sum(axis=1)
    described = total > 0
    shares = (table / np.where(described, total, 1)[:, None]).astype(np.float32)

    # JS = ln 2 - sum of ((p + q) ln(p + q) - p ln p - q ln q) / 2, whose terms vanish unless both classes
    # have the attribute. Real tables are mostly zeros, so this skips most of the C x C x K work.
    for column in shares.T:
        have = np.flatnonzero(column)
        p = column[have]
        own, both = p * np.log(p), np.add.outer(p, p)
        both *= np.log(both)
        both -= np.add.outer(own, own)
        weights[np.ix_(have, have)] += both
    weights /= 2
    weights += np.float32(1 - np.log(2))
    weights[~described] = weights[:, ~described] = 0
    np.fill_diagonal(weights, 1)
    return Graph(tuple(names), weights.clip(max=1, out=weights), "attribute", source)
