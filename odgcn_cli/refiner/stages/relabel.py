"""The `relabel` stage: add likely other classes for a box, each with a learned score.

C: classes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from odgcn_cli.evaluation.matching import nearest, unjudged
from odgcn_cli.refiner.explain.reasons import reasons
from odgcn_cli.refiner.features.candidates import SAME_OBJECT, SOURCE_ROWS, Candidates, propose
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.features.scene import Scene
from odgcn_cli.refiner.learners.forest import Forest, TreeParams
from odgcn_cli.refiner.learners.logistic import fit_line, sigmoid
from odgcn_cli.refiner.stage import Context, Reason, Stage, TrainSet
from odgcn_cli.refiner.stages.nms import survivors
from odgcn_cli.refiner.targets import thin, thresholds_passed
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import check_shape, rank_within
from odgcn_cli.structures.overlaps import overlapping_pairs

TREES = TreeParams(trees=100, leaves=16, rate=0.1, l2=10, feature_share=0.4, random_cuts=True)
MOST_MISSES = 40_000
GROUPS = 4
GROWTH_FACTOR, FULL_IMAGE = 3, 100  # an image gets at most 3 times its rows, and does not grow past 100


class Relabel(Stage, frozen=True):
    purpose = "adds likely other classes for a box"
    changes = "rows"
    needs_calibration = True
    adds_rows = True

    confusion: Floats  # (C, C) how often a doubtful row of one class lies on an object of another
    offered: Bools  # (C,) the classes that a row may be given
    line: tuple[float, float]  # calibrates a candidate's promise; the forest adds to it
    forest: Forest

    def __post_init__(self) -> None:
        check_shape("confusion", self.confusion, self.offered.shape * 2)

    @classmethod
    def fit(cls, train_set: TrainSet, *, unnamed: Sequence[int] = ()) -> Self | None:
        detections, truth, priors, seed = (
            train_set.detections,
            train_set.truth,
            train_set.context.priors,
            train_set.seed,
        )
        objects = truth[~truth.crowd]
        found_already = np.zeros(len(objects) + 1)  # the last is for "no object"
        target, overlap = nearest(objects, detections)
        np.maximum.at(found_already, target, thresholds_passed(overlap, truth.metric))
        sources = detections[rank_within(detections.image, detections.score) < SOURCE_ROWS]
        images = np.unique(detections.image)
        if len(images) < GROUPS:
            return None

        offered = priors.count > 0
        offered[list(unnamed)] = False
        parts = []
        for group in range(GROUPS):  # a candidate's confusion comes from other images, as it will in use
            part = detections[np.isin(detections.image, images[group::GROUPS])]
            others = sources[~np.isin(sources.image, images[group::GROUPS])]
            offer = propose(Scene(part, priors), _confusion(others, objects, priors), offered)
            added = replace(part[offer.row], label=offer.label)
            target, overlap = nearest(objects, added)
            gain = (thresholds_passed(overlap, truth.metric) - found_already[target]).clip(min=0)
            judged = (gain > 0) | ~unjudged(truth, added)
            rows, weight = thin(np.where(gain > 0, 1e3, 1.0) * judged, MOST_MISSES // GROUPS, seed)
            columns = {name: column[rows] for name, column in offer.features.items()}
            parts.append((columns, gain[rows], weight * priors.rarity(offer.label[rows], 0.4)))
        features = {name: np.concatenate([part[0][name] for part in parts]) for name in parts[0][0]}
        gain, weight = (np.concatenate([part[k] for part in parts]) for k in (1, 2))
        if np.count_nonzero(gain) < 3:
            return None
        weight /= weight[gain > 0].mean()
        slope, intercept = fit_line(features["prior_logit"], gain, weight)
        start = slope * features["prior_logit"] + intercept
        trees = TREES.shortened(np.clip(np.count_nonzero(gain) / 300, 0.3, 1))
        forest = Forest.fit(features, gain, weight, start, "cross_entropy", trees, seed)
        return cls(_confusion(sources, objects, priors), offered, (slope, intercept), forest)

    def apply(self, detections: Detections, context: Context) -> Detections:
        scene = Scene(detections, context.priors)
        offer = propose(scene, self.confusion, self.offered)
        score = sigmoid(self._log_odds(offer))
        new = np.flatnonzero(
            survivors(detections.image[offer.row], offer.label, scene.xyxy[offer.row], score, SAME_OBJECT)
        )
        row = np.concatenate([np.arange(len(detections)), offer.row[new]])
        label, score = (
            np.concatenate([detections.label, offer.label[new]]),
            np.concatenate([detections.score, score[new]]),
        )

        counts, slot = scene.counts, scene.slot[row]
        # Only where an image is full may a likelier row take the place of one of its weakest.
        safe = (scene.rank < SOURCE_ROWS) | (detections.score > 0.05) | (counts[scene.slot] < FULL_IMAGE)
        worth = score * context.priors.rarity(label, 1.0)
        worth[: len(detections)][safe] = np.inf
        keep = np.flatnonzero(rank_within(slot, worth) < room_for(counts)[slot])
        return replace(detections[row[keep]], label=label[keep], score=score[keep])

    def explain(
        self, detections: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        scene = Scene(detections, context.priors)
        offer = propose(scene, self.confusion, self.offered)
        parts = self.forest.attribute(offer.features)
        prior_logit = offer.features["prior_logit"]
        # An added row has no score to start from, so its evidence is measured from the image's usual offer.
        parts["prior_logit"] += self.line[0] * (prior_logit - prior_logit.sum() / max(len(prior_logit), 1))
        return reasons(scene, offer.row, offer.label, parts, None, names)

    def _log_odds(self, offer: Candidates) -> Floats:
        return (
            self.line[0] * offer.features["prior_logit"] + self.line[1] + self.forest.predict(offer.features)
        )


def room_for(rows: Ints) -> Ints:
    """The most rows that an image with this many may end with."""
    return np.maximum(rows, np.minimum(GROWTH_FACTOR * rows, FULL_IMAGE))


def _confusion(detections: Detections, objects: GroundTruth, priors: Priors) -> Floats:
    """Counted mistakes, filled in by the reverse mistakes and by which classes keep the same company."""
    classes = len(priors.count)
    row, box, iou = overlapping_pairs(
        detections.image, detections.xywh, objects.image, objects.xywh, min_iou=0.49
    )
    fit = thresholds_passed(iou, objects.metric) * (detections.label[row] != objects.label[box])
    seen = np.bincount(detections.label[row] * classes + objects.label[box], fit, classes**2).reshape(
        classes, -1
    )
    doubt = np.bincount(detections.label, 1 - detections.score, classes)[:, None]
    guess = np.sqrt(priors.count + 1.0) * (priors.likeness**4 + 0.01)
    np.fill_diagonal(guess, 0)
    guess *= (seen.sum() + 1) / (doubt.sum() + 1) / (guess.sum(axis=1, keepdims=True) + 1e-9)
    mirrored = seen.T * np.minimum(1, doubt / (doubt.T + 1))
    return ((seen + 0.3 * mirrored + 30 * guess) / (1.3 * doubt + 30) + 1e-7).astype(np.float32)
