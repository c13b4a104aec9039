"""What the `hkrm` stage's heads learn from: an image's best rows, its objects, and their targets.

N: rows.
"""

import numpy as np
import torch
from torch import Tensor

from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.refiner.pixels.heads import REGIONS, Rows
from odgcn_cli.refiner.pixels.source import Pixels
from odgcn_cli.refiner.stage import TrainSet
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Floats, Ints
from odgcn_cli.structures.arrays import rank_within

HEADS = 3


def head_of(image: Ints, fold_groups: Ints) -> Ints:
    """The head that is fitted without each of these images."""
    return fold_groups[image] % HEADS


class Examples:
    def __init__(self, train_set: TrainSet, pixels: Pixels, images: Ints) -> None:
        detections, priors = train_set.detections, train_set.context.priors
        detections = detections[
            np.isin(detections.image, images) & (rank_within(detections.image, detections.score) < REGIONS)
        ]
        self.detections, self.rows = detections, Rows.of(detections, pixels)
        self.objects, self.object_regions = pixels.of_objects(images)
        self.head = head_of(detections.image, train_set.truth.images.groups)
        self.object_head = head_of(self.objects.image, train_set.truth.images.groups)
        self.rate, self.counts = match_rate(train_set.truth, detections)
        self.rarity, self.object_rarity = (
            priors.rarity(rows.label, 0.5) for rows in (detections, self.objects)
        )
        self.weight = self.counts * priors.rarity(detections.label, 0.35)
        self.weight /= self.weight.mean() + 1e-9
        under, overlap = nearest(self.objects, detections, same_class=False)
        self.under = np.append(self.objects.label, 0)[under]  # (N,) the class of the object under the box
        self.on_object = np.clip((overlap - 0.3) / 0.3, 0, 1)
        self.target, self.overlap = nearest(self.objects, detections)  # of the row's own class

    def tensor(self, values: Floats | Ints) -> Tensor:
        return torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
