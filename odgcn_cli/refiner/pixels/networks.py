"""The `hkrm` stage's small networks.

R: regions. B: images. D: the backbone's features. C: classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from hkrm import HKRMHead
from odgcn_cli.refiner.pixels.regions import PROFILE

HIDDEN, NARROW = 256, 48
DIRECTIONS = 256  # of the backbone's features, that prototypes keep
SCALARS = 11  # what `class_features` gives, and the row's own log-odds


class Probe(nn.Module):
    """From one region's pixels: its class if it is an object, whether it is one, and how well it fits one."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2 * features))
        self.register_buffer("scale", torch.ones(2 * features))
        self.first = nn.Linear(2 * features, HIDDEN)
        self.classify = nn.Linear(HIDDEN, classes + 2)
        self.match = nn.Embedding(classes, HIDDEN)
        nn.init.zeros_(self.match.weight)

    def standardise(self, regions: Tensor) -> Tensor:
        return (regions[..., : len(self.mean)] - self.mean) * self.scale

    def forward(
        self, inputs: Tensor, label: Tensor, keep: Tensor | float = 1.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits (R, C), and the log-odds of being an object, and of matching one of class `label`."""
        hidden = gelu(self.first(inputs)) * keep
        out = self.classify(hidden)
        return out[:, :-2], out[:, -2], out[:, -1] + (self.match(label) * hidden).sum(1) / 4


class Prototypes(nn.Module):
    """Each class's mean subject. For a class with a few dozen examples, it knows what the probe misses."""

    whitening: Tensor
    means: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.zeros(features, min(features, DIRECTIONS)))
        self.register_buffer("means", torch.zeros(classes, min(features, DIRECTIONS)))

    def fit_whitening(self, inputs: Tensor) -> None:
        subjects, directions = inputs[:, : len(self.whitening)], self.means.shape[1]
        variance, axes = torch.linalg.eigh(subjects.T @ subjects)
        # Only half way to white: the faintest directions are mostly noise.
        scaled = axes * (variance + 0.05 * variance.mean() + 1e-6) ** -0.25
        self.whitening = scaled[:, -directions:].contiguous()

    def fit_means(self, inputs: Tensor, label: Tensor) -> None:
        self.means = normalize(torch.zeros_like(self.means).index_add(0, label, self._unit(inputs)))

    def forward(self, inputs: Tensor) -> Tensor:
        """(R, C) logits"""
        return 20 * self._unit(inputs) @ self.means.T

    def _unit(self, inputs: Tensor) -> Tensor:
        return normalize(inputs[:, : len(self.whitening)] @ self.whitening)


def class_features(
    logits: Tensor, objectness: Tensor, match: Tensor, likeness: Tensor, label: Tensor
) -> Tensor:
    """(R, SCALARS - 1) what a probe's outputs, and the prototypes', say about each row's own class."""
    margins = _class_margins(logits, label)
    present = margins[:, 0] + nn.functional.logsigmoid(objectness)
    return torch.column_stack(
        [margins, objectness, match, present, present.exp(), _class_margins(likeness, label) / 2]
    )


def _class_margins(logits: Tensor, label: Tensor) -> Tensor:
    """(R, 3) the class's log-probability, its margin over the best other, and its logit."""
    own = logits.gather(1, label[:, None])[:, 0]
    runner_up = logits.scatter(1, label[:, None], -30.0).amax(1)
    return torch.stack([own - logits.logsumexp(1), own - runner_up, own], dim=1)


class EdgeFinder(nn.Module):
    """From the profile across an edge: how far out the object's edge lies, and the log of its uncertainty."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * PROFILE + 7, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 2)
        )

    def forward(self, regions: Tensor, log_sides: Tensor, log_odds: Tensor) -> Tensor:
        """(R, 4, 2)"""
        profile = (regions[:, -4 * PROFILE :].float().view(-1, 4, PROFILE) - 0.5) * 4
        row = torch.stack([log_sides.repeat(1, 2), log_sides.flip(1).repeat(1, 2)], dim=2) + 2
        edge = torch.eye(4).expand(len(regions), 4, 4)
        score = (log_odds / 3)[:, None, None].expand(-1, 4, 1)
        return self.layers(torch.cat([profile, profile.roll(2, dims=1), row, edge, score], dim=2))


class Reasoner(nn.Module):
    """HKRM over an image's best regions. It starts at zero, as a correction to what the probe says alone."""

    def __init__(self, features: int, classes: int, graphs: Sequence[Tensor], spatial: bool) -> None:
        super().__init__()
        self.look = nn.Linear(2 * features, NARROW)
        self.believed = nn.Linear(classes, NARROW, bias=False)
        self.named = nn.Embedding(classes, NARROW)
        self.scalars = nn.Linear(SCALARS + 5, NARROW)
        self.head = HKRMHead(NARROW, graphs, spatial, module_features=NARROW // 2, edge_hidden=(32, 16))
        self.mix = nn.Linear(self.head.out_features, 64)
        self.out = nn.Linear(64, 1 + classes)
        nn.init.normal_(self.named.weight, std=0.1)
        for start_at_zero in (self.look.weight, self.out.weight, self.out.bias):
            nn.init.zeros_(start_at_zero)

    def forward(
        self,
        inputs: Tensor,
        logits: Tensor,
        scalars: Tensor,
        label: Tensor,
        geometry: Tensor,
        mask: Tensor,
        true_class: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(B, R, 1 + C) corrections to the match log-odds and the class logits, and the edge loss."""
        chance = geometry[..., 4:]
        features = self.scalars(torch.cat([scalars / 3, geometry], dim=2)) + self.look(inputs) / 8
        features = features + self.believed(4 * logits.softmax(2)) * chance + self.named(label)
        routed, edge_loss = self.head(gelu(features), mask, geometry, true_class)
        return self.out(gelu(self.mix(routed))), edge_loss
