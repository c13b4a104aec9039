"""Learning from labelled images that have no detections, such as those that the detector was trained on.

Jittered and random boxes stand in for detections. This is done once, and every fold's heads start from it.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from odgcn_cli.formats.detections.resizing import Coordinates, Resize
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.examples import Examples
from odgcn_cli.refiner.pixels.fitting import pretrain
from odgcn_cli.refiner.pixels.source import Forecast, Pixels, one_thread_each
from odgcn_cli.structures import Detections, Floats, GroundTruth, Images, Ints
from odgcn_cli.structures.arrays import run_starts
from odgcn_cli.structures.boxes import xywh_to_xyxy, xyxy_to_xywh

JITTERS = ((0.05, 0.7), (0.17, 0.2))  # an edge's usual error, in sides, and the score of such a box
JITTERED_OBJECTS, RANDOM_BOXES, RANDOM_SCORE = 13, 6, 0.1  # an image: as many rows as a head reads
MISNAMED = 0.2  # of the jittered boxes


@dataclass(frozen=True)
class MoreLabels:
    truth: GroundTruth  # in the detections' coordinates, and with their classes
    object_regions: Tensor
    object_label: Ints
    weights: dict[str, Tensor]  # of a head without a reasoner

    @classmethod
    def fit(
        cls,
        backbone: Backbone,
        truth: GroundTruth,
        unit_boxes: bool,
        resize: Resize | None,
        forecast: Forecast,
        seed: int,
    ) -> Self:
        """`truth` is in pixels, with sizes and a folder. `unit_boxes` and `resize` are of the rows."""
        assert truth.images.folder
        rows = simulated_detections(truth, seed)
        pixels = Pixels.of_files(
            backbone, truth.images.folder, truth.images, rows, False, truth, None, forecast
        )
        priors = Priors.fit(truth, np.zeros((len(truth.classes),) * 2))
        data = Examples(truth, rows, priors, pixels, np.unique(rows.image))
        with one_thread_each():
            weights = pretrain(data, seed)
        xywh = Coordinates.of(truth.images.sizes, unit_boxes, resize).from_pixels(truth.xywh, truth.image)
        # The priors guess the size of a detected image from the sizes that they know, so these stay unknown.
        images = Images.unsized(truth.images.ids, truth.images.file_names)
        return cls(replace(truth, images=images, xywh=xywh), data.object_regions, data.object_label, weights)

    def after(self, truth: GroundTruth) -> GroundTruth:
        return joined(truth, self.truth)


def joined(first: GroundTruth, second: GroundTruth) -> GroundTruth:
    """The images and boxes of two ground truths that have the same classes."""
    a, b = first.images, second.images
    images = Images(a.ids + b.ids, a.file_names + b.file_names, np.concatenate([a.sizes, b.sizes]))
    label, xywh, area, crowd = (
        np.concatenate([getattr(first, name), getattr(second, name)])
        for name in ("label", "xywh", "area", "crowd")
    )
    image = np.append(first.image, second.image + len(a))
    return GroundTruth(images, first.classes, image, label, xywh, area, crowd)


def simulated_detections(truth: GroundTruth, seed: int) -> Detections:
    objects, rng = truth[~truth.crowd], np.random.default_rng(seed)
    order, parts = np.argsort(objects.image, kind="stable"), []
    for own in np.split(order, run_starts(objects.image[order])[1:-1]):
        image = objects.image[own[0]]
        source, xywh, score = _boxes_around(objects.xywh[own], truth.images.sizes[image])
        parts.append((np.full(len(score), image), objects.label[own[source]], xywh, score))
    image, label, xywh, score = map(np.concatenate, zip(*parts, strict=True))
    label = np.where(rng.random(len(label)) < MISNAMED, rng.permutation(label), label)
    return Detections.of(image, label, xywh, score)


def _boxes_around(xywh: Floats, size: Floats) -> tuple[Ints, Floats, Floats]:
    """For one image's objects: the object that each new box is made from, the box, and its score."""
    rng = np.random.default_rng(zlib.crc32(xywh.tobytes()))  # so a later run finds the boxes in the cache
    chosen = rng.permutation(len(xywh))[:JITTERED_OBJECTS]
    spread, score = np.repeat(JITTERS, len(chosen), axis=0).T
    near, far = np.tile(chosen, len(JITTERS)), rng.integers(len(xywh), size=RANDOM_BOXES)
    error = (rng.laplace(size=(len(near), 4)) * spread[:, None]).clip(-0.45, 0.45)
    sides = np.minimum(xywh[far, 2:] * rng.lognormal(0, 0.5, (RANDOM_BOXES, 2)), size)
    placed = np.hstack([rng.random((RANDOM_BOXES, 2)) * (size - sides), sides])
    xyxy = np.vstack([xywh_to_xyxy(xywh[near]) + error * np.tile(xywh[near, 2:], 2), xywh_to_xyxy(placed)])
    scores = np.append(score, np.full(RANDOM_BOXES, RANDOM_SCORE))
    return np.append(near, far), xyxy_to_xywh(xyxy.clip(0, np.tile(size, 2))), scores
