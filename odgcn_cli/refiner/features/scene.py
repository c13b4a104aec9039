"""Features of rows and of their images, from the detections alone. Each group is computed when asked for.

N: rows, sorted by image and then by falling score. I: images that have rows. C: classes.
"""

from functools import cached_property

import numpy as np

from odgcn_cli.refiner.features.neighbours import Neighbours, compare_rows
from odgcn_cli.refiner.features.priors import Priors, shape_of
from odgcn_cli.refiner.learners.logistic import logit
from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.arrays import run_starts
from odgcn_cli.structures.kernels import kernel

COOCCURRENCE = (
    "class_presence",
    "cooccurrence_weight",
    "cooccurrence_affinity",
    "cooccurrence_forward",
    "cooccurrence_backward",
)
PRESENCE, WEIGHT, AFFINITY, FORWARD, BACKWARD = range(len(COOCCURRENCE))


class Scene:
    def __init__(self, detections: Detections, priors: Priors) -> None:
        self.detections, self.priors = detections, priors
        self.starts = run_starts(detections.image)  # (I + 1,)
        self.counts = self.starts[1:] - self.starts[:-1]  # (I,)
        self.slot = np.repeat(np.arange(len(self.counts)), self.counts)  # (N,) which of the I images
        self.rank = np.arange(len(detections)) - self.starts[self.slot]
        self.xyxy = detections.xyxy
        corner = np.maximum.reduceat(self.xyxy[:, 2:], self.starts[:-1])
        size = priors.likely_size(corner)
        if detections.image_sizes is not None:
            given = detections.image_sizes[detections.image[self.starts[:-1]]]
            size = np.where(given > 0, given, size)
        self.image_size = size[self.slot]  # (N, 2) NaN where nothing says
        self.extent = np.maximum(np.fmax(size, corner), 1e-6)[
            self.slot
        ]  # (N, 2) holds the image and its boxes
        self.sides = np.maximum(detections.xywh[:, 2:], 1e-3 * self.extent)  # (N, 2) never zero
        self.shape = shape_of(detections.xywh, self.sides)  # (N, 3)
        self.log_odds = logit(detections.score)

    @cached_property
    def neighbours(self) -> Neighbours:
        return compare_rows(self.detections, self.starts, self.sides, self.shape)

    @cached_property
    def gaps(self) -> Floats:
        """(N, 4) from each edge to the same edge of the image."""
        return np.concatenate([self.xyxy[:, :2], self.extent - self.xyxy[:, 2:]], axis=1)

    @cached_property
    def cooccurrence(self) -> Floats:
        """(I, COMPANY, C) what the image's other classes say, through the class graph, about each class."""
        table = np.zeros((len(self.counts), len(COOCCURRENCE), len(self.priors.count)), np.float32)
        _consult_graph(
            self.starts,
            self.detections.label,
            self.detections.score,
            self.priors.graph,
            self.priors.affinity,
            table,
        )
        return table

    def own_features(self) -> dict[str, Floats]:
        """A row's score and box, and how busy its image is."""
        score, firsts = self.detections.score, self.starts[:-1]
        mass = np.add.reduceat(score, firsts)
        usual_area = np.add.reduceat(score * self.shape[:, 0], firsts) / (mass + 1e-9)
        relative = self.sides / self.extent
        return {
            "score": self.log_odds,
            "rank": self.rank.astype(np.float32),
            "image_rows": self.counts[self.slot].astype(np.float32),
            "image_mass": mass[self.slot],
            "image_best": score[firsts][self.slot],
            "area": self.shape[:, 0],
            "aspect": self.shape[:, 1],
            "area_in_image": relative[:, 0] * relative[:, 1],
            "area_among_rows": self.shape[:, 0] - usual_area[self.slot],
            **{
                name: c if c.ndim == 1 else np.add.reduce(np.abs(c), axis=1) / c.shape[1]  # `mean` is slower
                for name, c in self.detections.extra.items()
            },
        }

    def class_features(self, rows: Ints | slice, label: Ints) -> dict[str, Floats]:
        """How well `label` suits the box of each of `rows`."""
        unusual = (self.shape[rows] - self.priors.shape_mean[label]) / self.priors.shape_spread[label]
        return {
            **dict(zip(("area_for_class", "aspect_for_class", "height_for_class"), unusual.T, strict=True)),
            **{name: values[label] for name, values in self.priors.traits.items()},
        }

    def cooccurrence_features(self, rows: Ints | slice, label: Ints) -> dict[str, Floats]:
        """How well `label` suits the image of each of `rows`."""
        return dict(zip(COOCCURRENCE, self.cooccurrence[self.slot[rows], :, label].T, strict=True))


@kernel
def _consult_graph(
    starts: Ints, label: Ints, score: Floats, graph: Floats, affinity: Floats, table: Floats
) -> None:
    for k in range(len(starts) - 1):
        out, total = table[k], 0.1
        for i in range(starts[k], starts[k + 1]):
            b, weight = label[i], np.float32(score[i] ** 2)
            if out[PRESENCE, b] == 0 and weight > 0:  # the class's best row comes first
                out[PRESENCE, b] = weight
                total += float(weight)
                for c in range(len(graph)):
                    out[AFFINITY, c] += weight * affinity[b, c]
                for c in range(len(graph)):
                    out[FORWARD, c] += weight * graph[b, c]
                    out[BACKWARD, c] += weight * graph[c, b]
        for c in range(len(graph)):
            out[WEIGHT, c] = total - out[PRESENCE, c]
            for row in (AFFINITY, FORWARD, BACKWARD):
                out[row, c] /= out[WEIGHT, c]
