"""A COCO `segmentation`: polygons, or run lengths down the columns."""

from typing import Any

import msgspec
import numpy as np

from odgcn_cli.structures import Ints
from odgcn_cli.structures.kernels import kernel

Box = tuple[float, float, float, float]  # xywh
Rle = Any  # pycocotools' {"size": [height, width], "counts": compressed}
MAX_PIXELS = 1 << 29  # what six letters of a compressed count hold
FARTHEST = 4  # image sides from the origin, for a polygon's corner


class BadMask(ValueError):
    """The message completes "The mask ..."."""


class Masked(msgspec.Struct, gc=False):
    """A row or an annotation, of which only the mask is wanted."""

    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class RunLengths(msgspec.Struct, gc=False):
    size: tuple[int, int]  # height, width
    counts: str | list[int]


Segmentation = list[list[float] | float] | RunLengths | None
parse_mask = msgspec.json.Decoder(Segmentation, strict=False).decode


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


def _around_runs(counts: Ints | list[int], height: int) -> Box | None:
    """Runs alternate between background and object, and start with background."""
    edges = np.cumsum(np.array(counts[: len(counts) // 2 * 2], float)).reshape(-1, 2)
    edges = edges[edges[:, 1] > edges[:, 0]]
    if not len(edges) or height <= 0:
        return None
    x, y = np.divmod(edges - [0, 1], height)
    wraps = (x[:, 0] < x[:, 1]).any()  # a run that goes on in the next column touches top and bottom
    top, bottom = (0, height) if wraps else (y.min(), y.max() + 1)
    return x.min(), top, x.max() + 1 - x.min(), bottom - top


def encoded(segmentation: Segmentation, height: float, width: float) -> Rle:
    """As pycocotools takes a mask. Its C trusts what it is given, and would hang or crash on a bad one."""
    from pycocotools import mask as library

    if isinstance(segmentation, RunLengths):
        (height, width), counts = segmentation.size, segmentation.counts
    elif not height * width > 0:
        raise BadMask("is a polygon, and its image has no width and height to draw it in")
    if not (height > 0 and 0 < height * width < MAX_PIXELS):
        raise BadMask(f"is {width:.0f} x {height:.0f} pixels; the limit is {MAX_PIXELS:,} pixels")
    size = [int(height), int(width)]
    if isinstance(segmentation, RunLengths):
        runs = _decompress(counts) if isinstance(counts, str) else np.array(counts, float)
        if runs.sum() != height * width or runs.min() < 0:
            raise BadMask(f"has run lengths that do not add up to its size of {width} x {height}")
        rle = {"size": size, "counts": counts}
        return rle if isinstance(counts, str) else library.frPyObjects(rle, *size)
    parts: list[Any] = segmentation or []
    parts = [part for part in parts if isinstance(part, list)] or [parts]
    polygons = [part for part in parts if len(part) >= 6]  # fewer than three corners enclose nothing
    if not polygons:
        return library.frPyObjects({"size": size, "counts": [size[0] * size[1]]}, *size)
    if not all(max(max(part), -min(part)) <= FARTHEST * max(size) for part in polygons):
        raise BadMask(f"has a corner far outside its image of {size[1]} x {size[0]}")
    drawn = library.frPyObjects(polygons, *size)
    return drawn[0] if len(drawn) == 1 else library.merge(drawn)


def _decompress(text: str) -> Ints:
    letters = np.frombuffer(text.encode(), np.uint8)
    counts = np.empty(len(letters), np.int64)
    if (count := _read_counts(letters, counts)) < 0:
        raise BadMask("has counts that are not COCO's compressed run lengths")
    return counts[:count]


@kernel
def _read_counts(letters: Ints, counts: Ints) -> int:
    """COCO's signed numbers of five bits a letter. From the fourth on, each adds to the one two before.

    Returns how many there are, or -1 for other text.
    """
    count = value = shift = 0
    for i in range(len(letters)):
        bits = int(np.int64(letters[i])) - 48
        if bits < 0 or bits > 0x3F or shift > 25:
            return -1
        value |= (bits & 0x1F) << shift
        shift += 5
        if not bits & 0x20:
            value -= (1 << shift) if bits & 0x10 else 0
            counts[count] = value + (counts[count - 2] if count > 2 else 0)
            count, value, shift = count + 1, 0, 0
    return -1 if shift else count
