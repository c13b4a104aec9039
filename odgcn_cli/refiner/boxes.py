"""The `boxes` stage: undo the detector's systematic box errors.

One forest serves all four edges. Each edge is described from its own point of view, with outward as
positive, so that every box gives four examples. N: rows. C: classes.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.refiner.forest import Features, Forest, Growth
from odgcn_cli.refiner.neighbours import ANY, NEAREST, SAME, SPREAD
from odgcn_cli.refiner.scene import Scene
from odgcn_cli.refiner.stage import Context, Lesson, Options, Stage
from odgcn_cli.refiner.targets import match_rate, thin
from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.boxes import xywh_to_xyxy, xyxy_to_xywh

GROWTH = Growth(trees=100, leaves=16, rate=0.1, l2=20, feature_share=0.4, random_cuts=False)
MOST_ROWS = 15_000
MOVED_ROWS = 40  # an image; weaker rows are almost never a match, wherever their edges are
TYPICAL_ERROR = 0.05  # of a side
OUTWARD = np.array([-1.0, -1.0, 1.0, 1.0])
AXIS, OPPOSITE, ACROSS = np.array([0, 1, 0, 1]), np.array([2, 3, 0, 1]), np.array([1, 0, 1, 0])
OF_THE_ROW = (
    *("score", "image_mass", "area_for_class", "class_area", "class_per_image", "class_rank"),
    *("support_same", "support_any", "stronger_iou", "stronger_mine", "weaker_iou", "weaker_theirs_sum"),
    *("peer_area", "peer_apart", "other_mine", "other_theirs"),
)


class Boxes(Stage, frozen=True):
    class_bias: Floats  # (C, 4) the usual error of each edge
    forest: Forest

    @classmethod
    def suits(cls, options: Options, has_pixels: bool) -> bool:
        return options.moves_boxes

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        found, priors, seed = lesson.found, lesson.context.priors, lesson.options.seed
        objects = lesson.truth[~lesson.truth.crowd]
        scene = Scene(found, priors)
        target, overlap = nearest(objects, found)
        matched = match_rate(lesson.truth, found)[0] > 0
        useful = (overlap > 0.4) & (matched | (found.score > 0.1)) & (scene.rank < MOVED_ROWS)
        rows, _ = thin(useful * np.sqrt(found.score + 1e-6), MOST_ROWS, seed)
        if len(rows) < 20:
            return None
        error = edge_errors(found.xywh[rows], objects.xywh[target[rows]])
        label = found.label[rows]
        weight = priors.rarity(label, 0.5) * np.where(matched[rows], 1, 0.3)

        # A row's class bias comes from other images, as it will in use.
        classes, group = len(priors.count), scene.slot[rows] % 4
        bias = np.empty_like(error)
        for g in range(4):
            bias[group == g] = _class_bias(label[group != g], error[group != g], classes)[label[group == g]]
        forest = Forest.fit(
            _features(scene, rows, bias),
            error.ravel(),
            np.repeat(weight / weight.mean(), 4),
            np.zeros(error.size),
            _cauchy_loss,
            GROWTH,
            seed,
        )
        return cls(_class_bias(label, error, classes), forest)

    def apply(self, found: Detections, context: Context) -> Detections:
        scene = Scene(found, context.priors)
        rows = np.flatnonzero(scene.rank < MOVED_ROWS)
        shift = self.forest.predict(_features(scene, rows, self.class_bias[found.label[rows]]))
        xywh = found.xywh.copy()
        xywh[rows] = shifted(xywh[rows], shift.reshape(-1, 4))
        return replace(found, xywh=xywh)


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
    weight = data.get_weight() / (1 + (residual / TYPICAL_ERROR) ** 2)
    return residual * weight, weight


def _features(scene: Scene, rows: Ints, class_bias: Floats) -> Features:
    """Each (4N,): the four edges of the first row, then of the second."""
    of_class = scene.class_features(rows, scene.found.label[rows])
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
        "support_ratio": (of_any_row["support_any"] / (scene.found.score + 1e-9))[rows, None],
        "class_bias": class_bias,
        "vote_spread": votes[:, SPREAD],
    }
    for name, kind in (("same", SAME), ("any", ANY), ("nearest", NEAREST)):
        vote = votes[:, kind] * OUTWARD
        of_edge[f"vote_{name}"] = vote
        of_edge[f"vote_{name}_opposite"] = vote[:, OPPOSITE]
        of_edge[f"vote_{name}_across"] = (vote + vote[:, OPPOSITE])[:, ACROSS]
    for name in OF_THE_ROW:
        of_edge[name] = (of_class[name] if name in of_class else of_any_row[name][rows])[:, None]
    table = np.empty((len(of_edge), len(rows), 4), np.float32)
    for out, values in zip(table, of_edge.values(), strict=True):
        out[:] = values
    return dict(zip(of_edge, table.reshape(len(table), -1), strict=True))
