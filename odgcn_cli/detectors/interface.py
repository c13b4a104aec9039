"""What every adapter gives, and the pieces that they share.

N: boxes kept. A: all the boxes that the network scored. C: labels. K: class scores kept for a box.
"""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Self

import msgspec
import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from odgcn_cli.detectors.byproducts import STORED, WIDTH
from odgcn_cli.detectors.settings import LEAST_CLASS_SCORE, TOP_CLASSES, DetectorSettings
from odgcn_cli.errors import InputError
from odgcn_cli.structures import Floats, Id, Ints
from odgcn_cli.structures.kernels import kernel

log = logging.getLogger(__name__)

Size = tuple[int, int]  # width and height

GPU_BATCH = 16  # on a CPU, batches only push the work out of the cache
_LISTS = ("xyxy", "score", "label", "alt_score", "alt_label")


class ImageDetections(msgspec.Struct, frozen=True, array_like=True):
    """One image's boxes, in its own pixels and the detector's own labels."""

    size: Size
    xyxy: list[list[float]]  # (N, 4)
    score: list[float]  # (N,)
    label: list[int]  # (N,)
    alt_score: list[list[float]]  # (N, K) best first, padded with 0
    alt_label: list[list[int]]  # (N, K)
    byproducts: bytes | None = None  # the table of byproducts.py, if the detector has any

    @classmethod
    def of(
        cls,
        size: Size,
        xyxy: Tensor,
        score: Tensor,
        label: Tensor,
        class_scores: Tensor,
        byproducts: Floats | None = None,
    ) -> Self:
        class_scores = nn.functional.pad(class_scores, (0, max(0, TOP_CLASSES - class_scores.shape[1])))
        columns = (xyxy, score, label.long(), *top_classes(class_scores))
        table = None if byproducts is None else byproducts.tobytes()
        every = cls(size, **{n: c.tolist() for n, c in zip(_LISTS, columns, strict=True)}, byproducts=table)
        finite = xyxy.isfinite().all(dim=1).cpu().numpy()
        return every if finite.all() else every.take(np.flatnonzero(finite))

    @classmethod
    def join(cls, parts: Sequence[Self], size: Size) -> Self:
        lists = {name: [row for part in parts for row in getattr(part, name)] for name in _LISTS}
        table = None if parts[0].byproducts is None else b"".join(part.byproducts or b"" for part in parts)
        return cls(size, **lists, byproducts=table)

    def take(self, rows: Ints) -> Self:
        lists, table = {name: [getattr(self, name)[n] for n in rows] for name in _LISTS}, self.byproduct_table
        return type(self)(self.size, **lists, byproducts=None if table is None else table[rows].tobytes())

    @property
    def corners(self) -> Floats:
        return np.array(self.xyxy, float).reshape(-1, 4)

    @property
    def byproduct_table(self) -> Floats | None:
        return None if self.byproducts is None else np.frombuffer(self.byproducts, STORED).reshape(-1, WIDTH)


class Detector(ABC):
    """An adapter loads its model from a name, `Overrides` and a device."""

    settings: DetectorSettings  # what it really runs with
    device: torch.device
    resizable = False
    can_augment = False
    has_bfloat16 = False
    val_nms_iou: float | None = None  # where its library validates at another IoU than it predicts at
    fixed_pixels = 60_000  # on a CPU, a pass costs as much as its input's pixels and this many more

    def resized(self, size: int) -> Self:
        """The same network, at another input size."""
        raise InputError(
            f"The model also runs its detector at size {size}, and {self.settings.spec} has one size only. "
            "Train on that detector itself, or export it with dynamic=True."
        )

    def augmented(self) -> Self:
        """With its library's own test-time augmentation, if it `can_augment`."""
        raise NotImplementedError

    def with_nms(self, iou: float) -> Self:
        """With another IoU for its NMS, if it has a `val_nms_iou`."""
        raise NotImplementedError

    def in_bfloat16(self) -> Self:
        """The same network, and quicker if it `has_bfloat16`. Else the boxes are as good, and come later."""
        if self.device.type == "cpu":
            _say_slower()
        return self

    @property
    def class_ids(self) -> Sequence[Id]:
        """The id to write for each of `settings.class_names`, unless ground truth or a model has others."""
        return list(self.settings.class_names)

    @abstractmethod
    def prepare(self, image: Image) -> Tensor:
        """The input for one RGB image. Runs on the decoding threads."""

    @abstractmethod
    def detect(self, batch: Tensor, sizes: Sequence[Size]) -> list[ImageDetections]:
        """Run on stacked inputs, which had these sizes as images."""


@cache
def _say_slower() -> None:
    log.warning(
        "The model's views were budgeted in bfloat16, which this CPU or export lacks, so they take up to "
        "twice their share of the time. Train on this machine to keep to the budget."
    )


def top_classes(class_scores: Tensor) -> tuple[Tensor, Tensor]:
    """(N, K) scores and labels, from (N, C). Ties go by label, which `topk` does not promise."""
    score, label = (each[:, :TOP_CLASSES] for each in class_scores.sort(dim=1, descending=True, stable=True))
    return score * (score >= LEAST_CLASS_SCORE), label


def class_scores_of(
    label: Tensor, score: Tensor, all_scores: Tensor, boxes: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """(N, C) the top class scores of the kept boxes, with 0 for the other classes."""
    near = reaching(all_scores, score.min() if len(score) else np.inf)
    kept, every = boxes or (score.new_zeros(len(score), 0), score.new_zeros(len(all_scores), 0))
    columns = (score, kept, all_scores[near], every[near])
    rows = rows_of(label.long().cpu().numpy(), *(each.detach().float().cpu().numpy() for each in columns))
    return only_top(all_scores[near[rows]])


def reaching(all_scores: Tensor, floor: Tensor | float) -> Tensor:
    """The rows of (A, C) scores that a box kept at this floor can have been, allowing for rounding."""
    return (all_scores.amax(dim=1) >= 0.999 * floor).nonzero()[:, 0]


def only_top(class_scores: Tensor) -> Tensor:
    top_score, top_label = top_classes(class_scores)
    return torch.zeros_like(class_scores).scatter_(1, top_label, top_score)


def rows_of(label: Ints, score: Floats, xyxy: Floats, all_scores: Floats, all_xyxy: Floats) -> Ints:
    """(N,) which row of the (A, C) scores each kept box was.

    The libraries' own post-processing decides what is kept, and forgets that. A box's score identifies it.
    Low precision makes ties, which the corners settle, if there are any.
    """
    rows = np.zeros(len(label), np.int64)
    _find_rows(*map(np.ascontiguousarray, (label, score, xyxy, all_scores, all_xyxy)), rows)
    return rows


@kernel
def _find_rows(
    label: Ints, score: Floats, xyxy: Floats, all_scores: Floats, all_xyxy: Floats, rows: Ints
) -> None:
    for n in range(len(rows)):
        least, nearest = np.inf, np.inf
        for a in range(len(all_scores)):
            miss = abs(all_scores[a, label[n]] - score[n])
            if miss <= least:
                distance = 0.0
                for e in range(xyxy.shape[1]):
                    distance += abs(xyxy[n, e] - all_xyxy[a, e])
                if miss < least or distance < nearest:
                    rows[n], least, nearest = a, miss, distance


def weights_digest(model: nn.Module, configuration: str = "") -> str:
    """Of how often each 16-bit word occurs, so that it outlasts a library that reorders or fuses layers."""
    words = torch.zeros(2**16, dtype=torch.int64)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            words += torch.bincount(tensor.cpu().flatten().view(torch.uint16).int(), minlength=len(words))
    return hashlib.sha256(configuration.encode() + words.numpy().tobytes()).hexdigest()[:16]
