"""Pooling a grid of features over boxes.

R: boxes. D: the backbone's features. A region's descriptor is its subject (D), its surroundings (D), and for
each of its four edges a PROFILE of how the features change across that edge.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

CENTRE, SURROUNDINGS = 0.8, 2.0  # of the box's sides
SHARPNESS = 10  # of the likeness of two cells, as a function of their cosine
STRIP = 0.08  # of a side, and at least half a cell: two strips lie inside each edge, and two outside
PROFILE = 21
BOXES_AT_ONCE, CELLS_AT_ONCE = 256, 256


def describe(grid: Tensor, unit_xyxy: Tensor) -> Tensor:
    """(R, width) float16 descriptors of boxes that are given as shares of the (h, w, D) grid."""
    grid = grid.float()
    xyxy = unit_xyxy.to(grid) * grid.new_tensor(grid.shape[1::-1] * 2)
    turned = grid.transpose(0, 1).contiguous()
    parts = (
        torch.cat([*_appearance(grid, part), _edges(grid, turned, part)], dim=1)
        for part in xyxy.split(BOXES_AT_ONCE)
    )
    return torch.cat([part.half() for part in parts])


def _appearance(grid: Tensor, xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """Each (R, D). A cell is of the subject as far as the cells like it lie in the box, not around it."""
    cells, reach = grid.flatten(0, 1), (xyxy[:, 2:] - xyxy[:, :2]) * (SURROUNDINGS - 1) / 2 + 1.5
    inside, near = (_mask(grid, boxes) for boxes in (xyxy, xyxy + torch.cat([-reach, reach], dim=1)))
    unit, both = normalize(cells), torch.cat([inside, near])
    alike = torch.cat(
        [both @ (unit @ (SHARPNESS * part).T).sub_(SHARPNESS).exp_() for part in unit.split(CELLS_AT_ONCE)],
        dim=1,
    )
    share = alike[: len(xyxy)] / (alike[len(xyxy) :] + 1e-9)
    return normalize(inside * share.square() @ cells), normalize(((near - inside).relu() + 1e-4) @ cells)


def _mask(grid: Tensor, xyxy: Tensor) -> Tensor:
    """(R, h * w) how much of each cell a box covers, as a share of the cell that it covers most."""
    down, along = (_coverage(xyxy[:, a], xyxy[:, a + 2], grid.shape[1 - a]) for a in (1, 0))
    mask = (down[:, :, None] * along[:, None]).flatten(1)
    return mask / mask.amax(1, keepdim=True)


def _edges(grid: Tensor, turned: Tensor, xyxy: Tensor) -> Tensor:
    middle, half = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2  # (R, 2)
    inner = half * CENTRE
    step = (2 * half * STRIP).clamp(min=0.5)[..., None]
    outward = torch.arange(-2, 2, device=grid.device)
    # (R, 2, 8) where each strip begins, for each axis: the near edge's from inside out, then the far edge's
    strips = torch.cat([xyxy[:, :2, None] - (outward + 1) * step, xyxy[:, 2:, None] + outward * step], dim=2)
    low = torch.cat([strips, (middle - inner)[..., None]], dim=2)
    high = torch.cat([strips + step, (middle + inner)[..., None]], dim=2)
    across_x = _pool(grid, low[:, 1, 8:], high[:, 1, 8:], low[:, 0], high[:, 0])  # (R, 9, D)
    across_y = _pool(turned, low[:, 0, 8:], high[:, 0, 8:], low[:, 1, :8], high[:, 1, :8])
    centre = across_x[:, 8]
    edges = torch.stack([across_x[:, :4], across_y[:, :4], across_x[:, 4:8], across_y[:, 4:]], dim=1)
    mean = grid.mean((0, 1))
    spread = (grid[::2, ::2] - mean).square().sum(2).mean().sqrt() + 1e-6
    return _profile((edges - mean) / spread, ((centre - mean) / spread)[:, None, None]).flatten(1)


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
