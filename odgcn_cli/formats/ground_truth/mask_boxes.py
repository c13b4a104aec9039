"""The box around a COCO `segmentation`: polygons, or run lengths down the columns."""

from collections.abc import Sequence

import msgspec
import numpy as np

Box = tuple[float, float, float, float]  # xywh


class RunLengths(msgspec.Struct, gc=False):
    size: tuple[int, int]  # height, width
    counts: str | list[int]


Segmentation = list[list[float] | float] | RunLengths | None


def box_around(segmentation: Segmentation) -> Box | None:
    """None for an empty mask."""
    if isinstance(segmentation, RunLengths):
        counts = segmentation.counts
        return _around_runs(_decompress(counts) if isinstance(counts, str) else counts, segmentation.size[0])
    numbers = np.hstack([[], *(segmentation or [])])  # some tools leave the outer list out
    if not len(numbers) or len(numbers) % 2:
        return None
    (left, top), (right, bottom) = numbers.reshape(-1, 2).min(axis=0), numbers.reshape(-1, 2).max(axis=0)
    return left, top, right - left, bottom - top


def _around_runs(counts: Sequence[int], height: int) -> Box | None:
    """Runs alternate between background and object, and start with background."""
    edges = np.cumsum(np.array(counts[: len(counts) // 2 * 2], float)).reshape(-1, 2)
    edges = edges[edges[:, 1] > edges[:, 0]]
    if not len(edges) or height <= 0:
        return None
    x, y = np.divmod(edges - [0, 1], height)
    wraps = (x[:, 0] < x[:, 1]).any()  # a run that goes on in the next column touches top and bottom
    top, bottom = (0, height) if wraps else (y.min(), y.max() + 1)
    return x.min(), top, x.max() + 1 - x.min(), bottom - top


def _decompress(text: str) -> list[int]:
    """COCO's signed numbers of five bits a letter. From the fourth on, each adds to the one two before."""
    counts: list[int] = []
    value = shift = 0
    for letter in text:
        bits = ord(letter) - 48
        value |= (bits & 0x1F) << shift
        shift += 5
        if not bits & 0x20 or shift > 60:
            value -= (1 << shift) if bits & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
