"""Fitting the `hkrm` stage's heads.

With a few thousand images, a head trained end to end learns them by heart. So probes learn single regions
first, and HKRM then learns to correct what the probes say of images that they have not seen.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from odgcn_cli.refiner.learners.logistic import fit_linear
from odgcn_cli.refiner.pixels.examples import HEADS, Examples, head_of
from odgcn_cli.refiner.pixels.heads import Head, PaddedImages, ProbeOutput
from odgcn_cli.refiner.pixels.networks import HIDDEN
from odgcn_cli.refiner.pixels.regions import PROFILE
from odgcn_cli.refiner.pixels.source import Pixels
from odgcn_cli.refiner.stage import TrainSet
from odgcn_cli.refiner.stages.boxes import TYPICAL_ERROR, edge_errors, shifted
from odgcn_cli.refiner.targets import thresholds_passed
from odgcn_cli.structures import Bools, Floats
from odgcn_cli.structures.boxes import iou

MOST_IMAGES = 6_000  # bounds the descriptors that are in memory at once
PROBE = {"steps": 1200, "rate": 3e-3, "decay": 0.3}
EDGES = {"steps": 400, "rate": 4e-3, "decay": 0.3}
PRETRAINING_EFFORT = 3.0  # it is done once, where the heads are fitted twelve times
REASONER = {"steps": 200, "rate": 3e-3, "decay": 0.5}
CLASS_LOSS, EDGE_LOSS = 0.2, 1.0  # the reasoner's, beside its loss on matches
FULL_SCHEDULE_IMAGES = 2_000  # fewer images get fewer steps
INPUT_DROPOUT, HIDDEN_DROPOUT = 0.25, 0.2
SUBJECT_SCALE, SURROUNDINGS_SCALE = 1.3, 0.65
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
CAUTION = 1.0  # standard errors that are taken off what the modules gain
_SEEDING = threading.Lock()


@dataclass(frozen=True)
class Fitted:
    heads: list[Head]
    blend: Floats
    trust_in_edges: float


def build(features: int, classes: int, graphs: Sequence[Floats], spatial: bool, seed: int) -> list[Head]:
    # Layers draw their first weights from the one global generator, and folds are fitted side by side.
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return [Head(features, classes, list(map(torch.tensor, graphs)), spatial) for _ in range(HEADS)]


def fit(train_set: TrainSet, pixels: Pixels, graphs: Sequence[Floats], spatial: bool) -> Fitted | None:
    rng = np.random.default_rng(train_set.seed)
    images = rng.permutation(np.unique(train_set.detections.image))[:MOST_IMAGES]
    if len(np.unique(head_of(images, train_set.truth.images.groups))) < HEADS:
        return None
    data = Examples(train_set.truth, train_set.detections, train_set.context.priors, pixels, images)
    if np.count_nonzero(data.rate) < 30:
        return None
    heads = build(_features(data), len(train_set.truth.classes), graphs, spatial, train_set.seed)
    if pixels.more:
        for head in heads:
            head.load_state_dict(pixels.more.weights, strict=False)  # all but the reasoner
    else:
        _fit_scaling(heads, data)
    effort = _effort(len(images))
    held_out = [data.tensor(np.flatnonzero(data.head == k)) for k in range(HEADS)]
    _fit_prototypes(heads, data)
    for k, head in enumerate(heads):
        _fit_probe(head, data, k, effort, rng)
        _fit_edges(head, data, k, effort, rng)
    parts = [ProbeOutput.of(data.rows[rows], [head]) for rows, head in zip(held_out, heads, strict=True)]
    order = torch.cat(held_out).argsort()
    columns = zip(*((part.logits, part.scalars, part.edges) for part in parts), strict=True)
    probed = ProbeOutput(*(torch.cat(column)[order] for column in columns))
    blend = fit_linear(probed.scalars.T.numpy(), data.rate, data.weight)
    padded = PaddedImages(data.detections.image, data.rows, probed, blend)
    unseen = data.head[padded.index[:, 0].numpy()] == np.arange(HEADS)[:, None]  # (heads, images)
    for head, images_left_out in zip(heads, unseen, strict=True):
        _fit_reasoner(head, data, padded, ~images_left_out, effort, rng)
    _shrink_corrections(heads, data, padded, unseen)
    return Fitted(heads, blend, _trust_in_edges(data, probed))


def pretrain(data: Examples, seed: int) -> dict[str, Tensor]:
    """The weights that every head starts from, fitted on images that no fold holds out."""
    head = build(_features(data), len(data.objects.classes), (), False, seed)[0]
    head.reasoner, rng = None, np.random.default_rng(seed)
    _fit_scaling([head], data)
    effort = PRETRAINING_EFFORT * _effort(len(data.objects.images))
    _fit_probe(head, data, HEADS, effort, rng)  # there is no such head, so no image is left out
    _fit_edges(head, data, HEADS, effort, rng)
    return head.state_dict()


def _features(data: Examples) -> int:
    return (data.rows.regions.shape[1] - 4 * PROFILE) // 2


def _effort(images: int) -> float:
    return min(1.5, max(images / FULL_SCHEDULE_IMAGES, 0.02) ** 0.6)


def _fit_scaling(heads: Sequence[Head], data: Examples) -> None:
    features = _features(data)
    sample = data.rows.regions[:: len(data.detections) // 5000 + 1, : 2 * features].float()
    scale = sample.new_tensor([SUBJECT_SCALE, SURROUNDINGS_SCALE]).repeat_interleave(features)
    for head in heads:
        head.probe.mean, head.probe.scale = sample.mean(0), scale / (sample.var(0).mean().sqrt() + 1e-6)


def _fit_prototypes(heads: Sequence[Head], data: Examples) -> None:
    inputs, first = heads[0].probe.standardise(data.object_regions), heads[0].prototypes
    first.fit_whitening(inputs)  # it reads no classes, so the heads share it
    for k, head in enumerate(heads):
        known = data.tensor(np.flatnonzero(data.object_head != k))
        head.prototypes.whitening = first.whitening
        head.prototypes.fit_means(inputs[known], data.tensor(data.object_label)[known])


def _optimise(
    network: nn.Module,
    schedule: dict[str, float],
    effort: float,
    probability: Floats,
    batch: int,
    rng: np.random.Generator,
    loss: Callable[[Tensor], Tensor],
) -> None:
    """Minimise `loss` on batches of indices that are drawn by `probability`."""
    if not probability.any():
        return
    steps = max(20, round(schedule["steps"] * effort))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=schedule["decay"], fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, schedule["rate"], steps, pct_start=0.11)
    batches = torch.from_numpy(
        rng.choice(len(probability), (steps, batch), p=probability / probability.sum())
    )
    for indices in batches:
        optimiser.zero_grad()
        loss(indices).backward()
        optimiser.step()
        rates.step()


def _fit_probe(head: Head, data: Examples, k: int, effort: float, rng: np.random.Generator) -> None:
    probe, objects, tensor = head.probe, len(data.object_label), data.tensor
    parts = (*data.object_regions.split(4096), *data.rows.regions.split(4096))
    inputs = torch.cat([probe.standardise(part).to(torch.bfloat16) for part in parts])
    label, named = (
        tensor(np.append(data.object_label, rest)) for rest in (data.under, data.detections.label)
    )
    own_fit = thresholds_passed(data.overlap, data.objects.metric)
    on_object, fit = (tensor(np.append(np.ones(objects), rest)) for rest in (data.on_object, own_fit))
    judged = tensor(np.append(np.zeros(objects), data.counts))
    of_objects = data.object_rarity * (data.object_head != k)
    of_rows = data.rarity * np.sqrt(data.detections.score) * (data.head != k)
    of_rows *= min(1, len(of_rows) / objects) * of_objects.sum() / (of_rows.sum() + 1e-9)
    # Drawing a new dropout mask for every step would take longer than the step.
    masks = [
        tensor((rng.random((2048, width), np.float32) >= share) / (1 - share))
        for width, share in ((inputs.shape[1], INPUT_DROPOUT), (HIDDEN, HIDDEN_DROPOUT))
    ]

    def loss(i: Tensor) -> Tensor:
        first, second = (
            mask[start : start + len(i)]
            for mask, start in zip(masks, rng.integers(2048 - len(i), size=2), strict=True)
        )
        logits, objectness, match = probe(inputs[i] * first, named[i], second)
        by_class = cross_entropy(logits, label[i], reduction="none", label_smoothing=0.02) * on_object[i]
        targets = torch.stack([on_object[i], fit[i]])
        return by_class.mean() + 2 * binary_cross_entropy_with_logits(
            torch.stack([objectness, match]), targets, judged[i]
        )

    _optimise(probe, PROBE, effort, np.append(of_objects, of_rows), 256, rng, loss)


def _fit_edges(head: Head, data: Examples, k: int, effort: float, rng: np.random.Generator) -> None:
    error = data.tensor(edge_errors(data.detections.xywh, data.objects.xywh[data.target]) / TYPICAL_ERROR)
    probability = (data.overlap > 0.4) * (data.head != k) * np.sqrt(data.detections.score * data.rarity)

    def loss(i: Tensor) -> Tensor:  # Student's t, whose heavy tails excuse the wild misses
        shift, log_doubt = data.rows[i].edge_shifts(head.edges).unbind(2)
        return (log_doubt + 2 * torch.log1p(((shift - error[i]) / log_doubt.exp()) ** 2 / 3)).mean()

    _optimise(head.edges, EDGES, effort, probability, 128, rng, loss)


def _fit_reasoner(
    head: Head, data: Examples, padded: PaddedImages, images: Bools, effort: float, rng: np.random.Generator
) -> None:
    rate, weight, under, on_object = map(data.tensor, (data.rate, data.weight, data.under, data.on_object))
    true_class = under.where(on_object > 0.5, -1)

    def loss(i: Tensor) -> Tensor:
        rows, out, edge_loss = padded.reason(head, i, true_class)
        matching = binary_cross_entropy_with_logits(
            padded.log_odds[rows] + out[:, 0], rate[rows], weight[rows]
        )
        by_class = cross_entropy(padded.probed.logits[rows] + out[:, 1:], under[rows], reduction="none")
        return (
            matching + CLASS_LOSS * (by_class * on_object[rows] * weight[rows]).mean() + EDGE_LOSS * edge_loss
        )

    assert head.reasoner
    _optimise(head.reasoner, REASONER, effort, images.astype(float), 16, rng, loss)


@torch.no_grad()
def _shrink_corrections(heads: Sequence[Head], data: Examples, padded: PaddedImages, unseen: Bools) -> None:
    """To what they are worth on images that their reasoners did not see. If nothing, the reasoners go."""
    logits, out = padded.probed.logits, padded.corrections(heads, unseen)
    rate, weight, under = map(data.tensor, (data.rate, data.weight, data.under))
    # The class logits serve to find other classes, so they are judged where the detector named a wrong one.
    misnamed = data.tensor(data.on_object * (data.under != data.detections.label))

    def match_loss(share: float) -> Tensor:
        return binary_cross_entropy_with_logits(padded.log_odds + share * out[:, 0], rate, reduction="none")

    def class_loss(share: float) -> Tensor:
        return cross_entropy(logits + share * out[:, 1:], under, reduction="none") * misnamed

    def if_it_gains(loss: Callable[[float], Tensor], share: float) -> float:
        gain = np.bincount(data.detections.image, ((loss(0) - loss(share)) * weight).numpy())
        return share if gain.sum() > CAUTION * np.linalg.norm(gain) else 0.0

    slopes = fit_linear(torch.stack([padded.log_odds, out[:, 0]]).numpy(), data.rate, data.weight)
    match_share = if_it_gains(match_loss, float(np.clip(slopes[1] / slopes[0], 0, 1)))
    class_share = if_it_gains(class_loss, min(SHARES, key=lambda share: float(class_loss(share) @ weight)))
    for head in heads:
        assert head.reasoner
        for weights in (head.reasoner.out.weight, head.reasoner.out.bias):
            weights[0] *= match_share
            weights[1:] *= class_share
        if not (match_share or class_share):
            head.reasoner = None


def _trust_in_edges(data: Examples, probed: ProbeOutput) -> float:
    """The share of the proposed shifts that gives the best boxes on held-out images."""
    rows = np.flatnonzero(data.rate > 0)
    shift = probed.edges[..., 0].numpy()[rows] * TYPICAL_ERROR
    xywh, true_xywh = data.detections.xywh[rows], data.objects.xywh[data.target[rows]]

    def quality(trust: float) -> float:
        overlap = iou(shifted(xywh, trust * shift), true_xywh)
        return float(np.clip(overlap, 0.45, 0.975) @ data.rarity[rows])

    return max(SHARES, key=quality)
