"""What every adapter gives, and the pieces that they share.

N: boxes kept. A: all the boxes that the network scored. C: labels. K: class scores kept for a box.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import msgspec
import torch
from PIL.Image import Image
from torch import Tensor, nn

from odgcn_cli.detectors.settings import LEAST_CLASS_SCORE, TOP_CLASSES, DetectorSettings, Overrides
from odgcn_cli.structures import Id

Size = tuple[int, int]  # width and height


class ImageDetections(msgspec.Struct, frozen=True, array_like=True):
    """One image's boxes, in its own pixels and the detector's own labels."""

    size: Size
    xyxy: list[list[float]]  # (N, 4)
    score: list[float]  # (N,)
    label: list[int]  # (N,)
    alt_score: list[list[float]]  # (N, K) best first, padded with 0
    alt_label: list[list[int]]  # (N, K)

    @classmethod
    def of(cls, size: Size, xyxy: Tensor, score: Tensor, label: Tensor, class_scores: Tensor) -> Self:
        class_scores = nn.functional.pad(class_scores, (0, max(0, TOP_CLASSES - class_scores.shape[1])))
        columns = (xyxy, score, label.long(), *top_classes(class_scores))
        finite = xyxy.isfinite().all(dim=1)
        return cls(size, *(column[finite].tolist() for column in columns))


class Detector(ABC):
    settings: DetectorSettings

    @abstractmethod
    def __init__(self, spec: str, asked: Overrides, device: torch.device) -> None:
        """Load the model, and record in `settings` what it will really run with."""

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


def top_classes(class_scores: Tensor) -> tuple[Tensor, Tensor]:
    """(N, K) scores and labels, from (N, C). Ties go by label, which `topk` does not promise."""
    score, label = (each[:, :TOP_CLASSES] for each in class_scores.sort(dim=1, descending=True, stable=True))
    return score * (score >= LEAST_CLASS_SCORE), label


def class_scores_of(
    label: Tensor, score: Tensor, all_scores: Tensor, boxes: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """(N, C) the top class scores of the kept boxes, with 0 for the other classes.

    The libraries' own post-processing decides what is kept, and forgets which row of the (A, C) scores each
    box was. Its score identifies it. Low precision makes ties, which `boxes`, (N, 4) and (A, 4), can settle.
    """
    if not len(score):
        return all_scores[:0]
    near = (all_scores.amax(dim=1) >= 0.999 * score.min()).nonzero()[:, 0]
    miss = (all_scores[near].T[label.long()] - score[:, None]).abs()
    if boxes:  # scaled to count for less than the last bit of a score
        miss += 1e-16 * torch.cdist(boxes[0], boxes[1][near])
    vectors = all_scores[near[miss.argmin(dim=1)]]
    top_score, top_label = top_classes(vectors)
    return torch.zeros_like(vectors).scatter_(1, top_label, top_score)


def weights_digest(model: nn.Module, configuration: str = "") -> str:
    """Of how often each 16-bit word occurs, so that it outlasts a library that reorders or fuses layers."""
    words = torch.zeros(2**16, dtype=torch.int64)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            words += torch.bincount(tensor.cpu().flatten().view(torch.uint16).int(), minlength=len(words))
    return hashlib.sha256(configuration.encode() + words.numpy().tobytes()).hexdigest()[:16]
