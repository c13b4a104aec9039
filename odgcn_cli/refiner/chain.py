"""Stages in a row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Union

import msgspec
import numpy as np

from odgcn_cli.refiner.boxes import Boxes
from odgcn_cli.refiner.calibrate import Calibrate
from odgcn_cli.refiner.hkrm import HKRM
from odgcn_cli.refiner.nms import NMS
from odgcn_cli.refiner.odgcn import ODGCN
from odgcn_cli.refiner.priors import Priors
from odgcn_cli.refiner.relabel import Relabel
from odgcn_cli.refiner.rescore import Rescore
from odgcn_cli.refiner.stage import Context, Stage
from odgcn_cli.structures import Detections, Ints
from odgcn_cli.structures.arrays import run_starts

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

STAGES: tuple[type[Stage], ...] = (ODGCN, HKRM, Boxes, Rescore, Relabel, NMS)  # in the order that they run
PAPER: tuple[type[Stage], ...] = (ODGCN, NMS)

if TYPE_CHECKING:
    AnyStage = Stage
else:
    AnyStage = Union[*STAGES, Calibrate]

ROWS_AT_ONCE, CELLS_AT_ONCE = 16_000, 1_000_000  # a cell is one class in one image


class Chain(msgspec.Struct, frozen=True):
    priors: Priors
    stages: tuple[AnyStage, ...]

    def apply(self, found: Detections, pixels: "Pixels | None") -> Detections:
        """Takes ranked rows and returns them ranked."""
        context = Context(self.priors, pixels)
        for stage in self.stages:
            found = run(stage.apply, found, context)
        return found


def ranked(found: Detections) -> Detections:
    """Sorted by image and then by falling score, as stages take their rows."""
    return found[np.lexsort((-found.score, found.image))]


def in_input_order(found: Detections, given: Detections) -> Detections:
    """Rows where their sources stood, with no more columns than the `given` rows had."""
    alternatives = given.alt_label.shape[1]
    bare = replace(
        found,
        alt_label=found.alt_label[:, :alternatives],
        alt_score=found.alt_score[:, :alternatives],
        evidence=found.evidence[:, :0],
    )
    return bare[np.argsort(found.source, kind="stable")]


def run(step: Callable[[Detections, Context], Detections], found: Detections, context: Context) -> Detections:
    """One stage's step, on ranked rows."""
    parts = []
    for rows in blocks(found.image, len(context.priors.count)):
        block = found[rows]
        out = step(block, context)
        parts.append(out if out.score is block.score else ranked(out))
    return parts[0] if len(parts) == 1 else Detections.join(parts or [found])


def blocks(sorted_images: Ints, classes: int) -> Iterator[slice]:
    """Whole images at a time, few enough that their features stay in the processor's cache."""
    starts, first = run_starts(sorted_images), 0
    while first < len(starts) - 1:
        by_rows = int(np.searchsorted(starts, starts[first] + ROWS_AT_ONCE))
        last = min(by_rows, first + max(1, CELLS_AT_ONCE // classes), len(starts) - 1)
        yield slice(starts[first], starts[last])
        first = last
