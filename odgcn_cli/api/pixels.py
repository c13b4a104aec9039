"""What `train` sets up for the `hkrm` stage: the backbone, its size, the pixels, and more labels."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from odgcn_cli.api.backbone_budget import affordable, backbone_cost, sides_up_to
from odgcn_cli.api.budget import room
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.api.more_labels import read_more_labels, with_classes
from odgcn_cli.api.sources import Input
from odgcn_cli.detectors.image_files import image_folder
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.more_labels import MoreLabels
from odgcn_cli.refiner.pixels.sizing import choose_side
from odgcn_cli.refiner.pixels.source import Forecast, Pixels, one_thread_each
from odgcn_cli.refiner.pixels.spec import DEFAULT_SIDE, BackboneSpec
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.structures import GroundTruth

log = logging.getLogger(__name__)

USUAL_SIZE = (640, 480)


class PixelTraining:
    """Made before anything is detected, so that a missing library, backbone or file is found first."""

    def __init__(
        self,
        truth: GroundTruth,
        gt: Path,
        images: Path | None,
        more_labels: str | Path | None,
        groups: str | None,
        backbone: str,
        side: int | None,
        device: str | None,
    ) -> None:
        self.truth, self.folder, self.side = truth, image_folder(images, truth.images), side
        self.backbone = Backbone(BackboneSpec(backbone), device)
        self.more = read_more_labels(more_labels, gt, truth, self.folder, groups)

    @property
    def spec(self) -> BackboneSpec:
        return self.backbone.spec

    def fit_budget(self, labelled: Labelled, budget: float, asked: bool) -> float:
        """Choose a size that the budget affords, and give its cost: 0 if the views should have it all."""
        detector, sizes = labelled.runner.detector, self.truth.images.sizes
        known = sizes[(sizes > 0).all(axis=1)]
        usual = known[np.argsort(known.prod(axis=1))[len(known) // 2]] if len(known) else USUAL_SIZE
        cost = cache(backbone_cost(detector, self.backbone, Image.new("RGB", (int(usual[0]), int(usual[1])))))
        sides = [self.side] if self.side else sides_up_to(choose_side(self.truth, [detector.settings]))
        self.side = affordable(cost, sides, room(detector, budget), asked)
        if not self.side:
            log.info(
                f"--budget {budget:g} goes to views, and the hkrm stage is not tried: at {sides[0]} pixels, "
                f"its backbone takes about {cost(sides[0]):.1f} times the detector's time."
            )
        return cost(self.side) if self.side else 0.0

    @contextmanager
    def attached(self, validator: CrossValidator, inputs: Sequence[Input]) -> Iterator[CrossValidator]:
        """The validator with its rows' pixels, and torch set up for fitting folds side by side."""
        self._set_side(inputs)
        rows, convention = validator.detections, inputs[0].aligned.convention
        unit_boxes, resize = convention.in_unit_square, convention.resize
        more = self.more and with_classes(self.more, validator.truth.classes)
        more_images = len(np.unique(more.image[~more.crowd])) if more else 0
        forecast = Forecast(len(np.unique(rows.image)) + more_images)
        pixels = Pixels.of_files(
            self.backbone, self.folder, self.truth.images, rows, unit_boxes, validator.truth, resize, forecast
        )
        if more and more_images:
            taught = MoreLabels.fit(self.backbone, more, unit_boxes, resize, forecast, validator.seed)
            pixels = replace(pixels, more=taught)
        with one_thread_each():
            yield replace(validator, pixels=pixels)

    def _set_side(self, inputs: Sequence[Input]) -> None:
        side = self.side or choose_side(self.truth, [each.detector for each in inputs])
        self.backbone = self.backbone.at(side)
        if not self.side and side != DEFAULT_SIDE:
            log.info(f"The backbone sees the images at {side} pixels; --backbone-size overrides this.")
