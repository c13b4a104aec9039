"""How each class departs from a forest that treats all classes alike: a shrunk line in a few features.

N: rows. C: classes. K: features.
"""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from odgcn_cli.refiner.learners.forest import Features
from odgcn_cli.structures import Floats, Ints
from odgcn_cli.structures.arrays import check_shape

SHRINK = 150.0


class ClassSlopes(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    mean: Floats  # (C, K)
    spread: Floats  # (K,)
    slope: Floats  # (C, K)

    def __post_init__(self) -> None:
        check_shape("spread", self.spread, (len(self.names),))
        for table in (self.mean, self.slope):
            check_shape("a table of slopes", table, (len(self.slope), len(self.names)))

    @classmethod
    def fit(
        cls,
        names: Sequence[str],
        features: Features,
        label: Ints,
        classes: int,
        pull: Floats,
        curvature: Floats,
    ) -> Self:
        """One Newton step of ridge regression a class, from the loss's negative gradient and curvature."""
        table = np.array([features[name] for name in names], float).T
        spread, (mean, slope) = table.std(axis=0) + 1e-6, np.zeros((2, classes, len(names)))
        order = np.argsort(label, kind="stable")
        for c, rows in enumerate(np.split(order, np.searchsorted(label[order], np.arange(1, classes)))):
            if len(rows):
                mean[c] = np.average(table[rows], axis=0, weights=curvature[rows] + 1e-12)
                x = _standard(table[rows], mean[c], spread)
                slope[c] = np.linalg.solve(
                    (x.T * curvature[rows]) @ x + SHRINK * np.eye(len(names)), pull[rows] @ x
                )
        return cls(tuple(names), mean, spread, slope)

    def scaled(self, strength: float) -> Self:
        return msgspec.structs.replace(self, slope=self.slope * strength)

    def terms(self, features: Features, label: Ints) -> Floats:
        """(N, K) what each feature adds to each row."""
        table = np.array([features[name] for name in self.names]).T
        return _standard(table, self.mean[label], self.spread) * self.slope[label]


def _standard(table: Floats, mean: Floats, spread: Floats) -> Floats:
    return ((table - mean) / spread).clip(-3, 3)
