"""Spending a budget of time: which options there are, what they cost, and which to take.

A cost is a multiple of the plain detector's time. It is worked out from pixels and never timed, so that the
same seed gives the same model on a busy machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from odgcn_cli.detectors.settings import MOST_TILES, View
from odgcn_cli.structures import Floats

if TYPE_CHECKING:
    from odgcn_cli.detectors.interface import Detector

SCALES, LARGE_SCALES = (0.5, 0.75, 1.25), (1.5, 2.0)
STRIDE = 32
LARGE = 1.5  # images with this many times the input's side have detail that the detector never sees
GPU_FIXED_PIXELS = 1_000_000  # on one frame, a GPU mostly waits for its kernels to start
REFINING_PIXELS = 40_000  # the stages take as long as this many pixels do in the smallest YOLO
BFLOAT16_TIME = 0.7  # of a pixel, over its time in float32
SLACK = 0.1  # the share of a budget by which the stages may overrun it
LEAST_GAIN = 0.0005  # that an option must add when merely fused; the later stages make more of it
MOST_OPTIONS = 5


@dataclass(frozen=True)
class Option:
    view: View
    cost: float

    def __str__(self) -> str:
        return str(self.view)


Plan = frozenset[Option]


def cost_of(plan: Plan) -> float:
    """With the first pass as the plain detector makes it."""
    return 1 + math.fsum(option.cost for option in plan)


def in_order(plan: Plan) -> list[Option]:
    return sorted(plan, key=lambda option: (option.cost, str(option)))


def pass_pixels(detector: Detector, side: int, bfloat16: bool = False) -> float:
    fixed = detector.fixed_pixels if detector.device.type == "cpu" else GPU_FIXED_PIXELS
    return fixed + side**2 * (BFLOAT16_TIME if bfloat16 else 1)


def saving(detector: Detector) -> float:
    """What the first pass saves, where it can run in bfloat16."""
    size = detector.settings.size
    return 1 - pass_pixels(detector, size, detector.has_bfloat16) / pass_pixels(detector, size) if size else 0


def room(detector: Detector, budget: float) -> float:
    """What the passes may cost. Beside a very quick detector, the stages' own time counts too."""
    size = detector.settings.size
    return (
        min(budget, (1 + SLACK) * budget - REFINING_PIXELS / pass_pixels(detector, size)) if size else budget
    )


def candidates(detector: Detector, image_sizes: Floats) -> list[Option]:
    """Every view that suits this detector and these (I, 2) images."""
    settings, quick = detector.settings, detector.has_bfloat16
    size, views = settings.size, [View("mirrored"), View("upside down")]
    if not size:
        return [Option(view, 1) for view in views]
    sides = image_sizes.max(axis=1) if settings.family == "ultralytics" else image_sizes.min(axis=1)
    detail = float(np.nanmedian(sides)) / size
    if detector.resizable:
        scales = SCALES + (LARGE_SCALES if detail >= LARGE else ())
        for side in sorted({STRIDE * round(scale * size / STRIDE) for scale in scales} - {0, size}):
            views += [View("mirrored", side), View(size=side)]
    if detail >= LARGE:
        finest = min(math.ceil(detail), MOST_TILES)
        views += [View(tiles=n) for n in sorted({2, max(finest // 2, 2), finest})]
    return [
        Option(
            replace(view, bfloat16=quick),
            view.tiles**2 * pass_pixels(detector, view.size or size, quick) / pass_pixels(detector, size),
        )
        for view in views
    ]


def search(options: Sequence[Option], budget: float, worth: Callable[[Plan], float]) -> dict[Plan, float]:
    """The worth of each plan that was tried and whose last option earned its place.

    Plans grow an option at a time. The best of each length grows on, and so does the best for its cost.
    """
    nothing = Plan()
    plans, growing = {nothing: worth(nothing)}, [nothing]
    for _ in range(MOST_OPTIONS):
        longer = {
            plan | {option}: plan
            for plan in reversed(growing)
            for option in options
            if option not in plan and cost_of(plan | {option}) <= budget
        }
        tried = {plan: worth(plan) for plan in longer}
        better = {plan: value for plan, value in tried.items() if value >= plans[longer[plan]] + LEAST_GAIN}
        if not better:
            break
        plans |= better
        rate = {plan: (value - plans[nothing]) / (cost_of(plan) - 1) for plan, value in better.items()}
        growing = [max(better, key=better.__getitem__), max(rate, key=rate.__getitem__)]
    return plans


def frontier(plans: dict[Plan, float]) -> list[Plan]:
    """The plans that beat every cheaper one, cheapest first. The last is the one to take."""
    best: list[Plan] = []
    for plan in sorted(plans, key=lambda plan: (cost_of(plan), -plans[plan])):
        if not best or plans[plan] > plans[best[-1]]:
            best.append(plan)
    return best
