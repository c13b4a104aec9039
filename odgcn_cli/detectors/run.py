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
from odgcn_cli.detectors.team import ALONE, Team
from odgcn_cli.devices import pick_device
from odgcn_cli.errors import InputError
from odgcn_cli.formats import Reading
from odgcn_cli.formats.writer import write_rows
from odgcn_cli.progress import progress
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
    reading: Reading | None = None,
    device: str | None = None,
    batch: int | None = None,
    journal: Path | None = None,
    team: Team = ALONE,
) -> DetectorSettings:
    """Detect every image, or with `truth` only its images and in its ids. Returns the settings used.

    `images` may be None if the truth knows its folder. `stored` and `reading` are a model's: the settings to
    use, and the class ids and conventions to write. Progress is kept beside `output`; where that is a scratch
    file, take `journal` from `resumable(final_output)`.
    """
    sources = find_sources(images, truth.images if truth is not None else None)
    if truth is not None and stored is None and overrides.max_boxes is None:
        overrides = replace(overrides, max_boxes=min(truth.max_boxes, MOST_BOXES))
    chosen = pick_device(device)
    with team.one_first():
        detector = load_detector(spec, overrides, chosen, stored)
    settings, batch = detector.settings, batch or (1 if chosen.type == "cpu" else GPU_BATCH)
    if any(other.digest != settings.digest for other in team.gather(settings)):
        raise InputError(
            f"The processes have different weights for {spec}; give every machine the same file."
        )
    reading, joined = _classes_to_write(detector, truth, reading)
    if not team.leads:
        for _ in _detect_shares(detector, [], batch, team):
            pass
        return settings
    with nullcontext(journal) if journal else resumable(output) as path, open_journal(path, settings) as kept:
        stamps = {source.path: stamp(source.path) for source in sources}
        _fill(kept, stamps, detector, batch, team)
        write_rows(output, _rows(kept, stamps, sources, reading, joined), reading.layout, KEYS)
    return settings


def _classes_to_write(
    detector: Detector, truth: GroundTruth | None, reading: Reading | None
) -> tuple[Reading, dict[int, int]]:
    """The output's ids and conventions, and the place of each of the detector's labels in its classes."""
    own, owner = detector.settings.class_names, "the model" if reading else "the ground truth"
    if reading is None and truth is not None:
        reading = Reading(truth.classes.ids, truth.classes.names)
    if reading is None:
        return Reading(tuple(detector.class_ids), tuple(own.values())), {
            label: i for i, label in enumerate(own)
        }
    joined = join_classes(own, reading.class_ids, reading.class_names)
    joined = {label: place for label, place in joined.items() if reading.class_ids[place] is not None}
    report_join(own, reading.class_names, joined, owner)
    return reading, joined


def _fill(kept: Journal, stamps: dict[Path, bytes], detector: Detector, batch: int, team: Team) -> None:
    """Detect the images that the journal lacks."""
    left = [path for path, key in stamps.items() if key not in kept]
    if len(left) < len(stamps):
        log.info(f"Resuming: {len(stamps) - len(left):,} of {len(stamps):,} images are already detected.")
    unreadable = 0
    with progress("Detecting", len(stamps)) as advance:
        advance(len(stamps) - len(left), "")
        for path, outcome in _detect_shares(detector, left, batch, team):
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


def _detect_shares(detector: Detector, left: list[Path], batch: int, team: Team) -> Iterator[Outcome]:
    """Each process detects a share of the leader's list. The leader gets the outcomes, a few at a time."""
    left = team.from_leader(left)
    own = detect_files(detector, left[team.rank :: team.size], batch)
    step = IMAGES_BETWEEN_EXCHANGES if team.size > 1 else 1
    for _ in range(ceil(len(left) / (team.size * step))):
        for share in team.gather(list(islice(own, step))):
            yield from share


def _rows(
    kept: Journal,
    stamps: dict[Path, bytes],
    sources: Sequence[Source],
    reading: Reading,
    joined: dict[int, int],
) -> Iterator[list[dict[str, Any]]]:
    images, boxes, resized = 0, 0, []
    for source in sources:
        if (found := kept.get(stamps[source.path])) is None:
            continue
        if any(abs(real - stated) > 1 for real, stated in zip(found.size, source.labelled_size, strict=True)):
            resized.append((source.file_name, *found.size, *source.labelled_size))
        rows = result_rows(source, found, reading, joined)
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
