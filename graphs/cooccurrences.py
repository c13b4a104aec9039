"""OD-GCN's graph: how often classes appear in the same image. C: classes. G: boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphs.graph import Graph, no_edges
from graphs.pairs import pairs_in_image


def cooccurrence(names: Sequence[str], image: ArrayLike, label: ArrayLike) -> Graph:
    """weights[a, b] = P(b | a): the share of the images with an a that also have a b.

    `image` and `label` are (G,): each box's image as any integer, and its class as a position in `names`.
    """
    classes = len(names)
    weights = no_edges(classes)
    keys = np.sort(np.asarray(image, np.int64) * classes + np.asarray(label, np.int64))
    images, present = np.divmod(keys[np.diff(keys, prepend=keys[:1] - 1) > 0], classes)
    for i, j in pairs_in_image(images):
        np.add.at(weights.reshape(-1), present[i] * classes + present[j], np.float32(1))
    weights /= np.maximum(weights.diagonal(), 1)[:, None]
    np.fill_diagonal(weights, 1)
    return Graph(tuple(names), weights, "cooccurrence", f"{len(keys):,} boxes")
