"""Stages in a row."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.pipeline import AnyStage
from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.refiner.stage import Context
from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.arrays import run_starts

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

ROWS_AT_ONCE, CELLS_AT_ONCE = 16_000, 1_000_000  # a cell is one class in one image


class Chain(msgspec.Struct, frozen=True):
    priors: Priors
    stages: tuple[AnyStage, ...]
    scale: ScoreMap | None = None  # back to the detector's own scores

    def apply(self, detections: Detections, pixels: Pixels | None) -> Detections:
        """Takes ranked rows and returns them ranked."""
        context = Context(self.priors, pixels)
        for stage in self.stages:
            detections = run(stage.apply, detections, context)
        return self.rescaled(detections)

    def rescaled(self, detections: Detections) -> Detections:
        return self.scale.apply(detections) if self.scale else detections

    def on_scale_of(self, given: Floats, refined: Floats) -> Self:
        """This chain, with a scale that takes `refined` scores back to those that they were made from."""
        same = np.isin(refined[:: len(refined) // 1000 + 1], given).all()
        scale = ScoreMap.matching(refined, given) if self.stages and len(given) and not same else None
        return msgspec.structs.replace(self, scale=scale)


def ranked(detections: Detections) -> Detections:
    """Sorted by image and then by falling score, as stages take their rows."""
    return detections[np.lexsort((-detections.score, detections.image))]


def run(
    step: Callable[[Detections, Context], Detections], detections: Detections, context: Context
) -> Detections:
    """One stage's step, on ranked rows."""
    parts = []
    for rows in blocks(detections.image, len(context.priors.count)):
        block = detections if rows == slice(0, len(detections)) else detections[rows]
        out = step(block, context)
        parts.append(out if out.score is block.score else ranked(out))
    return parts[0] if len(parts) == 1 else Detections.join(parts or [detections])


def blocks(sorted_images: Ints, classes: int) -> Iterator[slice]:
    """Whole images at a time, few enough that their features stay in the processor's cache."""
    starts, first = run_starts(sorted_images), 0
    while first < len(starts) - 1:
        by_rows = int(np.searchsorted(starts, starts[first] + ROWS_AT_ONCE))
        last = min(by_rows, first + max(1, CELLS_AT_ONCE // classes), len(starts) - 1)
        yield slice(starts[first], starts[last])
        first = last
