"""HKRM's relationship graph: how often objects of two classes are related. C: classes. G: boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphs.graph import Graph, no_edges
from graphs.pairs import pairs_in_image


def relationships_from_counts(names: Sequence[str], counts: ArrayLike, source: str) -> Graph:
    """Normalise (C, C) subject-by-object counts R as the HKRM authors' code does.

    S = R + R', then S[a, b] / sqrt(d[a] * d[b]) with d = S's row sums + 1, and a diagonal of 1.
    """
    directed = np.asarray(counts, np.float32)
    weights = directed + directed.T
    scale = ((weights.sum(axis=1, dtype=np.float64) + 1) ** -0.5).astype(np.float32)
    weights *= np.outer(scale, scale)
    np.fill_diagonal(weights, 1)
    return Graph(tuple(names), weights.clip(max=1, out=weights), "relationship", source)


def relationships_from_boxes(
    names: Sequence[str], image: ArrayLike, label: ArrayLike, xywh: ArrayLike
) -> Graph:
    """The relationship graph of a data set in which nobody has labelled relationships.

    Each object is related to the closest other object of every class in its image: fully if they touch
    (on, in, holding), and less the further apart they are, so that merely sharing the image counts a little.
    """
    classes = len(names)
    counts = no_edges(classes)
    images, labels = np.asarray(image, np.int64), np.asarray(label, np.int64)
    order = np.argsort(images * classes + labels, kind="stable")
    labels = labels[order]
    boxes = np.asarray(xywh, np.float64).reshape(-1, 4)[order].T.copy()  # (4, G)
    for i, j in pairs_in_image(images[order]):
        closeness = np.where(i == j, 0, _closeness(boxes.take(i, axis=1), boxes.take(j, axis=1)))
        runs = np.flatnonzero(np.diff(i * classes + labels[j], prepend=-1))  # one an object and class
        closest = np.maximum.reduceat(closeness, runs).astype(np.float32)
        np.add.at(counts.reshape(-1), labels[i[runs]] * classes + labels[j[runs]], closest)
    return relationships_from_counts(names, counts, f"{len(labels):,} boxes")


def _closeness(a_xywh: NDArray[np.float64], b_xywh: NDArray[np.float64]) -> NDArray[np.float64]:
    """1 / (1 + gap)^2 for (4, N) boxes. The gap is in mean box sides, on the axis where it is wider."""
    side = (a_xywh[2:] + b_xywh[2:]) / 2
    apart = np.abs(a_xywh[:2] - b_xywh[:2] + (a_xywh[2:] - b_xywh[2:]) / 2)  # between the centres
    return np.maximum(apart / np.maximum(side, 1e-9), 1).max(axis=0) ** -2
