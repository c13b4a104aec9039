"""What the labels alone say about classes: which go together, and what shape their boxes have.

C: classes. N: boxes.
"""

from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from odgcn_cli.structures import Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import check_shape

OVERHANG = 0.01  # how far a detector's boxes may pass the image's edge


def shape_of(xywh: Floats, least: Floats | float) -> Floats:
    """(N, 3) log area, log aspect, and height of the centre. No side counts as shorter than `least`."""
    log_sides = np.log(np.maximum(xywh[:, 2:], least))
    shape = np.empty((len(xywh), 3))
    shape[:, 0] = log_sides[:, 0] + log_sides[:, 1]
    shape[:, 1] = log_sides[:, 0] - log_sides[:, 1]
    shape[:, 2] = xywh[:, 1] + xywh[:, 3] / 2
    return shape


class Priors(msgspec.Struct, frozen=True, dict=True):
    graph: Floats  # (C, C) P(column | row), with nothing on the diagonal
    count: Ints  # (C,) objects
    per_image: Floats  # (C,) objects in an image that has any
    shape_mean: Floats  # (C, 3) of `shape_of`
    shape_spread: Floats  # (C, 3)
    image_sides: tuple[Floats, Floats]  # the distinct widths and heights of the images, rising

    def __post_init__(self) -> None:
        classes = len(self.count)
        check_shape("graph", self.graph, (classes, classes))
        check_shape("per_image", self.per_image, (classes,))
        check_shape("shape_mean", self.shape_mean, (classes, 3))
        check_shape("shape_spread", self.shape_spread, (classes, 3))

    @classmethod
    def fit(cls, truth: GroundTruth, graph: Floats) -> Self:
        objects = truth[~truth.crowd]
        classes, label, count = len(truth.classes), objects.label, truth.class_counts()
        shape = shape_of(objects.xywh, 1e-3 * float(objects.xywh[:, 2:].max(initial=1e-6)))

        def shrunk_mean(values: Floats) -> Floats:  # three average objects join every class
            sums = np.stack([np.bincount(label, column, classes) for column in values.T], axis=1)
            return (sums + 3 * values.sum(axis=0) / max(len(values), 1)) / (count[:, None] + 3)

        mean = shrunk_mean(shape)
        spread = np.sqrt(shrunk_mean((shape - mean[label]) ** 2)) + 1e-3
        images = np.bincount(np.unique(truth.key(objects.image, label)) % classes, minlength=classes)
        widths, heights = (np.unique(side[side > 0]) for side in truth.images.sizes.T)
        edges = np.array(graph, np.float32)
        np.fill_diagonal(edges, 0)
        return cls(edges, count, count / (images + 1), mean, spread, (widths, heights))

    @cached_property
    def affinity(self) -> Floats:
        """(C, C) log of how much likelier the column's class is beside the row's than beside any."""
        usual = self.graph.mean(axis=0) + 1e-3
        affinity = np.log((self.graph + 0.1 * usual) / usual)
        np.fill_diagonal(affinity, 0)
        return affinity

    @cached_property
    def likeness(self) -> Floats:
        """(C, C) near 1 for classes that keep the same company."""
        cooccurrence = np.sqrt(self.graph / (self.graph.mean(axis=0) + 1e-4))
        cooccurrence /= np.linalg.norm(cooccurrence, axis=1, keepdims=True) + 1e-9
        return cooccurrence @ cooccurrence.T

    @cached_property
    def traits(self) -> dict[str, Floats]:
        """Features of a class, each (C,). Trees get these in place of an id, which they would overfit."""
        return {
            "class_count": np.log(self.count + 1.0),
            "class_per_image": self.per_image,
            "class_area": self.shape_mean[:, 0],
            "class_aspect": self.shape_mean[:, 1],
            "class_aspect_spread": self.shape_spread[:, 1],
        }

    def likely_size(self, corner: Floats) -> Floats:
        """(I, 2) for images whose boxes end at `corner`: the smallest in training that would hold them.

        Results files give no sizes. This is exact where all images have one size, or boxes are normalised.
        """
        size = np.full_like(corner, np.nan)
        for axis, sides in enumerate(self.image_sides):
            if len(sides):
                place = np.searchsorted(sides, corner[:, axis] / (1 + OVERHANG))
                size[:, axis] = np.where(place < len(sides), sides.take(place, mode="clip"), corner[:, axis])
        return size

    def rarity(self, label: Ints, power: float) -> Floats:
        """Row weights. AP counts classes equally, as power 1 does; less than 1 is steadier to learn from."""
        return (self.count[label] + 10.0) ** -power
