"""Box geometry. The last axis of every array holds the four numbers of a box."""

import numpy as np

from odgcn_cli.structures.arrays import Bools, Floats


def xywh_to_xyxy(xywh: Floats) -> Floats:
    return np.concatenate([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1)


def xyxy_to_xywh(xyxy: Floats) -> Floats:
    return np.concatenate([xyxy[..., :2], xyxy[..., 2:] - xyxy[..., :2]], axis=-1)


def iou(a_xywh: Floats, b_xywh: Floats, crowd: Bools | bool = False) -> Floats:
    """IoU, broadcast as numpy does. Where `crowd` is set it is the share of a inside b, as in COCO."""
    ax, ay, aw, ah = np.moveaxis(a_xywh, -1, 0)
    bx, by, bw, bh = np.moveaxis(b_xywh, -1, 0)
    width = np.maximum(np.minimum(ax + aw, bx + bw) - np.maximum(ax, bx), 0)
    height = np.maximum(np.minimum(ay + ah, by + bh) - np.maximum(ay, by), 0)
    shared = width * height
    union = np.where(crowd, aw * ah, aw * ah + bw * bh - shared)
    return shared / np.where(union > 0, union, 1)
