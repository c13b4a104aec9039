"""The pairs of boxes that overlap, found by a sweep along x, so that dense images stay cheap.

A: query boxes. B: the boxes that they are compared with. P: pairs.
"""

from typing import NamedTuple

import numpy as np

from odgcn_cli.structures.arrays import Bools, Floats, Ints
from odgcn_cli.structures.kernels import kernel


class Pairs(NamedTuple):
    """In order of `query`."""

    query: Ints  # (P,)
    box: Ints  # (P,)
    iou: Floats  # (P,)


def overlapping_pairs(
    query_key: Ints,
    query_xywh: Floats,
    key: Ints,
    xywh: Floats,
    *,
    min_iou: float = 0.0,
    crowd: Bools | None = None,
    best_only: bool = False,
) -> Pairs:
    """Pairs with equal keys and an IoU above `min_iou`; with `best_only`, each query's best one.

    Against a `crowd` box, the IoU is the share of the query inside it, as in COCO.
    """
    order = np.lexsort((xywh[:, 0], key))
    crowd = np.zeros(len(key), bool) if crowd is None else crowd
    queries = (np.ascontiguousarray(query_key, np.int64), np.ascontiguousarray(query_xywh, float))
    boxes = (key[order].astype(np.int64), xywh[order].astype(float), crowd[order], np.empty(len(key)))
    room = len(query_key)
    while True:
        pairs = Pairs(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
        count = _sweep(*queries, *boxes, float(min_iou), best_only, *pairs)
        if count <= room:
            return Pairs(pairs.query[:count], order[pairs.box[:count]], pairs.iou[:count])
        room = count


@kernel
def _sweep(
    query_key: Ints,
    query_xywh: Floats,
    key: Ints,
    xywh: Floats,
    crowd: Bools,
    reach: Floats,
    min_iou: float,
    best_only: bool,
    out_query: Ints,
    out_box: Ints,
    out_iou: Floats,
) -> int:
    """Returns the number of pairs, of which it writes as many as there is room for."""
    for j in range(len(key)):  # how far right any box of this key, up to j, extends
        reach[j] = xywh[j, 0] + xywh[j, 2]
        if j and key[j] == key[j - 1]:
            reach[j] = max(reach[j], reach[j - 1])
    count = 0
    for i in range(len(query_key)):
        left, top, width, height = query_xywh[i, 0], query_xywh[i, 1], query_xywh[i, 2], query_xywh[i, 3]
        wanted, area, low, high = query_key[i], width * height, 0, len(key)
        while low < high:  # past the last box of this key that starts before the query ends
            middle = (low + high) >> 1
            if key[middle] < wanted or (key[middle] == wanted and xywh[middle, 0] < left + width):
                low = middle + 1
            else:
                high = middle
        j, floor, first = low - 1, min_iou, count
        while j >= 0 and key[j] == wanted and reach[j] > left:
            shared_height = min(top + height, xywh[j, 1] + xywh[j, 3]) - max(top, xywh[j, 1])
            shared_width = min(left + width, xywh[j, 0] + xywh[j, 2]) - max(left, xywh[j, 0])
            if shared_height > 0 and shared_width > 0:
                shared = shared_width * shared_height
                iou = shared / (area if crowd[j] else area + xywh[j, 2] * xywh[j, 3] - shared)
                if iou > floor:
                    if best_only:
                        floor, count = iou, first
                    if count < len(out_iou):
                        out_query[count], out_box[count], out_iou[count] = i, j, iou
                    count += 1
            j -= 1
    return count
