"""How long a refiner takes on one frame, measured on a few training images."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.formats.images import locate_table, open_image
from odgcn_cli.refiner.model_file import Stored
from odgcn_cli.structures import Detections, Images

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.backbone import Backbone

FRAMES, FEWEST_FRAMES, ENOUGH_SECONDS = 9, 3, 0.2


def seconds_a_frame(
    stored: Stored,
    detections: Detections,
    images: Images,
    backbone: Backbone | None = None,
    folder: Path | None = None,
) -> float:
    """The median, so that a slow first call does not count. Reading the picture is left out."""
    with_rows = np.flatnonzero(np.bincount(detections.image))
    paths = locate_table(folder, images) if stored.backbone and folder else [None] * len(images)
    times: list[float] = []
    for image in np.random.default_rng(0).permutation(with_rows)[:FRAMES].tolist():
        rows = detections[detections.image == image]
        sizes = None if rows.image_sizes is None else rows.image_sizes[[image]]
        rows = replace(rows, image=np.zeros_like(rows.image), row=np.arange(len(rows)), image_sizes=sizes)
        start, pixels = perf_counter(), None
        if backbone and (path := paths[image]):
            from odgcn_cli.refiner.pixels.source import Pixels

            picture, convention = open_image(path), stored.convention
            start = perf_counter()
            pixels = Pixels.of_picture(backbone, picture, rows, convention.in_unit_square, convention.resize)
        stored.model.refine(rows, pixels)
        times.append(perf_counter() - start)
        if len(times) >= FEWEST_FRAMES and sum(times) > ENOUGH_SECONDS:
            break
    return float(np.median(times))
