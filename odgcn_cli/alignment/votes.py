"""What the boxes say about a file's class ids: each object votes for the class of the best box on it.

D: the file's classes. V: (file class, true class) pairs with a vote. `labels` is (D,): a true class, or -1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from odgcn_cli.alignment.decisions import LANDS
from odgcn_cli.alignment.placement import Placement
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.structures import Bools, GroundTruth, Ints
from odgcn_cli.structures.arrays import pairs_with_equal_key, rank_within

DOMINANCE = 5  # times the votes of the pairing that it would replace, and at least this many


@dataclass(frozen=True)
class Votes:
    """An image votes once for a pair, so that one flock of sheep taken for cows is one mistake."""

    category: Ints  # (V,)
    label: Ints  # (V,)
    count: Ints  # (V,)
    classes: int  # of the ground truth

    @classmethod
    def cast(cls, file: DetectionFile, truth: GroundTruth, placement: Placement, rows: Ints) -> Self:
        objects, overlap = placement.nearest_objects(file, truth, rows)
        rows, objects = rows[overlap >= LANDS], objects[overlap >= LANDS]
        best = rank_within(objects, file.score[rows]) == 0
        rows, objects, classes = rows[best], objects[best], len(truth.classes)
        pair = file.category[rows].astype(np.int64) * classes + truth.label[objects]
        once = np.unique(pair * len(truth.images) + truth.image[objects]) // len(truth.images)
        pairs, count = np.unique(once, return_counts=True)
        return cls(pairs // classes, pairs % classes, count, classes)

    def agree(self, labels: Ints) -> Bools:
        return labels[self.category] == self.label

    def support(self, labels: Ints) -> int:
        return int(self.count[self.agree(labels)].sum())

    def contest(self, first: Ints, second: Ints) -> tuple[int, int]:
        a, b = self.agree(first), self.agree(second)
        return int(self.count[a & ~b].sum()), int(self.count[b & ~a].sum())

    def held(self, labels: Ints) -> Ints:
        """(D,) each file class's votes for the label that it has."""
        return np.bincount(self.category, self.count * self.agree(labels), len(labels)).astype(int)

    def displaced(self, labels: Ints) -> tuple[Bools, Bools]:
        """(V,) pairs that `labels` lacks, though they far outvote what it gives either of the two.

        First those that do so alone, then those that do so together with the pair that takes their place.
        """
        held = self.held(labels)[self.category]
        own = np.maximum(
            held, np.bincount(self.label, self.count * self.agree(labels), self.classes)[self.label]
        )
        totals = np.bincount(self.category, self.count, len(labels))[self.category]
        leads = rank_within(self.label, self.count.astype(float)) == 0
        suspect = (self.count >= 2 * own + 3) & (2 * self.count > totals) & leads
        pairs = np.flatnonzero(suspect)
        i, j = (pairs[side] for side in pairs_with_equal_key(labels[self.category[pairs]], self.label[pairs]))
        clear = self.count[i] + self.count[j] >= (DOMINANCE - 1) * (held[i] + held[j] + 2)
        chained = np.isin(np.arange(len(suspect)), [i[clear], j[clear]])
        return suspect & (self.count >= DOMINANCE * (own + 1)), chained

    def assign(self, labels: Ints, free: Bools) -> Ints:
        """`labels`, with the `free` file classes paired afresh so as to gather the most votes."""
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        labels = np.where(free, -1, labels)
        open_ = free[self.category] & ~np.isin(self.label, labels)
        rows, row = np.unique(self.category[open_], return_inverse=True)
        columns, column = np.unique(self.label[open_], return_inverse=True)
        table = np.zeros((len(rows), len(columns)), np.float32)
        table[row, column] = self.count[open_]
        row, column = linear_sum_assignment(table, maximize=True)
        voted = table[row, column] > 0
        labels[rows[row[voted]]] = columns[column[voted]]
        return labels
