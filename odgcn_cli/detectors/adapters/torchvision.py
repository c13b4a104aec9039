"""torchvision's detectors, and those that `odgcn hkrm train` makes from their parts.

A: all the boxes that the network scored. C: labels, the background included. N: boxes kept.
"""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.models.detection.ssd import SSD
from torchvision.transforms.functional import pil_to_tensor

from odgcn_cli.detectors.adapters.finetuned import is_finetuned, load_finetuned
from odgcn_cli.detectors.adapters.torchvision_models import build_detector
from odgcn_cli.detectors.interface import Detector, ImageDetections, Size, class_scores_of, weights_digest
from odgcn_cli.detectors.settings import DetectorSettings, Overrides
from odgcn_cli.errors import InputError
from odgcn_cli.structures import Id

REGION_HEAD_PIXELS = 400_000  # an R-CNN scores as many regions at any size


class TorchvisionDetector(Detector):
    def __init__(self, spec: str, asked: Overrides, device: torch.device) -> None:
        model: Any
        if finetuned := is_finetuned(Path(spec)):
            model, classes = load_finetuned(Path(spec))
            names, self._class_ids = dict(enumerate(classes.names, 1)), classes.ids
        else:
            model, names = build_detector(spec)
            self._class_ids = ()
        transform = model.transform
        self.settings = DetectorSettings(
            family="finetuned" if finetuned else "torchvision",
            spec=spec,
            digest=weights_digest(model),
            floor=asked.floor_or_default,
            max_boxes=asked.max_boxes_or_default,
            size=transform.fixed_size[0] if transform.fixed_size else asked.size or transform.min_size[-1],
            nms_iou=selector_of(model).nms_thresh if asked.nms_iou is None else asked.nms_iou,
            class_names=names,
        )
        self._hold(with_settings(model, self.settings).to(device))

    @classmethod
    def around(cls, model: Any, settings: DetectorSettings) -> Self:
        """For a model that is loaded already, and has these settings. Hooks added to it later do not run."""
        detector = cls.__new__(cls)
        detector.settings, detector._class_ids = settings, ()
        detector._hold(_sharing_weights(model))
        return detector

    def _hold(self, model: Any) -> None:
        self.model, self.device = model, next(model.parameters()).device
        self.resizable = not model.transform.fixed_size
        if hasattr(model, "roi_heads"):
            self.fixed_pixels = REGION_HEAD_PIXELS

    def resized(self, size: int) -> Self:
        if not self.resizable:
            return super().resized(size)
        other = self.around(self.model, self.settings)
        _resize(other.model.transform, size)
        return other

    @property
    def class_ids(self) -> Sequence[Id]:
        return self._class_ids or super().class_ids

    def prepare(self, image: Image) -> Tensor:
        return pil_to_tensor(image)

    def detect(self, batch: Tensor, sizes: Sequence[Size]) -> list[ImageDetections]:
        outputs = self.model(list(batch.to(next(self.model.parameters()).device) / 255))
        return [
            ImageDetections.of(
                size, output["boxes"], output["scores"], output["labels"], output["class_scores"]
            )
            for size, output in zip(sizes, outputs, strict=True)
        ]


def with_settings[Model](detector: Model, settings: DetectorSettings) -> Model:
    """Make a torchvision detector give the candidates of these settings, each with its `class_scores`.

    Those are (N, C): what `odgcn detect` writes, by label, and 0 elsewhere.
    """
    if settings.family not in ("torchvision", "finetuned"):
        raise InputError(f"These settings are for {settings.spec}, which is not a torchvision model.")
    model: Any = detector
    selector = selector_of(model)
    selector.score_thresh, selector.nms_thresh = settings.floor, settings.nms_iou
    selector.detections_per_img = settings.max_boxes
    if settings.size and not model.transform.fixed_size:
        _resize(model.transform, settings.size)
    if "postprocess_detections" not in vars(selector):
        _add_class_scores(model)
    return detector


def _resize(transform: Any, size: int) -> None:
    transform.max_size = round(transform.max_size * size / transform.min_size[-1])
    transform.min_size = (size,)


def _sharing_weights(model: Any) -> Any:
    """A copy with a transform and hooks of its own."""
    other = copy(model)
    other._modules, other._forward_hooks = copy(model._modules), copy(model._forward_hooks)
    other.transform, other.training = copy(model.transform), False
    return other


def selector_of(model: Any) -> Any:
    """The module that turns scores into a choice of boxes."""
    return getattr(model, "roi_heads", model)


def _add_class_scores(model: Any) -> None:
    selector = selector_of(model)
    select = selector.postprocess_detections
    scores: list[Tensor] = []  # (A, C) for each image of the batch in hand

    def remember(*arguments: Any) -> Any:
        scores[:] = _all_scores(model, *arguments)
        return select(*arguments)

    def attach(_module: Any, _inputs: Any, outputs: list[dict[str, Tensor]]) -> None:
        for output, all_scores in zip(outputs, scores, strict=True) if scores else ():  # none in training
            output["class_scores"] = class_scores_of(output["labels"], output["scores"], all_scores)
        scores.clear()

    selector.postprocess_detections = remember
    model.register_forward_hook(attach)


def _all_scores(model: Any, head: Any, *arguments: Any) -> Sequence[Tensor]:
    """The scores that the model's `postprocess_detections` chooses from, given that method's arguments."""
    if isinstance(head, Tensor):  # the R-CNNs: all images' regions in one list
        proposals = arguments[1]
        return _without_background(head.softmax(-1)).split([len(boxes) for boxes in proposals])
    if isinstance(model, SSD):
        return _without_background(head["cls_logits"].softmax(-1)).unbind()
    scores = torch.cat(head["cls_logits"], dim=1).sigmoid_()
    if "bbox_ctrness" in head:  # FCOS
        scores = scores.mul_(torch.cat(head["bbox_ctrness"], dim=1).sigmoid()).sqrt_()
    return scores.unbind()


def _without_background(scores: Tensor) -> Tensor:
    return torch.nn.functional.pad(scores[..., 1:], (1, 0))
