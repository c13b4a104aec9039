"""A second look: the same network on a mirrored, resized or tiled copy, with boxes in the image's own pixels.

B: images. T: tiles. N: boxes.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import torch
from PIL.Image import Image, Transpose
from torch import Tensor
from torchvision.ops import batched_nms

from odgcn_cli.detectors.byproducts import with_edges
from odgcn_cli.detectors.interface import GPU_BATCH, Detector, ImageDetections, Size
from odgcn_cli.detectors.settings import PLAIN, View
from odgcn_cli.structures import Ints

OVERLAP = 0.2  # of a tile's side
CUT = 0.01  # of a tile's side: a box this near to an inner border is only part of an object
TILE_IOU = 0.7
FLIPS = {"mirrored": (Transpose.FLIP_LEFT_RIGHT, 0), "upside down": (Transpose.FLIP_TOP_BOTTOM, 1)}


def viewed(detector: Detector, view: View) -> Detector:
    """It shares the detector's network."""
    return detector if view == PLAIN else _Viewed(detector, view)


def tile_corners(size: Size, across: int) -> Ints:
    """(T, 4) an overlapping grid of equal tiles that covers the image."""
    side = np.ceil(np.divide(size, across - OVERLAP * (across - 1))).astype(int)
    xs, ys = np.linspace(0, size - side, across).round().astype(int).T
    return np.array([(x, y, x + side[0], y + side[1]) for y in ys for x in xs])


class _Viewed(Detector):
    def __init__(self, detector: Detector, view: View) -> None:
        self.view, self.device = view, detector.device
        self.settings = msgspec.structs.replace(detector.settings, view=view)
        self.detector = detector.resized(view.size) if view.size else detector
        if view.augment:
            self.detector = self.detector.augmented()
        if view.nms_iou:
            self.detector = self.detector.with_nms(view.nms_iou)
        if view.bfloat16:
            self.detector = self.detector.in_bfloat16()

    def prepare(self, image: Image) -> Tensor:
        if self.view.flip:
            image = image.transpose(FLIPS[self.view.flip][0])
        if self.view.tiles == 1:
            return self.detector.prepare(image)[None]
        tiles = map(image.crop, tile_corners(image.size, self.view.tiles).tolist())
        return torch.stack([self.detector.prepare(tile) for tile in tiles])

    def detect(self, batch: Tensor, sizes: Sequence[Size]) -> list[ImageDetections]:
        """`batch` is (B, T, ...)."""
        grids, tiles = [tile_corners(size, self.view.tiles) for size in sizes], batch.flatten(0, 1)
        tile_sizes = [(x2 - x1, y2 - y1) for grid in grids for x1, y1, x2, y2 in grid.tolist()]
        step = len(batch) if self.device.type == "cpu" else max(len(batch), GPU_BATCH)
        parts = (
            part
            for at in range(0, len(tiles), step)
            for part in self.detector.detect(tiles[at : at + step], tile_sizes[at : at + step])
        )
        return [
            self._unflipped(self._stitched([next(parts) for _ in grid], grid, size))
            for grid, size in zip(grids, sizes, strict=True)
        ]

    def _stitched(self, parts: list[ImageDetections], grid: Ints, size: Size) -> ImageDetections:
        if len(parts) == 1:
            return parts[0]
        tile = np.repeat(grid, [len(part.score) for part in parts], axis=0)
        joined = ImageDetections.join(parts, size)
        xyxy = joined.corners + tile[:, [0, 1, 0, 1]]
        inner, margin = tile != (0, 0, *size), CUT * np.tile(parts[0].size, 2)
        whole = np.flatnonzero(~(inner & ((xyxy - tile) * (1, 1, -1, -1) < margin)).any(axis=1))
        columns = (torch.from_numpy(np.asarray(c)[whole]) for c in (xyxy, joined.score, joined.label))
        kept = whole[batched_nms(*columns, self.settings.nms_iou or TILE_IOU).numpy()]
        return msgspec.structs.replace(joined, xyxy=xyxy.tolist()).take(kept[: self.settings.max_boxes])

    def _unflipped(self, detections: ImageDetections) -> ImageDetections:
        if not self.view.flip:
            return detections
        axis, table = FLIPS[self.view.flip][1], detections.byproduct_table
        order = [edge ^ 2 if edge % 2 == axis else edge for edge in range(4)]
        xyxy = detections.corners[:, order]
        xyxy[:, axis::2] = detections.size[axis] - xyxy[:, axis::2]
        byproducts = None if table is None else with_edges(table, order).tobytes()
        return msgspec.structs.replace(detections, xyxy=xyxy.tolist(), byproducts=byproducts)
