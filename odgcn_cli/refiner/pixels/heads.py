"""Running the `hkrm` stage's networks on rows.

N: rows, sorted by image and falling score. B: images. R: regions. C: classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from odgcn_cli.refiner.learners.logistic import logit, soft_clip
from odgcn_cli.refiner.pixels.networks import EdgeFinder, Probe, Prototypes, Reasoner, class_features
from odgcn_cli.refiner.pixels.source import Pixels
from odgcn_cli.structures import Bools, Detections, Floats, Ints
from odgcn_cli.structures.arrays import run_starts

REGIONS = 32  # of an image, that reason together
IMAGES_AT_ONCE = 64
ALTERNATIVES = 8


class Head(nn.Module):
    """One of the stage's heads. Each is fitted without a share of the training images."""

    def __init__(self, features: int, classes: int, graphs: Sequence[Tensor], spatial: bool) -> None:
        super().__init__()
        self.probe, self.prototypes = Probe(features, classes), Prototypes(features, classes)
        self.edges = EdgeFinder()
        self.reasoner: Reasoner | None = Reasoner(features, classes, graphs, spatial)


@dataclass(frozen=True)
class Rows:
    regions: Tensor  # (N, W)
    label: Tensor  # (N,)
    log_odds: Tensor  # (N,)
    unit_xywh: Tensor  # (N, 4) as shares of the image

    @classmethod
    def of(cls, detections: Detections, pixels: Pixels) -> Self:
        unit_xywh = detections.xywh / np.tile(pixels.sizes[detections.image], 2)
        numbers = (torch.from_numpy(v).float() for v in (soft_clip(logit(detections.score)), unit_xywh))
        return cls(pixels.of_rows(detections), torch.from_numpy(detections.label), *numbers)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def edge_shifts(self, edges: EdgeFinder) -> Tensor:
        return edges(self.regions, self.unit_xywh[:, 2:].clamp(min=1e-3).log(), self.log_odds)


@dataclass(frozen=True)
class ProbeOutput:
    """What the pixels say of each region alone."""

    logits: Tensor  # (N, C)
    scalars: Tensor  # (N, SCALARS) the row's log-odds, then `class_features`
    edges: Tensor  # (N, 4, 2)

    @classmethod
    @torch.no_grad()
    def of(cls, rows: Rows, heads: Sequence[Head]) -> Self:
        inputs = heads[0].probe.standardise(rows.regions)
        outputs = [head.probe(inputs, rows.label) for head in heads]
        logits, objectness, match = (torch.stack(each).mean(0) for each in zip(*outputs, strict=True))
        likeness = torch.stack([head.prototypes(inputs) for head in heads]).mean(0)
        scalars = torch.column_stack(
            [rows.log_odds, class_features(logits, objectness, match, likeness, rows.label)]
        )
        return cls(logits, scalars, torch.stack([rows.edge_shifts(head.edges) for head in heads]).mean(0))

    @property
    def objectness(self) -> Tensor:
        return self.scalars[:, 4]


class PaddedImages:
    """What the reasoners read: the probes' output, and each image's best rows, padded to one length."""

    def __init__(self, image: Ints, rows: Rows, probed: ProbeOutput, blend: Floats) -> None:
        self.rows, self.probed = rows, probed
        weights = probed.scalars.new_tensor(blend)
        self.log_odds = probed.scalars @ weights[:-1] + weights[-1]  # (N,) of a match, before correction
        starts = run_starts(image)
        index = starts[:-1, None] + np.arange(min(REGIONS, np.diff(starts).max()))
        mask = index < starts[1:, None]
        self.index, self.mask = torch.from_numpy(index * mask), torch.from_numpy(mask)  # each (B, R)

    def reason(self, head: Head, images: Tensor, true_class: Tensor | None = None) -> tuple[Tensor, ...]:
        """The rows of these images, their (1 + C) corrections, and the edge loss."""
        width = int(self.mask[images].sum(1).max())
        index, mask = self.index[images, :width], self.mask[images, :width]
        rows, logits, scalars = self.rows[index], self.probed.logits[index], self.probed.scalars[index]
        geometry = torch.cat([rows.unit_xywh, self.log_odds[index].sigmoid()[..., None]], dim=2)
        inputs = head.probe.standardise(rows.regions)
        labels = None if true_class is None else true_class[index]
        assert head.reasoner
        out, loss = head.reasoner(inputs, logits, scalars, rows.label, geometry, mask, labels)
        return index[mask], out[mask], loss

    def corrections(self, heads: Sequence[Head], used: Bools | bool = True) -> Tensor:
        """(N, 1 + C) the sum of the heads' corrections. `used` (heads, B) says which run on each image."""
        total = self.log_odds.new_zeros(len(self.log_odds), 1 + self.probed.logits.shape[1])
        for head, wanted in zip(heads, np.broadcast_to(used, (len(heads), len(self.index))), strict=True):
            if head.reasoner is None:
                continue
            for images in filter(len, torch.from_numpy(np.flatnonzero(wanted)).split(IMAGES_AT_ONCE)):
                rows, out, _ = self.reason(head, images)
                total[rows] += out
        return total


@dataclass(frozen=True)
class HeadOutput:
    log_odds: Floats  # (N,) of a match
    scalars: Floats  # (N, SCALARS)
    correction: Floats  # (N,) the modules' part in `log_odds`
    edges: Floats  # (N, 4, 2)
    alt_label: Ints  # (N, ALTERNATIVES)
    alt_score: Floats


@torch.no_grad()
def run_heads(detections: Detections, pixels: Pixels, heads: Sequence[Head], blend: Floats) -> HeadOutput:
    rows = Rows.of(detections, pixels)
    probed = ProbeOutput.of(rows, heads)
    padded = PaddedImages(detections.image, rows, probed, blend)
    correction = padded.corrections(heads) / len(heads)
    chance = (probed.logits + correction[:, 1:]).softmax(1) * probed.objectness.sigmoid()[:, None]
    alt_score, alt_label = chance.topk(min(ALTERNATIVES, chance.shape[1]))
    log_odds = padded.log_odds.double() + correction[:, 0]
    parts = (log_odds, probed.scalars, correction[:, 0], probed.edges, alt_label, alt_score.double())
    return HeadOutput(*(part.numpy() for part in parts))
