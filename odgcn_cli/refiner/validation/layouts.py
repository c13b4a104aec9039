"""How alike two images' labelled boxes are, beyond what any two images of the data set share.

A parked car before a fixed camera is in every frame, so it says nothing of which frames belong together.
P: pairs of images. Q: the boxes of both images of each pair.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from odgcn_cli.structures import Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import pairs_with_equal_key, rank_within
from odgcn_cli.structures.overlaps import overlapping_pairs

BOXES_AN_IMAGE = 16  # the largest stand for the rest
REFERENCE_IMAGES = 32
UNLIKE_IOU, ALIKE_IOU, COPY_IOU = 0.3, 0.8, 0.98
LEAST_AGREEMENT = 0.15  # below this, a pair is not worth the comparison with chance
PRIOR_BOXES = 0.3  # keeps pairs with nothing distinctive near zero


@dataclass(frozen=True)
class Agreement:
    kappa: Floats  # (P,) Cohen's: 1 for the same boxes, 0 for chance
    boxes: Floats  # (P,) how many boxes of an image agree, beyond chance
    exact: Floats  # (P,) how many of those a copy would have; 0 unless every box is copied


class Layouts:
    def __init__(self, truth: GroundTruth) -> None:
        objects = truth[~truth.crowd]
        sizes = truth.images.sizes
        self.xywh = objects.xywh / np.tile(np.where(sizes > 0, sizes, 1), 2)[objects.image]
        self.truth, self.key = objects, objects.key(objects.image, objects.label)
        self.area = self.xywh[:, 2] * self.xywh[:, 3]
        self.fills_image = (self.area > 0.8) & (sizes[objects.image, 0] > 0)
        self.sample = np.flatnonzero(rank_within(objects.image, self.area) < BOXES_AN_IMAGE)
        self.labelled = np.unique(objects.image)

    def by_likeness(self) -> Ints:
        """The labelled images, in an order that brings copies of a picture next to each other."""
        image = self.truth.image
        classes, area = (np.bincount(image, each) for each in (np.sqrt(self.truth.label + 2.0), self.area))
        return self.labelled[np.lexsort((area[self.labelled], classes[self.labelled].round(6)))]

    def compare(self, first: Ints, second: Ints) -> Agreement:
        count = len(first)
        side, box = pairs_with_equal_key(np.concatenate([first, second]), self.truth.image[self.sample])
        pair, box = side % max(count, 1), self.sample[box]
        iou = self._best_iou(box, np.concatenate([second, first])[side])

        def total(values: Floats) -> Any:
            return np.bincount(pair, values, count)

        match, chance = _soft_match(iou), np.zeros(len(self.area))
        promising = total(match - LEAST_AGREEMENT) > 0
        asked = np.unique(box[promising[pair]])
        chance[asked] = self._chance(asked)
        beyond = (match - chance[box]) * promising[pair]
        kappa = total(beyond) / (total(1 - chance[box]) + PRIOR_BOXES)
        copied = total(1.0 * (iou < COPY_IOU)) == 0
        return Agreement(kappa, total(beyond) / 2, total(beyond * ~self.fills_image[box]) / 2 * copied)

    def _chance(self, boxes: Ints) -> Floats:
        """How well each box is matched in an image taken at random."""
        others = np.random.default_rng(0).permutation(self.labelled)[:REFERENCE_IMAGES]
        box, other = np.tile(boxes, len(others)), np.repeat(others, len(boxes))
        match = _soft_match(self._best_iou(box, other)) * (self.truth.image[box] != other)
        return match.reshape(len(others), -1).sum(axis=0) / max(len(others) - 1, 1)

    def _best_iou(self, box: Ints, image: Ints) -> Any:
        keys = self.truth.key(image, self.truth.label[box])
        pairs = overlapping_pairs(keys, self.xywh[box], self.key, self.xywh, best_only=True)
        return np.bincount(pairs.query, pairs.iou, len(box))


def novelty(truth: GroundTruth) -> Floats:
    """(I,) near 0 for an image whose boxes repeat those of the last in its group; 1 for a group's first."""
    groups, worth = truth.images.groups, np.ones(len(truth.images))
    order = np.unique(truth.image)
    order = order[np.argsort(groups[order], kind="stable")]
    follows = groups[order[1:]] == groups[order[:-1]]
    if follows.any():
        previous, image = order[:-1][follows], order[1:][follows]
        worth[image] = 1 - Layouts(truth).compare(previous, image).kappa.clip(0, 1) ** 2
    return worth


def _soft_match(iou: Floats) -> Floats:
    return np.clip((iou - UNLIKE_IOU) / (ALIKE_IOU - UNLIKE_IOU), 0, 1)
