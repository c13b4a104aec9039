"""Refining files. A single one is read in parts if it is large and its images' rows lie together."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.api.drift import warn_if_unlike
from odgcn_cli.api.fusing import read_sources
from odgcn_cli.api.thresholds import Threshold
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import Keep
from odgcn_cli.formats.detections.file_convention import convert, decode
from odgcn_cli.formats.detections.new_rows import write_new_rows
from odgcn_cli.formats.detections.parts import Parts, is_large
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections, write_json_parts
from odgcn_cli.runtime.progress import Advance, progress
from odgcn_cli.structures import Detections

if TYPE_CHECKING:
    from odgcn_cli.api.refining import Refiner
    from odgcn_cli.refiner.pixels.source import Pixels

log = logging.getLogger(__name__)


@dataclass
class Run:
    """Refines rows, a block at a time, and keeps count."""

    refiner: Refiner
    threshold: Threshold | None
    keep: Keep
    calibrated: bool
    familiar: int = 0
    written: int = 0

    def refined(
        self, detections: Detections, pixels: Pixels | None, advance: Advance | None = None
    ) -> Iterator[Detections]:
        for block in self.refiner.stored.model.refine_all(detections, pixels):
            kept = self.finished(block.detections)
            self.familiar, self.written = self.familiar + block.familiar, self.written + len(kept)
            yield kept
            if advance:
                advance(len(np.unique(block.detections.image)), "")

    def finished(self, detections: Detections) -> Detections:
        return self.refiner.finish(detections, self.threshold, self.keep, self.calibrated)

    def report(self, images: int) -> None:
        if not self.refiner.stages:
            log.info("No stage helped when this model was trained, so it changes nothing.")
        if self.familiar:
            log.info(
                f"{self.familiar:,} of the {images:,} images were in the model's training set. They "
                "got their held-out result, so scoring the output shows no in-sample gain."
            )
        if isinstance(self.threshold, int | float):
            new = self.refiner.threshold(self.threshold, self.keep)
            log.info(f"Kept refined scores of {new:.4g} or more: equal {self.keep}.")


def fuse_files(run: Run, paths: Sequence[Path], output: Path, images: Path | None) -> int:
    """Returns the number of rows read."""
    stored = run.refiner.stored
    rows, table = read_sources(stored, paths, images)
    pixels = run.refiner.pixels_of(table, rows, images) if run.refiner.needs_images else None
    with progress("Fusing", len(table)) as advance:
        chunks = run.refined(rows, pixels, advance)
        write_new_rows(
            output, chunks, table, stored.convention, class_scores=False, probabilities=run.calibrated
        )
    run.report(len(table))
    return len(rows)


def refine_file(run: Run, path: Path, output: Path, images: Path | None) -> int:
    """Returns the number of rows read."""
    refiner, stored, parts = run.refiner, run.refiner.stored, None
    if is_large(path) and not refiner.needs_images:  # pictures are matched to the whole file's images
        with suppress(InputError):  # read whole, a bad file's error names its row
            surveyed = Parts.of(path)
            file, rows = surveyed.sample, decode(surveyed.sample, stored.convention, surveyed.counts)
            surveyed.redundant.report(path)
            parts = surveyed
    if parts is None:
        file = read_detections(path)
        rows = decode(file, stored.convention)
    warn_if_unlike(stored.sources[0], rows)
    pixels = refiner.pixels_of(file.images, rows, images)
    image_count = parts.images if parts else len(file.image_ids)
    with progress("Refining", image_count) as advance:
        refined = partial(run.refined, pixels=pixels, advance=advance)
        if parts:
            convention = stored.convention.for_file(file)
            write_json_parts(
                output, parts, convention, lambda part: refined(convert(part, convention)), run.calibrated
            )
        else:
            write_detections(output, file, stored.convention, refined(rows), probabilities=run.calibrated)
    run.report(image_count)
    return parts.counts.by_class.total() if parts else len(file)
