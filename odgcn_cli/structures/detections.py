"""Scored boxes, as columns.

N: rows. K: class scores kept for a row. I: images.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from odgcn_cli.structures.arrays import Bools, Floats, Ints, check_shape
from odgcn_cli.structures.boxes import xywh_to_xyxy
from odgcn_cli.structures.masks import MaskOverlaps

COLUMNS = ("image", "label", "xywh", "score", "row", "source", "alt_label", "alt_score")


@dataclass(frozen=True, slots=True)
class Detections:
    """Detections on any number of images. Images and classes are positions in a table, never ids."""

    image: Ints  # (N,)
    label: Ints  # (N,)
    xywh: Floats  # (N, 4)
    score: Floats  # (N,) in 0..1
    row: Ints  # (N,) the input row that this row is, or that it was added for
    source: Ints  # (N,) which file, detector or view it came from
    alt_label: Ints  # (N, K) the classes of the row's `class_scores`, padded with -1
    alt_score: Floats  # (N, K) their probabilities, padded with 0
    # What a detector or a stage knows of each row, (N,), or of each of its edges, (N, 4).
    extra: dict[str, Floats] = field(default_factory=dict)
    image_sizes: Floats | None = None  # (I, 2) width and height, where the input gives them
    masks: MaskOverlaps | None = None  # by `row`, for mask AP

    @classmethod
    def of(
        cls, image: Any, label: Any, xywh: Any, score: Any, alt_label: Any = None, alt_score: Any = None
    ) -> Self:
        """Build from array-likes, as the rows 0..N-1 of an input."""
        n = len(score)
        detections = cls(
            image=np.asarray(image, np.int64),
            label=np.asarray(label, np.int64),
            xywh=np.asarray(xywh, np.float64).reshape(n, 4),
            score=np.asarray(score, np.float64),
            row=np.arange(n),
            source=np.zeros(n, np.uint8),
            alt_label=np.asarray(np.empty((n, 0)) if alt_label is None else alt_label, np.int64),
            alt_score=np.asarray(np.empty((n, 0)) if alt_score is None else alt_score, np.float64),
        )
        for name in ("image", "label", "score"):
            check_shape(name, getattr(detections, name), (n,))
        check_shape("alt_label", detections.alt_label, (n, detections.alt_score.shape[-1]))
        return detections

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Parts that have the same columns, and one table of images."""
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS}
        extra = {name: np.concatenate([part.extra[name] for part in parts]) for name in parts[0].extra}
        return cls(**columns, extra=extra, image_sizes=parts[0].image_sizes, masks=parts[0].masks)

    @classmethod
    def stack(cls, sources: Sequence[Self]) -> Self:
        """The rows of several sources, by image, and numbered afresh. A column that one lacks is 0 there."""
        width = max(rows.alt_label.shape[1] for rows in sources)
        shapes = {name: column.shape[1:] for rows in sources for name, column in rows.extra.items()}
        parts = [
            replace(
                rows.with_extra(shapes),
                source=np.full(len(rows), source, np.uint8),
                alt_label=np.hstack(
                    [rows.alt_label, np.full((len(rows), width - rows.alt_label.shape[1]), -1)]
                ),
                alt_score=np.hstack([rows.alt_score, np.zeros((len(rows), width - rows.alt_score.shape[1]))]),
            )
            for source, rows in enumerate(sources)
        ]
        joined = cls.join(parts)
        return replace(
            joined[np.argsort(joined.image, kind="stable")], row=np.arange(len(joined)), masks=None
        )

    def with_extra(self, shapes: Mapping[str, tuple[int, ...]]) -> Self:
        """With just these extra columns, given as the shape of one row's; those that it lacks are 0."""
        absent = {n: np.zeros((len(self), *s), np.float32) for n, s in shapes.items() if n not in self.extra}
        columns = self.extra | absent
        return replace(self, extra={name: columns[name] for name in shapes})

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        columns = {name: getattr(self, name)[rows] for name in COLUMNS}
        extra = {name: column[rows] for name, column in self.extra.items()}
        return type(self)(**columns, extra=extra, image_sizes=self.image_sizes, masks=self.masks)

    def of_source(self, source: int) -> Self:
        return self[self.source == source] if source or self.source.any() else self

    def bare(self) -> Self:
        """Without the columns that only stages read."""
        return replace(
            self, alt_label=self.alt_label[:, :0].copy(), alt_score=self.alt_score[:, :0].copy(), extra={}
        )

    @property
    def xyxy(self) -> Floats:
        return xywh_to_xyxy(self.xywh)
