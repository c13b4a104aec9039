"""The classes that a model refines. Rows of the others pass through it unchanged.

A class with no labels would teach only that its rows are wrong. C: all classes. K: the refined ones.
"""

from dataclasses import replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from odgcn_cli.refiner.stages.relabel import room_for
from odgcn_cli.structures import Classes, Detections, GroundTruth, Ints
from odgcn_cli.structures.arrays import rank_within

CLASS_PAIRS_A_ROW = 100  # stages keep tables of class against class, which few rows could not fill
FEWEST_CLASSES = 200


class ClassSubset(msgspec.Struct, frozen=True, dict=True):
    count: int  # C
    kept: Ints  # (K,) rising

    def __post_init__(self) -> None:
        if (np.diff(self.kept, prepend=-1, append=self.count) <= 0).any():
            raise ValueError("the refined classes are not among the model's")

    @classmethod
    def labelled(cls, truth: GroundTruth, rows: int) -> Self:
        objects, most = truth.class_counts(), max(int(np.sqrt(CLASS_PAIRS_A_ROW * rows)), FEWEST_CLASSES)
        commonest = np.argsort(-objects, kind="stable")[:most]
        return cls(len(objects), np.sort(commonest[objects[commonest] > 0]))

    @cached_property
    def position(self) -> Ints:
        """(C + 1,) each class's place among the kept, or -1; label -1 finds the last."""
        position = np.full(self.count + 1, -1)
        position[self.kept] = np.arange(len(self.kept))
        return position

    def select(self, detections: Detections) -> Detections:
        """The rows to refine, with their classes numbered 0..K-1."""
        label = self.position[detections.label]
        if len(self.kept) < self.count:
            alt_label = self.position[detections.alt_label]
            detections = replace(
                detections,
                label=label,
                alt_label=alt_label,
                alt_score=detections.alt_score * (alt_label >= 0),
            )
        return detections if (label >= 0).all() else detections[label >= 0]

    def select_truth(self, truth: GroundTruth) -> GroundTruth:
        def keys(old: Ints) -> Ints:
            image, label = old // self.count, self.position[old % self.count]
            return (image * len(self.kept) + label)[label >= 0]

        def some(column: tuple) -> tuple:
            return tuple(column[c] for c in self.kept.tolist())

        federated = truth.federated and replace(
            truth.federated,
            negative=keys(truth.federated.negative),
            not_exhaustive=keys(truth.federated.not_exhaustive),
            frequency=some(truth.federated.frequency),
        )
        truth, classes = truth[self.position[truth.label] >= 0], truth.classes
        classes = Classes(some(classes.ids), some(classes.names))
        return replace(truth, classes=classes, label=self.position[truth.label], federated=federated)

    def restore(self, refined: Detections, given: Detections) -> Detections:
        """Undo `select`: the `given` rows that it left out come back, and all stand in their input order."""
        passed = given[self.position[given.label] < 0].bare()
        out = replace(refined.bare(), label=self.kept[refined.label])
        if len(passed):
            # The stages did not see those rows, so an image may now have too many: its weakest rows go.
            images = np.union1d(given.image, out.image)
            counts, own = (
                np.bincount(np.searchsorted(images, each.image), minlength=len(images))
                for each in (given, out)
            )
            room = room_for(np.maximum(counts, own) if refined.source.any() or given.source.any() else counts)
            out = Detections.join([passed, out])
            place = rank_within(out.image, np.where(np.arange(len(out)) < len(passed), np.inf, out.score))
            out = out[place < room[np.searchsorted(images, out.image)]]
        return out[np.argsort(out.row, kind="stable")]
