"""A whole run: a detector and a folder of images in, a COCO results file out."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any

from odgcn_cli.detectors.batches import Outcome, detect_files
from odgcn_cli.detectors.classes import join_classes, report_join
from odgcn_cli.detectors.interface import Detector
from odgcn_cli.detectors.journal import Journal, open_journal, resumable, stamp
from odgcn_cli.detectors.loading import load_detector
from odgcn_cli.detectors.rows import KEYS, result_rows
from odgcn_cli.detectors.settings import MOST_BOXES, NO_OVERRIDES, DetectorSettings, Overrides
from odgcn_cli.detectors.sources import Source, find_sources
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.writer import write_rows
from odgcn_cli.runtime.devices import pick_device
from odgcn_cli.runtime.processes import ALONE, ProcessGroup
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import GroundTruth

log = logging.getLogger(__name__)

GPU_BATCH = 16  # on a CPU, batches only push the work out of the cache
IMAGES_BETWEEN_EXCHANGES = 64  # of each process in a team
UNREADABLE_NAMED = 20


def detect_to_file(
    spec: str,
    images: Path | None,
    output: Path,
    *,
    truth: GroundTruth | None = None,
    overrides: Overrides = NO_OVERRIDES,
    stored: DetectorSettings | None = None,
    convention: FileConvention | None = None,
    device: str | None = None,
    batch: int | None = None,
    journal: Path | None = None,
    processes: ProcessGroup = ALONE,
) -> DetectorSettings:
    """Detect every image, or with `truth` only its images and in its ids. Returns the settings used.

    `images` may be None if the truth knows its folder. `stored` and `convention` are a model's: the settings
    to use, and the class ids and conventions to write. Progress is kept beside `output`; where that is a
    scratch file, take `journal` from `resumable(final_output)`.
    """
    sources = find_sources(images, truth.images if truth is not None else None)
    if truth is not None and stored is None and overrides.max_boxes is None:
        overrides = replace(overrides, max_boxes=min(truth.max_boxes, MOST_BOXES))
    chosen = pick_device(device)
    with processes.one_first():
        detector = load_detector(spec, overrides, chosen, stored)
    settings, batch = detector.settings, batch or (1 if chosen.type == "cpu" else GPU_BATCH)
    if any(other.digest != settings.digest for other in processes.gather(settings)):
        raise InputError(
            f"The processes have different weights for {spec}; give every machine the same file."
        )
    convention, joined = _classes_to_write(detector, truth, convention)
    if not processes.leads:
        for _ in _detect_shares(detector, [], batch, processes):
            pass
        return settings
    with nullcontext(journal) if journal else resumable(output) as path, open_journal(path, settings) as kept:
        stamps = {source.path: stamp(source.path) for source in sources}
        _fill(kept, stamps, detector, batch, processes)
        write_rows(output, _rows(kept, stamps, sources, convention, joined), convention.layout, KEYS)
    return settings


def _classes_to_write(
    detector: Detector, truth: GroundTruth | None, convention: FileConvention | None
) -> tuple[FileConvention, dict[int, int]]:
    """The output's ids and conventions, and the place of each of the detector's labels in its classes."""
    own, owner = detector.settings.class_names, "the model" if convention else "the ground truth"
    if convention is None and truth is not None:
        convention = FileConvention(truth.classes.ids, truth.classes.names)
    if convention is None:
        return FileConvention(tuple(detector.class_ids), tuple(own.values())), {
            label: i for i, label in enumerate(own)
        }
    joined = join_classes(own, convention.class_ids, convention.class_names)
    joined = {label: place for label, place in joined.items() if convention.class_ids[place] is not None}
    report_join(own, convention.class_names, joined, owner)
    return convention, joined


def _fill(
    kept: Journal, stamps: dict[Path, bytes], detector: Detector, batch: int, processes: ProcessGroup
) -> None:
    """Detect the images that the journal lacks."""
    left = [path for path, key in stamps.items() if key not in kept]
    if len(left) < len(stamps):
        log.info(f"Resuming: {len(stamps) - len(left):,} of {len(stamps):,} images are already detected.")
    unreadable = 0
    with progress("Detecting", len(stamps)) as advance:
        advance(len(stamps) - len(left), "")
        for path, outcome in _detect_shares(detector, left, batch, processes):
            if isinstance(outcome, InputError):
                if (unreadable := unreadable + 1) <= UNREADABLE_NAMED:
                    log.warning("%s", outcome)
            else:
                kept.add(stamps[path], outcome)
            advance(1, f"{unreadable:,} unreadable" if unreadable else "")
    if unreadable == len(stamps):
        raise InputError(f"None of the {len(stamps):,} images can be read.")
    if unreadable:
        log.warning(f"{unreadable:,} of {len(stamps):,} images could not be read, and have no detections.")


def _detect_shares(
    detector: Detector, left: list[Path], batch: int, processes: ProcessGroup
) -> Iterator[Outcome]:
    """Each process detects a share of the leader's list. The leader gets the outcomes, a few at a time."""
    left = processes.from_leader(left)
    own = detect_files(detector, left[processes.rank :: processes.size], batch)
    step = IMAGES_BETWEEN_EXCHANGES if processes.size > 1 else 1
    for _ in range(ceil(len(left) / (processes.size * step))):
        for share in processes.gather(list(islice(own, step))):
            yield from share


def _rows(
    kept: Journal,
    stamps: dict[Path, bytes],
    sources: Sequence[Source],
    convention: FileConvention,
    joined: dict[int, int],
) -> Iterator[list[dict[str, Any]]]:
    images, boxes, resized = 0, 0, []
    for source in sources:
        if (detections := kept.get(stamps[source.path])) is None:
            continue
        if any(
            abs(real - stated) > 1 for real, stated in zip(detections.size, source.labelled_size, strict=True)
        ):
            resized.append((source.file_name, *detections.size, *source.labelled_size))
        rows = result_rows(source, detections, convention, joined)
        images, boxes = images + 1, boxes + len(rows)
        if rows:
            yield rows
    if resized:
        log.warning(
            "%d images have another size than their labels, so boxes will miss: %s is %d x %d once upright, "
            "and labelled as %g x %g.",
            len(resized),
            *resized[0],
        )
    log.info(f"Found {boxes:,} boxes in {images:,} images.")
