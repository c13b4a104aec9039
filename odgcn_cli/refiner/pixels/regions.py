"""Pooling a grid of features over boxes.

R: boxes. D: the backbone's features. A region's descriptor is its centre (D), its surroundings (D), and for
each of its four edges a PROFILE of how the features change across that edge.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

CENTRE, SURROUNDINGS = 0.8, 1.4  # of the box's sides
STRIP = 0.08  # of a side, and at least half a cell: two strips lie inside each edge, and two outside
PROFILE = 21
BOXES_AT_ONCE = 64


def descriptor_width(features: int) -> int:
    return 2 * features + 4 * PROFILE


def describe(grid: Tensor, unit_xyxy: Tensor) -> Tensor:
    """(R, width) float16 descriptors of boxes that are given as shares of the (h, w, D) grid."""
    grid = grid.float()
    xyxy = unit_xyxy.to(grid) * grid.new_tensor(grid.shape[1::-1] * 2)
    turned = grid.transpose(0, 1).contiguous()
    return torch.cat([_describe(grid, turned, part) for part in xyxy.split(BOXES_AT_ONCE)]).half()


def _describe(grid: Tensor, turned: Tensor, xyxy: Tensor) -> Tensor:
    middle, half = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2  # (R, 2)
    inner, outer = half * CENTRE, half * SURROUNDINGS + 0.5
    step = (2 * half * STRIP).clamp(min=0.5)[..., None]
    outward = torch.arange(-2, 2, device=grid.device)
    # (R, 2, 8) where each strip begins, for each axis: the near edge's from inside out, then the far edge's
    strips = torch.cat([xyxy[:, :2, None] - (outward + 1) * step, xyxy[:, 2:, None] + outward * step], dim=2)
    low = torch.cat([strips, (middle - inner)[..., None]], dim=2)
    high = torch.cat([strips + step, (middle + inner)[..., None]], dim=2)
    across_x = _pool(grid, low[:, 1, 8:], high[:, 1, 8:], low[:, 0], high[:, 0])  # (R, 9, D)
    across_y = _pool(turned, low[:, 0, 8:], high[:, 0, 8:], low[:, 1, :8], high[:, 1, :8])
    low, high = middle - outer, middle + outer
    around = _pool(grid, low[:, 1:], high[:, 1:], low[:, :1], high[:, :1])[:, 0]
    centre = across_x[:, 8]
    edges = torch.stack([across_x[:, :4], across_y[:, :4], across_x[:, 4:8], across_y[:, 4:]], dim=1)
    mean = grid.mean((0, 1))
    spread = (grid[::2, ::2] - mean).square().sum(2).mean().sqrt() + 1e-6
    profile = _profile((edges - mean) / spread, ((centre - mean) / spread)[:, None, None])
    return torch.cat([normalize(centre), normalize(around), profile.flatten(1)], dim=1)


def _pool(grid: Tensor, top: Tensor, bottom: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """(R, K, D) exact means over K rectangles a box, which share the box's (R, 1) top and bottom."""
    height, width, features = grid.shape
    bands = _coverage(top, bottom, height)[:, 0] @ grid.flatten(1)
    return _coverage(left, right, width) @ bands.view(-1, width, features)


def _coverage(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """Each cell's share of an interval. An interval off the grid gets the nearest cell."""
    low = low.clamp(0, cells - 0.01)[..., None]
    high = torch.maximum(high.clamp(max=cells)[..., None], low + 0.01)
    cell = torch.arange(cells, device=low.device)
    inside = (torch.minimum(high, cell + 1) - torch.maximum(low, cell)).clamp(min=0)
    return inside / inside.sum(-1, keepdim=True)


def _profile(strips: Tensor, centre: Tensor) -> Tensor:
    """(R, 4, PROFILE) from (R, 4, 4, D) strips. Only lengths and angles, which suit any backbone."""
    unit, unit_centre, change = normalize(strips, dim=3), normalize(centre, dim=3), strips.diff(dim=2)
    inward = normalize(centre - strips[:, :, 3:].mean(1, keepdim=True), dim=3)
    parts = [
        (unit * unit_centre).sum(3),
        strips.norm(dim=3),
        change.norm(dim=3),
        (unit[:, :, 1:] * unit[:, :, :-1]).sum(3),
        (strips * inward).sum(3),
        (change * unit_centre).sum(3),
    ]
    return torch.cat(parts, dim=2)
