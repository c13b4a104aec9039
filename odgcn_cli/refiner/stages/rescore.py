"""The `rescore` stage: a row's new score is its expected COCO match rate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from odgcn_cli.refiner.explain.reasons import reasons
from odgcn_cli.refiner.features.neighbours import SPREAD
from odgcn_cli.refiner.features.scene import Scene
from odgcn_cli.refiner.learners.class_slopes import ClassSlopes
from odgcn_cli.refiner.learners.forest import Features, Forest, TreeParams
from odgcn_cli.refiner.learners.logistic import (
    class_offsets,
    fit_intercept,
    fit_within_classes,
    logit,
    sigmoid,
    soft_clip,
)
from odgcn_cli.refiner.stage import Context, Reason, Stage, TrainSet
from odgcn_cli.refiner.targets import match_rate, thin
from odgcn_cli.structures import Detections, Floats, Ints

TREES = TreeParams(trees=200, leaves=24, rate=0.06, l2=30, feature_share=0.35, random_cuts=True)
MOST_ROWS = 80_000
RARITY = 0.2
# Each feature's ridge penalty. The first is a learned Soft-NMS.
LINEAR = {"stronger_iou_squared": 3.0} | dict.fromkeys(
    (
        *("stronger_mine", "stronger_cover", "support_log_ratio", "support_spread", "rival_log_share"),
        *("peer_apart", "cooccurrence_affinity", "area_clipped", "aspect_and_area_oddness"),
    ),
    20.0,
)
EXTRA_PENALTY = 100.0
EXTRA_WEIGHT = 2.5  # extra columns hold more to learn, as that many times the objects would
# With few labelled objects much of the correction is noise, so only a part of it is applied.
OBJECTS = (100, 700, 3_000, 20_000)
STRENGTH = (0.3, 0.45, 0.75, 1.0)
FOREST_SIZE = (0.2, 0.3, 0.5, 1.0)
BY_CLASS = (
    *("score", "area_for_class", "aspect_for_class", "height_for_class", "area_oddness", "aspect_oddness"),
    *("stronger_iou", "stronger_mine", "weaker_iou", "peer_apart", "other_mine", "other_theirs"),
    *("rival_score", "support_any", "cooccurrence_affinity", "image_mass"),
)


class Rescore(Stage, frozen=True):
    purpose = "rescores each box from its shape and its neighbours"
    calibrates = True

    line: tuple[float, float]  # calibrates the old log-odds; the rest adds to it
    linear: dict[str, float]  # the slope of each of a few features
    forest: Forest
    by_class: ClassSlopes

    @classmethod
    def fit(cls, train_set: TrainSet) -> Self | None:
        detections, priors, seed = train_set.detections, train_set.context.priors, train_set.seed
        target, counts = match_rate(train_set.truth, detections)
        if not target.any():
            return None
        # Most rows of a low-floor file are near zero, and all alike.
        rows, weight = thin(np.sqrt(detections.score + 1e-6) * (counts > 0), MOST_ROWS, seed)
        target, label = target[rows], detections.label[rows]
        unit_weight = weight * counts[rows]
        weight = unit_weight * priors.rarity(label, RARITY)
        weight /= np.average(weight, weights=detections.score[rows] + 1e-6)
        features = {name: column[rows] for name, column in _features(Scene(detections, priors)).items()}
        # A line in a few features needs far less data than trees do, so it goes first.
        penalties = LINEAR | dict.fromkeys(detections.extra, EXTRA_PENALTY)
        inputs = np.array([soft_clip(features["score"]), *(features[name] for name in penalties)])
        slopes = fit_within_classes(inputs, label, target, weight, (0, *penalties.values()))
        start = slopes @ inputs
        start += fit_intercept(start, target, weight)
        # A shift of a whole class cannot change AP, so the trees are spared from learning one.
        start += class_offsets(start, label, target, weight)
        object_weight = train_set.object_weight * (EXTRA_WEIGHT if detections.extra else 1)
        amount = np.log(priors.count.sum() * object_weight + 1.0)
        strength, size = (float(np.interp(amount, np.log(OBJECTS), each)) for each in (STRENGTH, FOREST_SIZE))
        forest = Forest.fit(features, target, weight, start, "cross_entropy", TREES.shortened(size), seed)
        fitted = start + forest.predict(features)
        chance = sigmoid(fitted + class_offsets(fitted, label, target, unit_weight))
        pull, curvature = unit_weight * (target - chance), unit_weight * chance * (1 - chance)
        slopes[2:] *= strength  # the score and the decay of duplicates are sure from very little
        intercept = fit_intercept(slopes @ inputs, target, weight)
        linear = dict(zip(penalties, slopes[1:].tolist(), strict=True))
        by_class = ClassSlopes.fit(BY_CLASS, features, label, len(priors.count), pull, curvature)
        return cls((float(slopes[0]), intercept), linear, forest.scaled(strength), by_class.scaled(strength))

    def apply(self, detections: Detections, context: Context) -> Detections:
        features = _features(Scene(detections, context.priors))
        return replace(detections, score=sigmoid(self._log_odds(features, detections.label)))

    def explain(
        self, detections: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        scene = Scene(detections, context.priors)
        features = _features(scene)
        parts = self.forest.attribute(features)
        for name, term in zip(
            self.by_class.names, self.by_class.terms(features, detections.label).T, strict=True
        ):
            parts[name] += term
        for name, slope in self.linear.items():
            parts[name] += slope * features[name]
        change = self._log_odds(features, detections.label) - scene.log_odds
        return reasons(scene, np.arange(len(detections)), detections.label, parts, change, names)

    def _log_odds(self, features: Features, label: Ints) -> Floats:
        start = self.line[0] * soft_clip(features["score"]) + self.line[1]
        start += sum(slope * features[name] for name, slope in self.linear.items())
        return start + self.forest.predict(features) + self.by_class.terms(features, label).sum(axis=1)


def _features(scene: Scene) -> Features:
    detections, near, everything = scene.detections, scene.neighbours.features, slice(None)
    score = detections.score + 1e-9
    centre = (scene.xyxy[:, :2] + scene.sides / 2) / scene.extent
    room = scene.gaps / np.tile(scene.sides, 2)
    spread = scene.neighbours.votes[:, SPREAD]
    others = np.where(detections.alt_label == detections.label[:, None], 0, detections.alt_score)
    of_class = scene.class_features(everything, detections.label)
    return {
        **scene.own_features(),
        **of_class,
        **{f"{name}_oddness": of_class[f"{name}_for_class"] ** 2 for name in ("area", "aspect")},
        **scene.cooccurrence_features(everything, detections.label),
        **near,
        **{f"centre_{axis}": column for axis, column in zip("xy", centre.T, strict=True)},
        **{f"room_{e}": column for e, column in enumerate(room.T)},
        **{f"support_spread_{e}": column for e, column in enumerate(spread.T)},
        "support_spread": spread.sum(axis=1),
        "support_ratio": near["support_any"] / score,
        "weaker_ratio": near["weaker_iou_sum"] / score,
        "peer_margin": scene.log_odds - logit(near["peer_best"].astype(float)),
        "rival_margin": scene.log_odds - logit(near["rival_score"].astype(float)),
        "rival_share": score / (score + near["rival_sum"]),
        "stronger_iou_squared": near["stronger_iou"] ** 2,
        "stronger_cover": np.minimum(near["stronger_theirs_sum"], 2),
        "support_log_ratio": np.log1p(near["support_same"] / (score + 1e-3)),
        "rival_log_share": np.log(score / (score + near["rival_sum"]) + 1e-3),
        "area_clipped": of_class["area_for_class"].clip(-3, 3),
        "aspect_and_area_oddness": np.log1p(
            of_class["area_for_class"] ** 2 + of_class["aspect_for_class"] ** 2
        ),
        "alternative_best": others.max(axis=1, initial=0) / score,
        "alternative_sum": others.sum(axis=1),
        "alternative_given": detections.alt_score[:, :1].any(axis=1),
    }
