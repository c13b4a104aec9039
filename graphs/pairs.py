"""Walking over the pairs of rows that share an image, in bounded memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

PAIRS_AT_ONCE = 200_000


def pairs_in_image(image: NDArray[np.int64]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Every (i, j) with image[i] == image[j], for a sorted `image`, in order. No batch splits an i."""
    first = np.searchsorted(image, image, "left")
    count = np.searchsorted(image, image, "right") - first
    offset = np.cumsum(count) - count
    cuts = np.flatnonzero(np.diff(offset // PAIRS_AT_ONCE)) + 1
    for rows in np.split(np.arange(len(image)), cuts) if len(image) else ():
        i = np.repeat(rows, count[rows])
        yield i, np.arange(len(i)) + np.repeat(first[rows] - (offset[rows] - offset[rows[0]]), count[rows])
