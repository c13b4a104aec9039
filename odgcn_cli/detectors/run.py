"""One detector's run over some images, from its name to `Detections`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil
from pathlib import Path

import numpy as np

from odgcn_cli.detectors.batches import Outcome, detect_files
from odgcn_cli.detectors.classes import LabelSpace, join_classes, report_join
from odgcn_cli.detectors.image_files import ImageFiles
from odgcn_cli.detectors.interface import Detector, ImageDetections
from odgcn_cli.detectors.journal import Journal, open_journal, stamp
from odgcn_cli.detectors.loading import load_detector
from odgcn_cli.detectors.settings import NO_OVERRIDES, TOP_CLASSES, DetectorSettings, Overrides
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.runtime.devices import pick_device
from odgcn_cli.runtime.processes import ALONE, ProcessGroup
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Detections, Images
from odgcn_cli.structures.boxes import xyxy_to_xywh

log = logging.getLogger(__name__)

GPU_BATCH = 16  # on a CPU, batches only push the work out of the cache
IMAGES_BETWEEN_EXCHANGES = 64  # of each process
IMAGES_A_CHUNK = 256
UNREADABLE_NAMED = 20


@dataclass(frozen=True)
class DetectorRun:
    settings: DetectorSettings
    convention: FileConvention  # with the classes that labels point into
    files: ImageFiles
    images: Images  # with the sizes of the upright pictures, once `chunks` has come to them
    _labels: LabelSpace
    _journal: Journal
    _stamps: dict[Path, bytes]

    def chunks(self) -> Iterator[Detections]:
        """Whole images at a time, in order and in pixels. A label is -1 where the classes lack it."""
        boxes, paths = 0, self.files.paths
        for first in range(0, len(paths) if self._stamps else 0, IMAGES_A_CHUNK):
            parts = [
                self._converted(image, kept)
                for image, path in enumerate(paths[first : first + IMAGES_A_CHUNK], first)
                if path and (kept := self._journal.get(self._stamps[path]))
            ]
            chunk = Detections.join(parts or [Detections.of([], [], [], [], *np.empty((2, 0, TOP_CLASSES)))])
            boxes += int(np.count_nonzero(chunk.label >= 0))
            yield replace(chunk, row=np.arange(len(chunk)))
        real, labelled = self.images.sizes, self.files.images.sizes
        if len(resized := np.flatnonzero((abs(real - labelled) > 1).any(axis=1))):
            log.warning(
                "%d images have another size than their labels, so boxes will miss: %s is %d x %d once "
                "upright, and labelled as %g x %g.",
                *(len(resized), self.images.file_names[resized[0]], *real[resized[0]], *labelled[resized[0]]),
            )
        log.info(f"Found {boxes:,} boxes in {np.count_nonzero(real[:, 0] > 0):,} images.")

    def _converted(self, image: int, kept: ImageDetections) -> Detections:
        self.images.sizes[image] = kept.size
        shape = len(kept.score), TOP_CLASSES
        alt = self._labels.class_scores(np.reshape(kept.alt_label, shape), np.reshape(kept.alt_score, shape))
        xywh = xyxy_to_xywh(np.reshape(kept.xyxy, (-1, 4)))
        label = self._labels.positions(np.array(kept.label))
        return Detections.of(np.full(len(label), image), label, xywh, kept.score, *alt)


@contextmanager
def run_detector(
    spec: str,
    files: ImageFiles,
    classes: FileConvention | None = None,
    overrides: Overrides = NO_OVERRIDES,
    stored: DetectorSettings | None = None,
    device: str | None = None,
    batch: int | None = None,
    journal: Path | None = None,
    processes: ProcessGroup = ALONE,
    owner: str = "the ground truth",
) -> Iterator[DetectorRun]:
    """Detect every image. The boxes wait on disk until the block ends; only the leading process gets any.

    Labels are positions in `classes`, which are `owner`'s, or else in the detector's own. `stored` is what a
    model was fitted with. `journal` comes from `resumable`, and serves one detector.
    """
    chosen = pick_device(device)
    with processes.one_first():
        detector = load_detector(spec, overrides, chosen, stored)
    settings, batch = detector.settings, batch or (1 if chosen.type == "cpu" else GPU_BATCH)
    if any(other.digest != settings.digest for other in processes.gather(settings)):
        raise InputError(
            f"The processes have different weights for {spec}; give every machine the same file."
        )
    own = settings.class_names
    if classes is None:
        classes = FileConvention(tuple(detector.class_ids), tuple(own.values()))
        joined = {label: position for position, label in enumerate(own)}
    else:
        joined = join_classes(own, classes.class_ids, classes.class_names)
        report_join(own, classes.class_names, joined, owner)
    labels = LabelSpace.of(joined, len(classes.class_ids))
    stamps = {path: stamp(path) for path in files.paths if path and processes.leads}
    images = replace(files.images, sizes=np.full((len(files.paths), 2), np.nan))
    with open_journal(journal, settings) as kept:
        _fill(kept, stamps, detector, batch, processes)
        del detector  # its memory is free for the next one, or for a backbone
        yield DetectorRun(settings, classes, files, images, labels, kept, stamps)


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
    if stamps and unreadable == len(stamps):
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
