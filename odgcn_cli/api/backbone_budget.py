"""The backbone's share of a budget: what it costs beside a live detector, and the size that then fits.

As for views, costs are counted and never timed. Here the count is of floating-point operations.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from PIL.Image import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.interface import Detector
from odgcn_cli.errors import InputError
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.sizing import CELL, LEAST_SIDE

# The time of one of the backbone's operations, over one of a detector's.
SLOWNESS = {torch.bfloat16: 0.65, torch.float32: 1.3}
DETECTOR_OVERHEAD, HEADS_OVERHEAD = 1e9, 5e9  # what runs around each network, as operations
OPERATIONS_A_PIXEL = 16_000  # of the smallest YOLO, for an export whose runtime torch cannot see into
GPU_COST = 6.0  # at any size: the time goes to pooling and to the heads, on the CPU
VIEWS_FIRST = 4.0  # past this budget, another view adds less than the backbone does
LEAST_SHARE = 0.6  # of the best size; below it, views are the better buy
SIDE_STEP = 4 * CELL


def backbone_cost(detector: Detector, backbone: Backbone, picture: Image) -> Callable[[int], float]:
    """From the backbone's size to the `hkrm` stage's time, as a multiple of the detector's."""
    if backbone.device.type != "cpu":
        return lambda _: GPU_COST
    seen = operations(lambda: detect_picture(detector, picture))
    own = DETECTOR_OVERHEAD + (seen or OPERATIONS_A_PIXEL * (detector.settings.size or 640) ** 2)

    def cost(side: int) -> float:
        counted = operations(lambda: backbone.at(side).grid(picture))
        return (HEADS_OVERHEAD + SLOWNESS[backbone.dtype] * counted) / own

    return cost


def affordable(cost: Callable[[int], float], sides: list[int], room: float, asked: bool) -> int | None:
    """The first of the falling `sides` that leaves the views their share of `room`, the whole budget.

    A backbone that was `asked` for may take the views' share too.
    """
    share = max((room - 1) / 2, room - VIEWS_FIRST)
    worthwhile = (side for side in sides if asked or side >= LEAST_SHARE * sides[0])
    if side := next((side for side in worthwhile if cost(side) <= share), None):
        return side
    if asked and 1 + (least := cost(sides[-1])) > room:
        raise InputError(
            f"The backbone at {sides[-1]} pixels takes about {least:.1f} times this detector's time. Give "
            f"--budget {math.ceil(least + 1.5)} or more, or --no-pixels."
        )
    return sides[-1] if asked else None


def sides_up_to(best: int) -> list[int]:
    return [*range(best, LEAST_SIDE, -SIDE_STEP), min(best, LEAST_SIDE)]


def operations(work: Callable[[], object]) -> int:
    def fused_convolution(_: Any, weight: torch.Size, *rest: Any, out_shape: torch.Size) -> int:
        return 2 * math.prod(out_shape) * math.prod(weight[1:])

    fused = getattr(torch.ops.mkldnn, "_convolution_pointwise", None)  # see `fuse_activations`
    counter = FlopCounterMode(display=False, custom_mapping={fused: fused_convolution})
    with sdpa_kernel(SDPBackend.MATH), counter:  # it has no count for the CPU's own attention
        work()
    return counter.get_total_flops()
