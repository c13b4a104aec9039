"""Refining one detections file: in parts if it is large and its images' rows lie together, or else whole."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.api.drift import warn_if_unlike
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import convert, decode
from odgcn_cli.formats.detections.parts import Parts, is_large
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections, write_json_parts
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Detections

if TYPE_CHECKING:
    from odgcn_cli.api.refining import Refiner

log = logging.getLogger(__name__)


def refine_file(
    refiner: "Refiner",
    path: Path,
    output: Path,
    images: str | Path | None,
    finish: Callable[[Detections], Detections],
    calibrated: bool,
) -> tuple[int, int]:
    """`finish` cuts and calibrates refined rows. Returns the numbers of rows read and written."""
    stored, parts = refiner.stored, None
    if is_large(path) and not refiner.needs_images:  # pictures are matched to the whole file's images
        with suppress(InputError):  # read whole, a bad file's error names its row
            surveyed = Parts.of(path)
            file, rows = surveyed.sample, decode(surveyed.sample, stored.convention, surveyed.counts)
            surveyed.redundant.report(path)
            parts = surveyed
    if parts is None:
        file = read_detections(path)
        rows = decode(file, stored.convention)
    warn_if_unlike(stored.score_percentiles, stored.score_spread, rows)
    pixels = refiner.pixels_for(file, rows, images)
    read, image_count = (
        (parts.counts.by_class.total(), parts.images) if parts else (len(file), len(file.image_ids))
    )
    familiar = written = 0

    def refined(detections: Detections) -> Iterator[Detections]:
        nonlocal familiar, written
        for block in stored.model.refine_all(detections, pixels):
            kept = finish(block.detections)
            familiar, written = familiar + block.familiar, written + len(kept)
            yield kept
            advance(len(np.unique(block.detections.image)), "")

    with progress("Refining", image_count) as advance:
        if parts:
            convention = stored.convention.for_file(file)
            write_json_parts(
                output, parts, convention, lambda part: refined(convert(part, convention)), calibrated
            )
        else:
            write_detections(output, file, stored.convention, refined(rows), probabilities=calibrated)
    if not refiner.stages:
        log.info("No stage helped when this model was trained, so it changes nothing.")
    if familiar:
        log.info(
            f"{familiar:,} of the {image_count:,} images were in the model's training set. They "
            "got their held-out result, so scoring the output shows no in-sample gain."
        )
    return read, written
