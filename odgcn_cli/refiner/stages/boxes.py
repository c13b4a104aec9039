"""The `boxes` stage: undo the detector's systematic box errors.

One forest serves all four edges. Each edge is described from its own point of view, with outward as
positive, so that every box gives four examples. N: rows. C: classes.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from odgcn_cli.evaluation.matching import match, nearest
from odgcn_cli.refiner.features.neighbours import ANY, NEAREST, SAME, SPREAD
from odgcn_cli.refiner.features.scene import Scene
from odgcn_cli.refiner.learners.forest import Features, Forest, TreeParams
from odgcn_cli.refiner.stage import Context, Stage, TrainSet
from odgcn_cli.refiner.targets import thin
from odgcn_cli.structures import Bools, Detections, Floats, Ints
from odgcn_cli.structures.boxes import iou, xywh_to_xyxy, xyxy_to_xywh
from odgcn_cli.structures.ground_truth import Metric

TREES = TreeParams(trees=100, leaves=16, rate=0.1, l2=20, feature_share=0.4, random_cuts=False)
MOST_ROWS = 15_000
MOVED_ROWS = 40  # an image, unless scenes are dense; weaker rows are almost never a match
TYPICAL_ERROR = 0.05  # of a side
PARTS = 4
STRENGTHS = np.linspace(0, 1, 11)
CAUTION = 1.0  # standard errors that are taken off a measured gain
LEAST_GAIN = 0.0003  # in mean IoU; less is not worth the time
# The IoUs between which a better box earns more: a metric's thresholds, blurred.
IOU_RANGE: dict[Metric, tuple[float, float]] = {"AP": (0.45, 0.975), "AP50": (0.4, 0.6), "AP75": (0.65, 0.85)}
OUTWARD = np.array([-1.0, -1.0, 1.0, 1.0])
AXIS, OPPOSITE, ACROSS = np.array([0, 1, 0, 1]), np.array([2, 3, 0, 1]), np.array([1, 0, 1, 0])
OF_THE_ROW = (
    *("score", "image_mass", "area_for_class", "class_area", "class_per_image", "class_rank"),
    *("support_same", "support_any", "stronger_iou", "stronger_mine", "weaker_iou", "weaker_theirs_sum"),
    *("peer_area", "peer_apart", "other_mine", "other_theirs"),
)


class Boxes(Stage, frozen=True):
    purpose = "corrects the detector's usual errors in edges"
    changes = "boxes"

    class_bias: Floats  # (C, 4) the usual error of each edge
    forest: Forest
    moved_rows: int  # of an image

    @classmethod
    def fit(cls, train_set: TrainSet) -> Self | None:
        detections, priors, seed = train_set.detections, train_set.context.priors, train_set.seed
        objects = train_set.truth[~train_set.truth.crowd]
        scene = Scene(detections, priors)
        target, overlap = nearest(objects, detections)
        matched = match(train_set.truth, detections).hit.sum(axis=1) > 0
        moved_rows = max(MOVED_ROWS, 2 * np.bincount(objects.image).max(initial=0).item())
        useful = (overlap > 0.4) & (matched | (detections.score > 0.1)) & (scene.rank < moved_rows)
        rows, _ = thin(np.sqrt(detections.score + 1e-6) * useful, MOST_ROWS, seed)
        if len(rows) < 20:
            return None
        error = edge_errors(detections.xywh[rows], objects.xywh[target[rows]])
        label = detections.label[rows]
        weight = priors.rarity(label, 0.5) * np.where(matched[rows], 1, 0.3)

        # A row's class bias comes from other images, as it will in use.
        classes, bias = len(priors.count), np.empty_like(error)
        group = np.unique(train_set.truth.images.groups[detections.image[rows]], return_inverse=True)[1]
        part = np.random.default_rng(seed).permutation(group.max() + 1)[group] % PARTS
        for k in range(PARTS):
            bias[part == k] = _class_bias(label[part != k], error[part != k], classes)[label[part == k]]
        features = _features(scene, rows, bias)
        trees = TREES.shortened(np.clip(train_set.object_weight * len(rows) / 8000, 0.3, 1))

        def grow(chosen: Bools, trees: TreeParams) -> Forest:
            edges = np.repeat(chosen, 4)
            examples = {name: column[edges] for name, column in features.items()}
            weights = np.repeat(weight[chosen] / weight.mean(), 4)
            return Forest.fit(
                examples, error[chosen].ravel(), weights, 0 * weights, _cauchy_loss, trees, seed
            )

        shift, first_half = np.empty_like(error), part % 2 == 0
        if first_half.all() or not first_half.any():
            return None
        for half in (first_half, ~first_half):
            shift[half] = grow(~half, trees.shortened(0.5)).predict(features).reshape(-1, 4)[half]
        counts, metric = matched[rows], objects.metric
        if metric == "AP50":  # a match has nothing to win there: all the gain is in objects narrowly missed
            counts = counts | ~np.isin(target[rows], target[matched])
        worth = priors.rarity(label, 0.5) * counts
        strength = best_strength(
            detections.xywh[rows], objects.xywh[target[rows]], shift, worth, group, metric
        )
        if not strength:
            return None
        forest = grow(np.ones(len(rows), bool), trees).scaled(strength)
        return cls(_class_bias(label, error, classes), forest, moved_rows)

    def apply(self, detections: Detections, context: Context) -> Detections:
        scene = Scene(detections, context.priors)
        rows = np.flatnonzero(scene.rank < self.moved_rows)
        features = _features(scene, rows, self.class_bias[detections.label[rows]])
        xywh = detections.xywh.copy()
        xywh[rows] = moved(scene, rows, self.forest.predict(features).reshape(-1, 4))
        return replace(detections, xywh=xywh)


def best_strength(
    xywh: Floats, true_xywh: Floats, shift: Floats, weight: Floats, group: Ints, metric: Metric = "AP"
) -> float:
    """The share of out-of-sample shifts that surely gives the best boxes; 0 if none surely helps."""
    low, high = IOU_RANGE[metric]
    least_gain = LEAST_GAIN * (high - low) / np.ptp(IOU_RANGE["AP"])

    def quality(strength: float) -> Any:  # a smooth count of the IoU thresholds passed, by group
        return np.bincount(group, weight * iou(shifted(xywh, strength * shift), true_xywh).clip(low, high))

    gains = np.array([quality(strength) for strength in STRENGTHS]) - quality(0)
    size = np.bincount(group, weight)
    noise = np.linalg.norm(gains - gains.sum(axis=1, keepdims=True) * size / (size.sum() + 1e-12), axis=1)
    best = np.argmax(gains.sum(axis=1) - CAUTION * noise)
    return float(STRENGTHS[best]) if gains[best].sum() > least_gain * weight.sum() else 0.0


def moved(scene: Scene, rows: Ints | slice, shift: Floats) -> Floats:
    """The boxes of some rows, shifted, and no further out of their images than they were."""
    xywh = shifted(scene.detections.xywh[rows], shift)
    room = np.fmax(scene.image_size[rows], scene.xyxy[rows, 2:]) - xywh[:, :2]
    room[np.isnan(scene.image_size[rows])] = np.inf
    return np.hstack([xywh[:, :2], np.minimum(xywh[:, 2:], room)])


def edge_errors(xywh: Floats, true_xywh: Floats) -> Floats:
    """(N, 4) how far outward each edge should move, in sides of the box."""
    return (xywh_to_xyxy(true_xywh) - xywh_to_xyxy(xywh)) * OUTWARD / np.maximum(xywh[:, 2 + AXIS], 1e-9)


def shifted(xywh: Floats, shift: Floats) -> Floats:
    old = xywh_to_xyxy(xywh)
    new = old + shift.clip(-0.4, 0.4) * OUTWARD * xywh[:, 2 + AXIS]
    return xyxy_to_xywh(np.maximum(new, np.minimum(old, 0)))  # no edge is pushed off the top or the left


def _class_bias(label: Ints, error: Floats, classes: int) -> Floats:
    small = error.clip(-TYPICAL_ERROR, TYPICAL_ERROR)
    sums = np.stack([np.bincount(label, edge, classes) for edge in small.T], axis=1)
    overall = small.sum(axis=0) / max(len(small), 1)
    return (sums + 20 * overall) / (np.bincount(label, minlength=classes)[:, None] + 20)


def _cauchy_loss(prediction: Floats, data: Any) -> tuple[Floats, Floats]:
    """AP rewards making near misses exact, and gives nothing for making wild ones less wild."""
    residual = prediction - data.get_label()
    given = data.get_weight()  # LightGBM drops weights that are all 1
    weight = (1 if given is None else given) / (1 + (residual / TYPICAL_ERROR) ** 2)
    return residual * weight, weight


def _features(scene: Scene, rows: Ints, class_bias: Floats) -> Features:
    """Each (4N,): the four edges of the first row, then of the second."""
    of_class = scene.class_features(rows, scene.detections.label[rows])
    of_any_row = scene.own_features() | scene.neighbours.features
    xyxy, sides, gaps = scene.xyxy[rows], scene.sides[rows][:, AXIS], scene.gaps[rows]
    extent, votes = scene.extent[rows][:, AXIS], scene.neighbours.votes[rows]
    wide = 1 - 2 * AXIS  # turns an aspect into this edge's length over the other's
    room = gaps / sides
    of_edge = {
        "edge": np.arange(4),
        "axis": AXIS,
        "position": xyxy,
        "opposite_position": xyxy[:, OPPOSITE],
        "gap": gaps,
        "room": room,
        "opposite_room": room[:, OPPOSITE],
        "length": sides,
        "breadth": sides[:, ACROSS],
        "extent": extent,
        "centre": (xyxy + xyxy[:, OPPOSITE]) / extent,
        "aspect": scene.shape[rows, 1:2] * wide,
        "aspect_for_class": of_class["aspect_for_class"][:, None] * wide,
        "peer_aspect": of_any_row["peer_aspect"][rows, None] * wide,
        "support_ratio": (of_any_row["support_any"] / (scene.detections.score + 1e-9))[rows, None],
        "class_bias": class_bias,
        "vote_spread": votes[:, SPREAD],
    }
    for name, kind in (("same", SAME), ("any", ANY), ("nearest", NEAREST)):
        vote = votes[:, kind] * OUTWARD
        of_edge[f"vote_{name}"] = vote
        of_edge[f"vote_{name}_opposite"] = vote[:, OPPOSITE]
        of_edge[f"vote_{name}_across"] = (vote + vote[:, OPPOSITE])[:, ACROSS]
    for name, column in scene.detections.extra.items():
        of_edge[name] = column[rows].reshape(len(rows), -1)
    for name in OF_THE_ROW:
        of_edge[name] = (of_class[name] if name in of_class else of_any_row[name][rows])[:, None]
    table = np.empty((len(of_edge), len(rows), 4), np.float32)
    for out, values in zip(table, of_edge.values(), strict=True):
        out[:] = values
    return dict(zip(of_edge, table.reshape(len(table), -1), strict=True))
