"""One detector's run over some images, from its name to `Detections`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np

from odgcn_cli.detectors.batches import Outcome, detect_files
from odgcn_cli.detectors.cache import detect_cached
from odgcn_cli.detectors.classes import LabelSpace, join_classes, report_join
from odgcn_cli.detectors.image_files import ImageFiles
from odgcn_cli.detectors.interface import GPU_BATCH, Detector, ImageDetections
from odgcn_cli.detectors.journal import Journal, open_journal, stamp
from odgcn_cli.detectors.loading import load_detector
from odgcn_cli.detectors.settings import (
    NO_OVERRIDES,
    PLAIN,
    QUICK_PLAIN,
    TOP_CLASSES,
    DetectorSettings,
    Overrides,
    View,
)
from odgcn_cli.detectors.views import viewed
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.runtime.devices import pick_device
from odgcn_cli.runtime.processes import ALONE, ProcessGroup
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Detections, Images

log = logging.getLogger(__name__)

IMAGES_BETWEEN_EXCHANGES = 64  # of each process
IMAGES_A_CHUNK = 256
UNREADABLE_NAMED = 20

Detect = Callable[[list[Path]], Iterator[Outcome]]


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
            yield replace(chunk, row=np.arange(len(chunk)), image_sizes=self.images.sizes)
        if self.settings.view not in (PLAIN, QUICK_PLAIN):
            return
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
        return self._labels.rows(kept, image)


@dataclass(frozen=True)
class Runner:
    """A detector that is loaded once, for any number of views and images."""

    detector: Detector
    classes: FileConvention
    labels: LabelSpace
    batch: int
    processes: ProcessGroup

    @classmethod
    def load(
        cls,
        spec: str,
        classes: FileConvention | None = None,
        overrides: Overrides = NO_OVERRIDES,
        stored: DetectorSettings | None = None,
        device: str | None = None,
        batch: int | None = None,
        processes: ProcessGroup = ALONE,
        owner: str = "the ground truth",
    ) -> Self:
        """Labels will be positions in `classes`, which are `owner`'s, or else in the detector's own.

        `stored` is what a model was fitted with.
        """
        chosen = pick_device(device)
        with processes.one_first():
            detector = load_detector(spec, overrides, chosen, stored)
        if any(other.digest != detector.settings.digest for other in processes.gather(detector.settings)):
            raise InputError(
                f"The processes have different weights for {spec}; give every machine the same file."
            )
        own = detector.settings.class_names
        if classes is None:
            classes = FileConvention(tuple(detector.class_ids), tuple(own.values()))
            joined = {label: position for position, label in enumerate(own)}
        else:
            joined = join_classes(own, classes.class_ids, classes.class_names)
            report_join(own, classes.class_names, joined, owner)
        labels = LabelSpace.of(joined, len(classes.class_ids))
        return cls(detector, classes, labels, batch or (1 if chosen.type == "cpu" else GPU_BATCH), processes)

    def run(
        self,
        stack: ExitStack,
        files: ImageFiles,
        view: View = PLAIN,
        journal: Path | None = None,
        cached: bool = False,
    ) -> DetectorRun:
        """Detect every image. The boxes wait on disk until `stack` closes; only the leader gets any.

        `journal` comes from `resumable`, and serves one view. `cached` boxes outlast the run.
        """
        detector = viewed(self.detector, view)
        stamps = {path: stamp(path) for path in files.paths if path and self.processes.leads}
        images = replace(files.images, sizes=np.full((len(files.paths), 2), np.nan))
        kept = stack.enter_context(open_journal(journal, detector.settings))
        detect = partial(detect_cached if cached else detect_files, detector, batch_size=self.batch)
        _fill(kept, stamps, detect, self.processes, "Detecting" if view == PLAIN else f"Detecting, {view}")
        return DetectorRun(detector.settings, self.classes, files, images, self.labels, kept, stamps)


def _fill(
    kept: Journal, stamps: dict[Path, bytes], detect: Detect, processes: ProcessGroup, title: str
) -> None:
    """Detect the images that the journal lacks."""
    left = [path for path, key in stamps.items() if key not in kept]
    if len(left) < len(stamps):
        log.info(f"Resuming: {len(stamps) - len(left):,} of {len(stamps):,} images are already detected.")
    unreadable = 0
    with progress(title, len(stamps)) as advance:
        advance(len(stamps) - len(left), "")
        for path, outcome in _detect_shares(detect, left, processes):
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


def _detect_shares(detect: Detect, left: list[Path], processes: ProcessGroup) -> Iterator[Outcome]:
    """Each process detects a share of the leader's list. The leader gets the outcomes, a few at a time."""
    left = processes.from_leader(left)
    own = detect(left[processes.rank :: processes.size])
    step = IMAGES_BETWEEN_EXCHANGES if processes.size > 1 else 1
    for _ in range(ceil(len(left) / (processes.size * step))):
        for share in processes.gather(list(islice(own, step))):
            yield from share
