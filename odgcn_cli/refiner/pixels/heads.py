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
from odgcn_cli.refiner.pixels.networks import EdgeFinder, Probe, Prototypes, Reasoner, opinions
from odgcn_cli.refiner.pixels.source import Pixels
from odgcn_cli.structures import Detections, Floats, Ints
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
        self.reasoner = Reasoner(features, classes, graphs, spatial)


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

    def through(self, edges: EdgeFinder) -> Tensor:
        return edges(self.regions, self.unit_xywh[:, 2:].clamp(min=1e-3).log(), self.log_odds)


@dataclass(frozen=True)
class ProbeOutput:
    """What the pixels say of each region alone."""

    logits: Tensor  # (N, C)
    scalars: Tensor  # (N, SCALARS) the row's log-odds, then `opinions`
    edges: Tensor  # (N, 4, 2)

    @classmethod
    @torch.no_grad()
    def of(cls, rows: Rows, heads: Sequence[Head]) -> Self:
        inputs = heads[0].probe.standardise(rows.regions)
        outputs = [head.probe(inputs, rows.label) for head in heads]
        logits, objectness, match = (torch.stack(each).mean(0) for each in zip(*outputs, strict=True))
        likeness = torch.stack([head.prototypes(inputs) for head in heads]).mean(0)
        scalars = torch.column_stack(
            [rows.log_odds, opinions(logits, objectness, match, likeness, rows.label)]
        )
        return cls(logits, scalars, torch.stack([rows.through(head.edges) for head in heads]).mean(0))

    @property
    def objectness(self) -> Tensor:
        return self.scalars[:, 4]

    def blended(self, blend: Floats) -> Tensor:
        """(N,) the match log-odds, as a linear function of the scalars."""
        weights = self.scalars.new_tensor(blend)
        return self.scalars @ weights[:-1] + weights[-1]


def pad_by_image(image: Ints) -> tuple[Tensor, Tensor]:
    """(B, R) each image's best rows, and the mask that is False on padding."""
    starts = run_starts(image)
    padded = starts[:-1, None] + np.arange(min(REGIONS, np.diff(starts).max()))
    mask = padded < starts[1:, None]
    return torch.from_numpy(np.where(mask, padded, 0)), torch.from_numpy(mask)


def reason(
    head: Head,
    rows: Rows,
    probed: ProbeOutput,
    blended: Tensor,
    padded: Tensor,
    mask: Tensor,
    true_class: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    width = int(mask.sum(1).max())
    padded, mask = padded[:, :width], mask[:, :width]
    padded_rows = rows[padded]
    geometry = torch.cat([padded_rows.unit_xywh, blended[padded].sigmoid()[..., None]], dim=2)
    inputs = head.probe.standardise(padded_rows.regions)
    labels = None if true_class is None else true_class[padded]
    out, loss = head.reasoner(
        inputs, probed.logits[padded], probed.scalars[padded], padded_rows.label, geometry, mask, labels
    )
    return out[mask], loss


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
    blended = probed.blended(blend)
    correction = probed.logits.new_zeros(len(detections), 1 + probed.logits.shape[1])
    for padded, mask in zip(*(t.split(IMAGES_AT_ONCE) for t in pad_by_image(detections.image)), strict=True):
        for head in heads:
            correction[padded[mask]] += reason(head, rows, probed, blended, padded, mask)[0] / len(heads)
    chance = (probed.logits + correction[:, 1:]).softmax(1) * probed.objectness.sigmoid()[:, None]
    alt_score, alt_label = chance.topk(min(ALTERNATIVES, chance.shape[1]))
    parts = (
        blended.double() + correction[:, 0],
        probed.scalars,
        correction[:, 0],
        probed.edges,
        alt_label,
        alt_score.double(),
    )
    return HeadOutput(*(part.numpy() for part in parts))
