"""A trained refiner, for files and for single frames."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from odgcn_cli.api.drift import FloorCheck, warn_if_unlike
from odgcn_cli.api.frames import Picture, Unpacked, as_picture, unpack
from odgcn_cli.api.labels import LabelSpaces
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import Keep
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import FileConvention, decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.resizing import Coordinates
from odgcn_cli.formats.detections.writer import write_detections
from odgcn_cli.refiner.model_file import Stored, read_model, write_model
from odgcn_cli.runtime.outputs import check_outputs, guarding_inputs
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Classes, Detections, Images

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.backbone import Backbone
    from odgcn_cli.refiner.pixels.source import Pixels

log = logging.getLogger(__name__)

FrameT = TypeVar("FrameT")


def load(path: str | Path, *, device: str | None = None) -> "Refiner":
    """Open a model file. `device` is for the backbone of a model that was trained with images."""
    return Refiner(read_model(Path(path)), Path(path), device)


class Refiner:
    def __init__(self, stored: Stored, path: Path | None = None, device: str | None = None) -> None:
        self.stored, self._path, self._device = stored, path, device
        self._labels = LabelSpaces(stored.convention, stored.detector)
        self._floor = FloorCheck(stored.score_percentiles)

    @property
    def classes(self) -> Classes:
        return self.stored.classes

    @property
    def convention(self) -> FileConvention:
        return self.stored.convention

    @property
    def detector(self) -> DetectorSettings | None:
        """How the detector was run, if the model was trained from one."""
        return self.stored.detector

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(stage.name() for stage in self.stored.model.chain.stages)

    @property
    def needs_images(self) -> bool:
        return self.stored.backbone is not None

    @property
    def predict_arguments(self) -> dict[str, Any]:
        """Keywords that make an Ultralytics model give the kind of candidates that training saw."""
        if self.detector:
            return self.detector.predict_arguments()
        return {"conf": self.stored.score_percentiles[0]}

    def threshold(self, old: float, keep: Keep = "precision") -> float:
        """The threshold on refined scores that has the precision, or the recall, that `old` had."""
        if not 0 <= old <= 1:
            raise InputError(f"The threshold must be a score from 0 to 1, not {old}.")
        return self.stored.thresholds.translate(old, keep)

    def load_backbone(self) -> None:
        """Now rather than on first use, so that a missing library or backbone stops a run at its start."""
        if self.needs_images:
            _ = self._backbone

    def save(self, path: str | Path) -> None:
        write_model(Path(path), self.stored)

    def __call__(
        self,
        frame: FrameT,
        *,
        threshold: float | None = None,
        keep: Keep = "precision",
        calibrated: bool = False,
        image: Picture | None = None,
    ) -> FrameT:
        """Refine a `Frame` of arrays, an Ultralytics `Results`, a torchvision dict, or a list of these.

        The same type comes back. `threshold` is the one that you used before refining. With `calibrated`,
        scores are probabilities, and not on the detector's scale. `image` is needed by a
        model that was trained with images or on normalised boxes; a `Results` has its own.
        """
        if isinstance(frame, list):
            if image is not None and len(frame) != 1:
                raise InputError("`image` is one frame's picture; refine the frames one at a time.")
            one = partial(self, threshold=threshold, keep=keep, calibrated=calibrated, image=image)
            return list(map(one, frame))  # type: ignore[return-value]
        given = unpack(frame, self._labels)
        detections, own = given.detections, self._coordinates(given, image)
        self._floor.see(detections)
        if len(detections):
            detections = (
                replace(detections, xywh=own.from_pixels(detections.xywh, detections.image))
                if own
                else detections
            )
            picture = given.picture if image is None else image
            detections = self.stored.model.refine(
                detections, self._frame_pixels(detections, picture)
            ).detections
            detections = (
                replace(detections, xywh=own.to_pixels(detections.xywh, detections.image))
                if own
                else detections
            )
        return given.repack(self.finish(detections, threshold, keep, calibrated))

    @guarding_inputs()
    def refine_file(
        self,
        detections: str | Path,
        output: str | Path,
        *,
        images: str | Path | None = None,
        threshold: float | None = None,
        keep: Keep = "precision",
        calibrated: bool = False,
    ) -> tuple[int, int]:
        """What `odgcn refine` does. Returns the numbers of rows read and written."""
        check_outputs([Path(output)], [Path(detections), self._path])
        file = read_detections(Path(detections))
        rows = decode(file, self.convention)
        warn_if_unlike(self.stored.score_percentiles, self.stored.score_spread, rows)
        pixels = self.pixels_for(file, rows, images)
        familiar = written = 0

        def chunks() -> Iterator[Detections]:
            nonlocal familiar, written
            with progress("Refining", len(file.image_ids)) as advance:
                for part in self.stored.model.refine_all(rows, pixels):
                    kept = self.finish(part.detections, threshold, keep, calibrated)
                    familiar, written = familiar + part.familiar, written + len(kept)
                    yield kept
                    advance(len(np.unique(part.detections.image)), "")

        write_detections(Path(output), file, self.convention, chunks(), probabilities=calibrated)
        self.say_what_was_done(familiar, len(file.image_ids), threshold, keep)
        return len(file), written

    def say_what_was_done(self, familiar: int, images: int, threshold: float | None, keep: Keep) -> None:
        if not self.stages:
            log.info("No stage helped when this model was trained, so it changes nothing.")
        if familiar:
            log.info(
                f"{familiar:,} of the {images:,} images were in the model's training set. They "
                "got their held-out result, so scoring the output shows no in-sample gain."
            )
        if threshold is not None:
            log.info(f"Kept refined scores of {self.threshold(threshold, keep):.4g} or more: equal {keep}.")

    def pixels_for(
        self, file: DetectionFile, detections: Detections, images: str | Path | None
    ) -> "Pixels | None":
        """The features of some of a file's rows, if the model looks at any."""
        table = Images(file.image_ids, file.file_names, np.full((len(file.image_ids), 2), np.nan))
        return self.pixels_of(table, detections, images)

    def pixels_of(self, table: Images, detections: Detections, images: str | Path | None) -> "Pixels | None":
        if not self.needs_images:
            if images is not None:
                log.info("This model does not look at the images, so they are not used to refine.")
            return None
        if images is None:
            raise InputError(
                "This model was trained with images, and needs them to refine: give --images DIR."
            )
        if not len(detections):
            return None
        from odgcn_cli.refiner.pixels.source import Pixels

        unit_boxes, resize = self.convention.in_unit_square, self.convention.resize
        return Pixels.of_files(self._backbone, Path(images), table, detections, unit_boxes, resize=resize)

    def finish(
        self, detections: Detections, threshold: float | None, keep: Keep, calibrated: bool
    ) -> Detections:
        if threshold is not None:  # rows of classes that the model leaves alone still have their old scores
            passed = self.stored.model.classes.position[detections.label] < 0
            detections = detections[
                detections.score >= np.where(passed, threshold, self.threshold(threshold, keep))
            ]
        if not calibrated:
            return detections
        if self.stored.calibration is None:
            raise InputError("This model holds no calibration; train it again to get probabilities.")
        return self.stored.calibration.apply(detections)

    def _coordinates(self, given: Unpacked, image: Picture | None) -> Coordinates | None:
        """Between the model's coordinates and the frame's. Bare arrays are resized as in training."""
        if self.convention.resize and given.size:
            return self.convention.coordinates(given.size)
        if not self.convention.in_unit_square or given.detections.xywh.max(initial=0) <= 2:
            return None
        if image is None and given.size is None:
            raise InputError("This model was fitted on boxes in 0..1. Pass such boxes, or pass `image=`.")
        return self.convention.coordinates(given.size or as_picture(image).size)

    @cached_property
    def _backbone(self) -> "Backbone":
        from odgcn_cli.refiner.pixels.backbone import Backbone

        assert self.stored.backbone
        return Backbone(self.stored.backbone, self._device)

    def _frame_pixels(self, detections: Detections, picture: Picture | None) -> "Pixels | None":
        if not self.needs_images:
            return None
        from odgcn_cli.refiner.pixels.source import Pixels

        if picture is None:
            raise InputError("This model was trained with images, and needs the frame's: pass `image=`.")
        unit_boxes, resize = self.convention.in_unit_square, self.convention.resize
        return Pixels.of_picture(self._backbone, as_picture(picture), detections, unit_boxes, resize)
