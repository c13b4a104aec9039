"""The `odgcn` stage: OD-GCN as published (Liu, Jiang and Wei), a gate on each class from the class graph.

N: rows. I: images. C: classes; node C is the background, which has no edges. K: entries in a row's vector.
The equations use only operators that numpy and torch share: torch fits them, and numpy runs them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from odgcn_cli.evaluation.matching import nearest, unjudged
from odgcn_cli.refiner.explain.reasons import list_classes
from odgcn_cli.refiner.learners.logistic import logit
from odgcn_cli.refiner.stage import Context, Reason, Stage, TrainSet
from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.arrays import run_starts

Array = Any  # numpy's or torch's
Pooling = Literal["max", "mean", "sum"]

CHANNELS = 4
BETA = 1.0
RATE, DECAY, DECAY_STEPS = 0.01, 0.95, 100
STEPS, IMAGES_A_STEP = 400, 16  # the paper gives neither


def gate(pooled: Array, adjacency: Array, alpha: Array, first: Array, second: Array, b: Array) -> Array:
    """(I, C + 1) the adjustment X_GCN, from each class's pooled confidence (I, C + 1)."""

    def spread(features: Array) -> Array:  # (alpha D^-1 A + I) H
        return alpha * (features @ adjacency.T) + features

    hidden = (spread(pooled)[..., None] * first).clip(min=0)  # equation 2
    return spread(hidden @ second).clip(min=0) + b  # equation 4


def normalise(confidence: Array, gates: Array) -> Array:
    """Equation 6, on (N, K) vectors."""
    adjusted = confidence * gates.clip(min=1e-6)
    return adjusted / adjusted.sum(1)[:, None]


def loss(true_probability: Array, gates: Array) -> Array:
    """Equation 5, as a mean over boxes plus a mean over images."""
    return -true_probability.clip(min=1e-9).log().mean() + BETA * ((gates - 1) ** 2).sum(1).mean()


def adjacency_of(graph: Floats) -> Floats:
    """Equation 1's D^-1 A, with a node for the background. A keeps P(a | a) = 1, and D counts neighbours."""
    edges = np.pad(graph + np.eye(len(graph), dtype=graph.dtype), (0, 1))
    return edges / (edges > 0).sum(axis=1, keepdims=True, dtype=edges.dtype).clip(min=1)


@dataclass(frozen=True)
class Matrix:
    """The paper's B x C confidence matrix, sparsely: the row's own class, its others, then background."""

    node: Ints  # (N, K)
    confidence: Floats  # (N, K)
    starts: Ints  # (I + 1,)
    slot: Ints  # (N,)
    pooled: Floats  # (I, C + 1)

    @classmethod
    def of(cls, detections: Detections, classes: int, pooling: Pooling) -> Self:
        other = (detections.alt_label >= 0) & (detections.alt_label != detections.label[:, None])
        node = np.column_stack(
            [detections.label, np.where(other, detections.alt_label, classes), [classes] * len(detections)]
        )
        objects = np.column_stack([detections.score, detections.alt_score * other])
        # Without a background entry, equation 6 would turn every single score into 1.
        confidence = np.column_stack([objects, np.maximum(1 - objects.sum(axis=1), 1e-9)])
        starts = run_starts(detections.image)
        counts = np.diff(starts)
        slot = np.repeat(np.arange(len(counts)), counts)
        pooled = np.zeros(len(counts) * (classes + 1))
        place = slot[:, None] * (classes + 1) + node
        (np.maximum if pooling == "max" else np.add).at(pooled, place.ravel(), confidence.ravel())
        pooled = pooled.reshape(len(counts), -1) / (counts[:, None] if pooling == "mean" else 1)
        return cls(node, confidence, starts, slot, pooled.astype(np.float32))

    def true_entry(self, train_set: TrainSet) -> Ints:
        """(N,) where the class of the object under each box stands, or else the background."""
        objects = train_set.truth[~train_set.truth.crowd]
        target, overlap = nearest(objects, train_set.detections, same_class=False)
        true_class = np.where(overlap >= 0.5, np.append(objects.label, -1)[target], -1)
        named = self.node == true_class[:, None]
        return np.where(named.any(axis=1), named.argmax(axis=1), self.node.shape[1] - 1)


class ODGCN(Stage, frozen=True):
    purpose = "gates each class by the classes around it"

    pooling: Pooling
    keeps_classes: bool
    adjacency: Floats  # (C + 1, C + 1) D^-1 A
    alpha: float
    first: Floats  # (4,) the 1 x 4 weights
    second: Floats  # (4,) the 4 x 1 weights
    b: float

    @classmethod
    def fit(
        cls,
        train_set: TrainSet,
        *,
        pooling: Pooling = "max",
        keep_classes: bool = False,
        adjacency_of: Callable[[Floats], Floats] = adjacency_of,
    ) -> Self | None:
        import torch

        priors = train_set.context.priors
        matrix = Matrix.of(train_set.detections, len(priors.count), pooling)
        entry, judged = matrix.true_entry(train_set), ~unjudged(train_set.truth, train_set.detections)
        adjacency = torch.from_numpy(adjacency_of(priors.graph))
        alpha, first, second, b = (torch.ones(n, requires_grad=True) for n in (1, CHANNELS, CHANNELS, 1))
        optimiser = torch.optim.Adam([alpha, first, second, b], RATE, fused=True)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, DECAY_STEPS, DECAY)
        rng = np.random.default_rng(train_set.seed)
        for images in rng.integers(len(matrix.pooled), size=(STEPS, IMAGES_A_STEP)):
            counts = matrix.starts[images + 1] - matrix.starts[images]
            slot = np.repeat(np.arange(IMAGES_A_STEP), counts)
            rows = np.arange(len(slot)) + (matrix.starts[images] - counts.cumsum() + counts)[slot]
            slot, rows = slot[judged[rows]], rows[judged[rows]]
            if len(rows):
                gates = gate(torch.from_numpy(matrix.pooled[images]), adjacency, alpha, first, second, b)
                place = torch.from_numpy(slot[:, None] * gates.shape[1] + matrix.node[rows])
                probability = normalise(torch.from_numpy(matrix.confidence[rows]), gates.take(place))
                optimiser.zero_grad()
                loss(probability.gather(1, torch.from_numpy(entry[rows, None])), gates).backward()
                optimiser.step()
                schedule.step()
        weights = (first.detach().numpy(), second.detach().numpy())
        return cls(pooling, keep_classes, adjacency.numpy(), alpha.item(), *weights, b.item())

    def apply(self, detections: Detections, context: Context) -> Detections:
        matrix = Matrix.of(detections, len(context.priors.count), self.pooling)
        gates = self._gates(matrix.pooled)
        probability = normalise(matrix.confidence, gates[matrix.slot[:, None], matrix.node])
        # A multi-label detector gives the runners-up rows of their own, and those keep their classes.
        free = (matrix.confidence[:, :-1].argmax(axis=1) == 0) & (not self.keeps_classes)
        winner = (np.arange(len(detections)), np.where(free, probability[:, :-1].argmax(axis=1), 0))
        return replace(detections, label=matrix.node[winner], score=probability[winner])

    def explain(
        self, detections: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        after = self.apply(detections, context)
        pooled = Matrix.of(detections, len(names), self.pooling).pooled
        present = np.flatnonzero(pooled[0, :-1])
        without = np.repeat(pooled, len(present), axis=0)
        without[np.arange(len(present)), present] = 0
        pull = self._gates(pooled) - self._gates(without)  # (present, C + 1)
        explained = {}
        for row, label, change in zip(
            after.row, after.label, logit(after.score) - logit(detections.score), strict=True
        ):
            strongest = np.argsort(-np.abs(pull[:, label]))[:2]
            strongest = present[strongest[pull[strongest, label] != 0]]
            text = f"{list_classes(strongest, names)} present" if len(strongest) else "the graph's gate"
            explained[int(row), int(label)] = [Reason(text, float(change))]
        return explained

    def _gates(self, pooled: Floats) -> Floats:
        return gate(pooled, self.adjacency, self.alpha, self.first, self.second, self.b)
