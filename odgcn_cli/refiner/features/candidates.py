"""Other classes that a box might be, and what speaks for each.

N: rows. M: candidates. C: classes.
"""

from dataclasses import dataclass

import numpy as np

from odgcn_cli.refiner.features.neighbours import NEIGHBOURS
from odgcn_cli.refiner.features.scene import AFFINITY, PRESENCE, Scene
from odgcn_cli.refiner.learners.forest import Features
from odgcn_cli.structures import Bools, Floats, Ints
from odgcn_cli.structures.kernels import kernel, shared_area

SOURCE_ROWS = 30  # an image
PER_ROW = 8
SAME_OBJECT = 0.7  # the IoU past which a candidate would only repeat a row of its class

NAMES = (
    *("peer_iou", "peer_weighted_iou", "peer_mine", "peer_theirs", "peer_sum", "peer_area", "peer_aspect"),
    *("confusion_votes", "rival_score", "stronger_iou", "stronger_confusion", "source_peer"),
    *("alternative_first", "alternative_last"),
)
(
    PEER_IOU, PEER_WEIGHTED, PEER_MINE, PEER_THEIRS, PEER_SUM, PEER_AREA, PEER_ASPECT, VOTES, RIVAL_SCORE,
    STRONGER_IOU, STRONGER_CONFUSION, SOURCE_PEER, ALTERNATIVE_FIRST, ALTERNATIVE_LAST,
) = range(len(NAMES))  # fmt: skip


@dataclass(frozen=True)
class Candidates:
    row: Ints  # (M,) whose box it is
    label: Ints  # (M,)
    features: Features


def propose(scene: Scene, confusion: Floats, offered: Bools) -> Candidates:
    """For each strong row, the few classes that confusion, shape and company make likeliest."""
    detections, priors = scene.detections, scene.priors
    sources = np.flatnonzero(scene.rank < SOURCE_ROWS)
    label = np.full((len(sources), PER_ROW), -1)
    prior_logit = np.full((len(sources), PER_ROW), -np.inf)
    # An object of a rare class is worth more AP, so rare classes get more of the places.
    rarity = -0.5 * np.log(priors.count + 5.0)
    worth = np.where(offered, rarity, -np.inf) - 0.5 * np.log(priors.shape_spread).sum(axis=1)
    shapes = (np.ascontiguousarray(priors.shape_mean.T), np.ascontiguousarray(1 / priors.shape_spread.T))
    rows = (scene.slot, detections.label, scene.shape, detections.alt_label, detections.alt_score)
    scratch = np.empty((2, len(worth)))
    _shortlist(
        sources, *rows, np.log(confusion), scene.cooccurrence, *shapes, worth, scratch, label, prior_logit
    )

    lead = prior_logit - prior_logit[:, :1].clip(min=-1e9)
    source, place = np.nonzero(label >= 0)
    row, label = sources[source], label[source, place]
    table = np.zeros((len(row), len(NAMES)), np.float32)
    boxes = (scene.xyxy, scene.sides, scene.shape)
    _compare(
        row, label, scene.slot, scene.starts, *boxes, detections.label, detections.score, confusion, table
    )
    for k in range(detections.alt_label.shape[1]):
        named = np.flatnonzero(detections.alt_label[row, k] == label)
        table[named, ALTERNATIVE_LAST] = detections.alt_score[row[named], k]
        first = named[table[named, ALTERNATIVE_FIRST] == 0]
        table[first, ALTERNATIVE_FIRST] = table[first, ALTERNATIVE_LAST]

    new = np.flatnonzero(table[:, PEER_IOU] <= SAME_OBJECT)
    row, label, source, place = row[new], label[new], source[new], place[new]
    was, cooccurrence = detections.label[row], scene.cooccurrence_features(row, label)
    source_affinity = scene.cooccurrence[scene.slot[row], AFFINITY, was]
    features = {
        **dict(zip(NAMES, table[new].T, strict=True)),
        **{name: column[row] for name, column in scene.own_features().items()},
        **scene.class_features(row, label),
        **cooccurrence,
        "prior_logit": prior_logit[source, place] - rarity[label] + np.log(1.02 - detections.score[row]),
        "prior_logit_lead": lead[source, place],
        "confusion": confusion[was, label],
        "confusion_reversed": confusion[label, was],
        "confusion_likeness": priors.likeness[was, label],
        "cooccurrence_with_source": priors.graph[was, label],
        "cooccurrence_of_source": priors.graph[label, was],
        "cooccurrence_source_affinity": source_affinity,
        "cooccurrence_margin": cooccurrence["cooccurrence_affinity"] - source_affinity,
        "source_count": priors.traits["class_count"][was],
    }
    return Candidates(row, label, features)


@kernel
def _shortlist(
    sources: Ints,
    slot: Ints,
    label: Ints,
    shape: Floats,
    alt_label: Ints,
    alt_score: Floats,
    log_confusion: Floats,
    cooccurrence: Floats,
    shape_mean: Floats,
    shape_precision: Floats,
    worth: Floats,
    scratch: Floats,
    best: Ints,
    prior_logit: Floats,
) -> None:
    in_image, value, image = scratch[0], scratch[1], -1
    for n in range(len(sources)):
        i = sources[n]
        if slot[i] != image:
            image = slot[i]
            for c in range(len(worth)):
                present = np.sqrt(np.sqrt(cooccurrence[image, PRESENCE, c]))
                in_image[c] = worth[c] + 0.5 * cooccurrence[image, AFFINITY, c] + 1.5 * present
        own, own_misfit = label[i], 0.0
        for c in range(len(worth)):
            value[c] = in_image[c] + log_confusion[own, c]
        for d in range(3):
            own_misfit += ((shape[i, d] - shape_mean[d, own]) * shape_precision[d, own]) ** 2
            for c in range(len(worth)):
                value[c] -= 0.25 * ((shape[i, d] - shape_mean[d, c]) * shape_precision[d, c]) ** 2
        for k in range(alt_label.shape[1]):
            if alt_label[i, k] >= 0:
                value[alt_label[i, k]] += max(8 + np.log(alt_score[i, k] + 1e-9), 0.0)
        value[own] = -np.inf
        for c in range(len(worth)):  # insertion into a short sorted list
            place, offer = best.shape[1], value[c] + 0.125 * min(own_misfit, 25.0)
            while place > 0 and offer > prior_logit[n, place - 1]:
                place -= 1
                if place + 1 < best.shape[1]:
                    best[n, place + 1], prior_logit[n, place + 1] = best[n, place], prior_logit[n, place]
                best[n, place], prior_logit[n, place] = c, offer


@kernel
def _compare(
    row: Ints,
    wanted: Ints,
    slot: Ints,
    starts: Ints,
    xyxy: Floats,
    sides: Floats,
    shape: Floats,
    label: Ints,
    score: Floats,
    confusion: Floats,
    table: Floats,
) -> None:
    first = 0
    while first < len(row):  # a row's candidates lie together, and share its overlaps
        i, last = row[first], first
        while last < len(row) and row[last] == i:
            last += 1
        area, begin = sides[i, 0] * sides[i, 1], starts[slot[i]]
        for j in range(begin, starts[slot[i] + 1]):
            p, shared, other_area = score[j], shared_area(xyxy, i, j), sides[j, 0] * sides[j, 1]
            iou = shared / (area + other_area - shared)
            if j == i or (j >= begin + NEIGHBOURS and iou <= SAME_OBJECT):
                continue
            for m in range(first, last):
                c = wanted[m]
                if label[j] == c:
                    table[m, PEER_IOU] = max(table[m, PEER_IOU], iou)
                    table[m, PEER_WEIGHTED] = max(table[m, PEER_WEIGHTED], iou * p)
                    table[m, PEER_MINE] = max(table[m, PEER_MINE], shared / area * p)
                    table[m, PEER_THEIRS] = max(table[m, PEER_THEIRS], shared / other_area * p)
                    table[m, PEER_SUM] += p
                    table[m, PEER_AREA] += p * (shape[i, 0] - shape[j, 0])
                    table[m, PEER_ASPECT] += p * (shape[i, 1] - shape[j, 1])
                elif iou > 0.5:
                    vote = iou * confusion[label[j], c]
                    table[m, VOTES] += vote
                    table[m, RIVAL_SCORE] = max(table[m, RIVAL_SCORE], p)
                    if j < i:
                        table[m, STRONGER_IOU] = max(table[m, STRONGER_IOU], iou)
                        relative = vote / confusion[label[i], c]
                        table[m, STRONGER_CONFUSION] = max(table[m, STRONGER_CONFUSION], relative)
                elif label[j] == label[i]:
                    table[m, SOURCE_PEER] = max(table[m, SOURCE_PEER], p)
        for m in range(first, last):
            table[m, PEER_AREA] /= table[m, PEER_SUM] + 1e-9
            table[m, PEER_ASPECT] /= table[m, PEER_SUM] + 1e-9
        first = last
