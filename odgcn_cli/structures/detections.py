"""Scored boxes, as columns.

N: rows. K: class scores kept for a row. E: evidence columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from odgcn_cli.structures.arrays import Bools, Floats, Ints, check_shape
from odgcn_cli.structures.boxes import xywh_to_xyxy


@dataclass(frozen=True, slots=True)
class Detections:
    """Detections on any number of images. Images and classes are positions in a table, never ids."""

    image: Ints  # (N,)
    label: Ints  # (N,)
    xywh: Floats  # (N, 4)
    score: Floats  # (N,) in 0..1
    source: Ints  # (N,) the input row that this row is, or that it was added for
    alt_label: Ints  # (N, K) the classes of the row's `class_scores`, padded with -1
    alt_score: Floats  # (N, K) their probabilities, padded with 0
    evidence: Floats  # (N, E) what a stage has found out about the row, for the stages after it

    def __post_init__(self) -> None:
        n = len(self.score)
        for name in ("image", "label", "score", "source"):
            check_shape(name, getattr(self, name), (n,))
        check_shape("xywh", self.xywh, (n, 4))
        check_shape("alt_label", self.alt_label, (n, self.alt_score.shape[-1]))
        check_shape("evidence", self.evidence, (n, self.evidence.shape[-1]))

    @classmethod
    def of(
        cls, image: Any, label: Any, xywh: Any, score: Any, alt_label: Any = None, alt_score: Any = None
    ) -> Self:
        """Build from array-likes, as the rows 0..N-1 of an input."""
        n = len(score)
        return cls(
            image=np.asarray(image, np.int64),
            label=np.asarray(label, np.int64),
            xywh=np.asarray(xywh, np.float64).reshape(n, 4),
            score=np.asarray(score, np.float64),
            source=np.arange(n),
            alt_label=np.asarray(np.empty((n, 0)) if alt_label is None else alt_label, np.int64),
            alt_score=np.asarray(np.empty((n, 0)) if alt_score is None else alt_score, np.float64),
            evidence=np.empty((n, 0), np.float32),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__slots__))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, name)[rows] for name in self.__slots__))

    def bare(self) -> Self:
        """Without the columns that only stages read."""
        empty = {name: getattr(self, name)[:, :0].copy() for name in ("alt_label", "alt_score", "evidence")}
        return replace(self, **empty)

    @property
    def xyxy(self) -> Floats:
        return xywh_to_xyxy(self.xywh)
