"""Finding the resizing that puts a file's boxes on the labelled objects.

Each pair of a box and an object of its image implies a size for the network's input. The right pairs agree
on it. P: pairs. T: sizes tried.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from odgcn_cli.alignment.decisions import LANDS, landed_iou
from odgcn_cli.formats.detections.resizing import KINDS, STRIDE, Kind, Resize, scale_and_padding
from odgcn_cli.structures import Bools, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import pairs_with_equal_key
from odgcn_cli.structures.boxes import iou

MOST_ROWS, FEWEST_ROWS, MOST_PAIRS = 400, 40, 12_000
AGREES = 0.6  # the IoU of a pair under the size that it implies itself
PEAK_WIDTH = 0.04  # relative
PEAKS = 3
SLIGHT = 0.03  # of the image's side
# An odd size may lead a round one by noise, which grows as the root of the pairs, and by a detector's bias.
NOISE, BIAS = 0.05, 0.008
DENSE = 20  # objects an image: so many pairs are wrong that the usual sizes are all tried as well
USUAL_SIZES = (
    *((side, side) for side in (*range(7 * STRIDE, 49 * STRIDE, STRIDE), 300, 500, 600, 1000, 1920, 2048)),
    *((640, 384), (640, 480), (800, 1333), (960, 544), (1280, 720), (1280, 736), (1333, 800), (1920, 1088)),
)
LONGER_SIDES = (1000, 1024, 1333, 100_000)  # the usual caps, and none
# Normalised boxes show only the input's shape.
INPUT_SHAPES = ((640, 640), *((640, side) for side in (320, 352, 384, 480, 512)), (384, 640), (480, 640))
USUAL_INPUTS: tuple[Resize, ...] = (
    *(Resize(kind, *shape) for shape in INPUT_SHAPES for kind in KINDS[:2]),
    Resize("rect", 640, 640),
)


@dataclass(frozen=True)
class _Pairs:
    box: Floats  # (P, 4) xywh, as the file has it
    target: Floats  # (P, 4) xywh of the object, in pixels
    sizes: Floats  # (P, 2) of the image

    def __getitem__(self, pairs: Bools) -> Self:
        return type(self)(self.box[pairs], self.target[pairs], self.sizes[pairs])

    def overlap(self, kind: Kind, inputs: Floats) -> Floats:
        """`inputs` is (P, 2), one for each pair, or (T, 1, 2)."""
        scale, padding = scale_and_padding(kind, inputs, self.sizes)
        corner, size = self.target[:, :2] * scale + padding, self.target[:, 2:] * scale
        return iou(self.box, np.concatenate([corner, size], axis=-1))

    def implied_inputs(self, kind: Kind) -> Floats:
        """(P, 2) the input's width and height, if the box is the object's."""
        box, target, sizes = self.box, self.target, self.sizes
        if kind in ("letterbox", "shrink", "rect"):
            scale = box[:, 2:].sum(axis=1, keepdims=True) / target[:, 2:].sum(axis=1, keepdims=True)
            off_centre = target[:, :2] + (target[:, 2:] - sizes) / 2
            return 2 * (box[:, :2] + box[:, 2:] / 2 - scale * off_centre)
        far, target_far = box[:, :2] + box[:, 2:], target[:, :2] + target[:, 2:]
        if kind == "stretch":
            return far / target_far * sizes
        scale = far.sum(axis=1, keepdims=True) / target_far.sum(axis=1, keepdims=True)
        return scale * {"top-left": sizes, "shorter": np.sort(sizes), "scale": np.ones(2)}[kind]


def find_resize(xywh: Floats, image: Ints, truth: GroundTruth) -> Resize | None:
    """The resizing that best fits some confident boxes, best first. Whether it is right is not judged."""
    objects = truth[~truth.crowd & (truth.xywh[:, 2:] > 0).all(axis=1) & (truth.xywh[:, :2] >= 0).all(axis=1)]
    usable = (xywh[:, 2:] > 0).all(axis=1) & (truth.images.sizes[image] > 0).all(axis=1)
    xywh, image = xywh[usable][:MOST_ROWS], image[usable][:MOST_ROWS]
    so_far = np.cumsum(np.bincount(objects.image, minlength=len(truth.images))[image])
    row, box = pairs_with_equal_key(image[: max((so_far <= MOST_PAIRS).sum(), FEWEST_ROWS)], objects.image)
    pairs = _Pairs(xywh[row], objects.xywh[box], truth.images.sizes[image[row]])
    dense = len(row) > DENSE * len(np.unique(row))
    fits = [fit for kind in KINDS if (fit := _fit(kind, pairs, dense))]
    if not fits:
        return None
    best = max(fits, key=lambda fit: round(fit[0], 6))[1]  # in a tie, the commoner kind
    return None if _could_be_bias(best, pairs.sizes) else best


def _could_be_bias(resize: Resize, sizes: Floats) -> bool:
    """A slight change, to a size that no network has, is the detector's own error, and counts against it."""
    target = np.array([resize.width, resize.height])
    scale, padding = scale_and_padding(resize.kind, target, sizes)
    return bool((target % STRIDE).any() and (np.abs(scale - 1) + padding / sizes).max() < SLIGHT)


def _fit(kind: Kind, pairs: _Pairs, dense: bool) -> tuple[float, Resize] | None:
    implied = np.maximum(pairs.implied_inputs(kind), 1e-6)
    agrees = pairs.overlap(kind, implied) >= AGREES
    if not agrees.any():
        return None
    near = pairs[agrees]
    starts = _starts(kind, implied[agrees])
    if dense:
        starts = np.concatenate(
            [starts, [(0.25, 0.25), (0.5, 0.5), (2, 2)] if kind == "scale" else USUAL_SIZES]
        )
    best = starts[landed_iou(near.overlap(kind, starts[:, None])).argmax()]
    close = pairs[pairs.overlap(kind, best) >= LANDS / 2]
    if not len(close.box):
        return None
    for _ in range(2):
        tried = _around(kind, best)
        merit = landed_iou(close.overlap(kind, tried[:, None]))
        merit += (NOISE * np.sqrt(merit.max()) + BIAS * merit.max()) * _roundness(kind, tried)
        best = tried[merit.argmax()]
    return float(merit.max()), Resize(kind, *best.tolist())


def _starts(kind: Kind, implied: Floats) -> Floats:
    """(T, 2). An image that keeps its shape shows only the side that it fills, so sides are combined."""
    widths, heights = np.vstack([_peaks(implied), np.quantile(implied, 0.9, axis=0)]).T
    starts = [*product(widths, heights), *((side, side) for side in (*widths, *heights))]
    for sides in _peaks(implied[:, :1])[:, 0], _peaks(implied[:, 1:])[:, 0]:
        starts += [(side, side) for side in sides]
        starts += list(product(sides, LONGER_SIDES)) if kind == "shorter" else []
    return np.array(starts)


def _peaks(points: Floats) -> Floats:
    """The centres of the densest few clusters."""
    logs = np.log(points)
    cells = np.round(logs / PEAK_WIDTH) @ [1, 10_000][: logs.shape[1]]
    _, first, count = np.unique(cells, return_index=True, return_counts=True)
    centres = logs[first[np.argsort(-count, kind="stable")[:PEAKS]]]
    for _ in range(3):
        inside = (np.abs(logs - centres[:, None]) <= PEAK_WIDTH).all(axis=-1)
        centres = inside @ logs / inside.sum(axis=1, keepdims=True).clip(1)
    return np.exp(centres)


def _around(kind: Kind, start: Floats) -> Floats:
    """(T, 2) round sizes near `start`, and whole ones nearer."""
    if kind == "scale":
        factor = start[0]
        factors = [round(factor, 2), round(factor, 3), 1 / max(round(1 / factor), 1), round(factor * 4) / 4]
        return np.array([(each, each) for each in factors if each > 0])

    def near(side: float) -> list[float]:
        steps = [np.floor(side / step) * step + up * step for step in (STRIDE, 10) for up in (0, 1)]
        return sorted({max(each, 1.0) for each in (*steps, *np.round(side * np.array([0.996, 1, 1.004])))})

    widths, heights = near(start[0]), near(start[1])
    if kind == "rect":
        return np.array([(side, side) for side in np.ceil(np.array([*widths, *heights]) / STRIDE) * STRIDE])
    if kind == "shorter":
        return np.array(list(product(widths, (*LONGER_SIDES, *heights))))
    return np.array([*((side, side) for side in (*widths, *heights)), *product(widths, heights)])


def _roundness(kind: Kind, inputs: Floats) -> Floats:
    """(T,) from 0 to 3: how usual each size is for a network."""
    if kind == "scale":
        return 2.0 * ((inputs[:, 0] * 4 % 1 == 0) | (1 / inputs[:, 0] % 1 == 0))
    sides = np.where(inputs % STRIDE == 0, 1, np.where(inputs % 10 == 0, 0.6, 0))
    if kind == "shorter":
        return sides[:, 0] + 1.5 * (inputs[:, 1] == 1333) + np.isin(inputs[:, 1], LONGER_SIDES) / 2
    return sides.sum(axis=1) + (inputs[:, 0] == inputs[:, 1])
