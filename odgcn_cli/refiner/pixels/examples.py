"""What the `hkrm` stage's heads learn from: an image's best rows, its objects, and their targets.

N: rows.
"""

import numpy as np
import torch
from torch import Tensor

from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.pixels.heads import REGIONS, Rows
from odgcn_cli.refiner.pixels.source import Pixels
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import rank_within

HEADS = 3
NO_HEAD = -1  # for objects that no head is fitted without


def head_of(image: Ints, fold_groups: Ints) -> Ints:
    """The head that is fitted without each of these images."""
    return fold_groups[image] % HEADS


class Examples:
    def __init__(
        self, truth: GroundTruth, detections: Detections, priors: Priors, pixels: Pixels, images: Ints
    ) -> None:
        detections = detections[
            np.isin(detections.image, images) & (rank_within(detections.image, detections.score) < REGIONS)
        ]
        self.detections, self.rows = detections, Rows.of(detections, pixels)
        self.objects, self.object_regions = pixels.of_objects(images)
        self.head = head_of(detections.image, truth.images.groups)
        # Those of the images without detections follow `objects` in the three `object_` columns.
        self.object_label = self.objects.label
        self.object_head = head_of(self.objects.image, truth.images.groups)
        if more := pixels.more:
            self.object_regions = torch.cat([self.object_regions, more.object_regions])
            self.object_label = np.append(self.object_label, more.object_label)
            self.object_head = np.append(self.object_head, np.full(len(more.object_label), NO_HEAD))
        self.rate, self.counts = match_rate(truth, detections)
        self.rarity, self.object_rarity = (
            priors.rarity(label, 0.5) for label in (detections.label, self.object_label)
        )
        self.weight = self.counts * priors.rarity(detections.label, 0.35)
        self.weight /= self.weight.mean() + 1e-9
        under, overlap = nearest(self.objects, detections, same_class=False)
        self.under = np.append(self.objects.label, 0)[under]  # (N,) the class of the object under the box
        self.on_object = np.clip((overlap - 0.3) / 0.3, 0, 1)
        self.target, self.overlap = nearest(self.objects, detections)  # of the row's own class

    def tensor(self, values: Floats | Ints) -> Tensor:
        return torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
