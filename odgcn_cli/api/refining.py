"""A trained refiner, for files and for single frames."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from odgcn_cli.api.drift import FloorCheck, SettingsCheck
from odgcn_cli.api.frames import Picture, as_picture, unpack
from odgcn_cli.api.fusing import check_count
from odgcn_cli.api.labels import LabelSpaces
from odgcn_cli.api.refine_files import Run, fuse_files, refine_file
from odgcn_cli.api.thresholds import Threshold, by_class
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import Keep
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.resizing import Coordinates
from odgcn_cli.refiner.model_file import Source, Stored, read_model, write_model
from odgcn_cli.runtime.outputs import check_outputs, guarding_inputs
from odgcn_cli.structures import Classes, Detections, Images

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.backbone import Backbone
    from odgcn_cli.refiner.pixels.source import Pixels

log = logging.getLogger(__name__)


def load(path: str | Path, *, device: str | None = None) -> Refiner:
    """Open a model file. `device` is for the backbone of a model that was trained with images."""
    return Refiner(read_model(Path(path)), Path(path), device)


class Refiner:
    def __init__(self, stored: Stored, path: Path | None = None, device: str | None = None) -> None:
        self.stored, self._path, self._device = stored, path, device
        self._labels = [LabelSpaces(source.convention, source.detector) for source in stored.sources]
        self._floors = [FloorCheck(source.score_percentiles) for source in stored.sources]
        self.settings_check = SettingsCheck(self.detector)

    @property
    def classes(self) -> Classes:
        return self.stored.classes

    @property
    def convention(self) -> FileConvention:
        return self.stored.convention

    @property
    def detector(self) -> DetectorSettings | None:
        """How the detector was run, if the model was trained from one."""
        return self.stored.sources[0].detector

    @property
    def sources(self) -> tuple[Source, ...]:
        """What the model fuses, in order: each has a `name`, and a `detector` if it was run for training."""
        return self.stored.sources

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
        return {"conf": self.stored.sources[0].score_percentiles[0]}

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

    def attach[Network](self, model: Network) -> Network:
        """Refine all that an Ultralytics or torchvision model gives from now on. Returns that model."""
        from odgcn_cli.api.attach import attach  # this brings torch

        attach(self, model)
        return model

    def __call__[FrameT](
        self,
        frame: FrameT,
        *more: Any,
        threshold: Threshold | None = None,
        keep: Keep = "precision",
        calibrated: bool = False,
        image: Picture | None = None,
    ) -> FrameT:
        """Refine a `Frame` of arrays, an Ultralytics `Results`, a torchvision dict, or a list of these.

        A model of several sources takes a frame from each, in order.
        The same type comes back. `threshold` is the one that you used before refining. With `calibrated`,
        scores are probabilities, and not on the detector's scale. `image` is needed by a
        model that was trained with images or on normalised boxes; a `Results` has its own.
        """
        self._check_count(1 + len(more), "frames")
        if isinstance(frame, list):
            if image is not None and len(frame) != 1:
                raise InputError("`image` is one frame's picture; refine the frames one at a time.")
            one = partial(self, threshold=threshold, keep=keep, calibrated=calibrated, image=image)
            return [one(*each) for each in zip(frame, *more, strict=True)]  # type: ignore[return-value]
        given = [unpack(each, labels) for each, labels in zip((frame, *more), self._labels, strict=True)]
        first = given[0]
        if first.predicted_with:
            self.settings_check.see(first.predicted_with)
        for each, floor in zip(given, self._floors, strict=True):
            if not (each is first and first.predicted_with and self.detector):
                floor.see(each.detections)
        rows = Detections.stack([each.detections for each in given]) if more else first.detections
        picture = next((each for each in (image, *(g.picture for g in given)) if each is not None), None)
        rows = self.refine_frame(rows, next((each.size for each in given if each.size), None), picture)
        rows = self.finish(rows, threshold, keep, calibrated)
        return first.rebuild(rows[rows.label >= 0], self.convention) if more else first.repack(rows)

    def refine_frame(
        self, rows: Detections, size: tuple[int, int] | None, picture: Picture | None
    ) -> Detections:
        """One image's rows, from all the sources, in the frame's own coordinates."""
        if not len(rows):
            return rows
        own = self._coordinates(rows, size, picture)
        rows = replace(rows, xywh=own.from_pixels(rows.xywh, rows.image)) if own else rows
        rows = replace(rows, image_sizes=np.array([size], float)) if size and self.detector else rows
        rows = self.stored.model.refine(rows, self._frame_pixels(rows, picture)).detections
        return replace(rows, xywh=own.to_pixels(rows.xywh, rows.image)) if own else rows

    @guarding_inputs()
    def refine_file(
        self,
        detections: str | Path | Sequence[str | Path],
        output: str | Path,
        *,
        images: str | Path | None = None,
        threshold: Threshold | None = None,
        keep: Keep = "precision",
        calibrated: bool = False,
    ) -> tuple[int, int]:
        """What `odgcn refine` does. Returns the numbers of rows read and written."""
        paths = [
            Path(each) for each in ([detections] if isinstance(detections, str | PathLike) else detections)
        ]
        check_outputs([Path(output)], [*paths, self._path])
        self._check_count(len(paths), "files")
        run, folder = Run(self, threshold, keep, calibrated), None if images is None else Path(images)
        if self.stored.fuses:
            return fuse_files(run, paths, Path(output), folder), run.written
        return refine_file(run, paths[0], Path(output), folder), run.written

    def pixels_of(self, table: Images, detections: Detections, images: str | Path | None) -> Pixels | None:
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
        self, detections: Detections, threshold: Threshold | None, keep: Keep, calibrated: bool
    ) -> Detections:
        if threshold is not None:  # rows of classes that the model leaves alone still have their old scores
            old = by_class(threshold, self.classes.names)
            values, place = np.unique(old, return_inverse=True)
            new = np.array([self.threshold(value, keep) for value in values])[place]
            least = np.where(self.stored.model.classes.position < 0, old, new)
            detections = detections[detections.score >= least[detections.label]]
        if not calibrated:
            return detections
        if self.stored.calibration is None:
            raise InputError("This model holds no calibration; train it again to get probabilities.")
        return self.stored.calibration.apply(detections)

    def _check_count(self, given: int, what: str) -> None:
        if given == len(self.stored.by_detector) < len(self.sources):
            raise InputError(
                "This model was trained with --budget, and runs its detector on other views of each image. "
                "Use `odgcn detect --model`, or refiner.attach(model)."
            )
        check_count(self.stored, given, what)

    def _coordinates(
        self, rows: Detections, size: tuple[int, int] | None, image: Picture | None
    ) -> Coordinates | None:
        """Between the model's coordinates and the frame's. Bare arrays are resized as in training."""
        if self.convention.resize and size:
            return self.convention.coordinates(size)
        if not self.convention.in_unit_square or rows.xywh.max(initial=0) <= 2:
            return None
        if image is None and size is None:
            raise InputError("This model was fitted on boxes in 0..1. Pass such boxes, or pass `image=`.")
        return self.convention.coordinates(size or as_picture(image).size)

    @cached_property
    def _backbone(self) -> Backbone:
        from odgcn_cli.refiner.pixels.backbone import Backbone

        assert self.stored.backbone
        return Backbone(self.stored.backbone, self._device)

    def _frame_pixels(self, detections: Detections, picture: Picture | None) -> Pixels | None:
        if not self.needs_images:
            return None
        from odgcn_cli.refiner.pixels.source import Pixels

        if picture is None:
            raise InputError("This model was trained with images, and needs the frame's: pass `image=`.")
        unit_boxes, resize = self.convention.in_unit_square, self.convention.resize
        return Pixels.of_picture(self._backbone, as_picture(picture), detections, unit_boxes, resize)
