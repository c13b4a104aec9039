"""Hugging Face's object detectors: DETR and its descendants, which score a fixed set of queries.

Q: queries. C: classes.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import box_convert
from transformers import AutoImageProcessor, AutoModelForObjectDetection
from transformers.utils import logging as their_logging

from odgcn_cli.detectors.interface import Detector, ImageDetections, Size, weights_digest
from odgcn_cli.detectors.settings import DetectorSettings, Overrides
from odgcn_cli.errors import InputError


class TransformersDetector(Detector):
    fixed_pixels = 10_000  # its time follows its pixels closely

    def __init__(self, spec: str, asked: Overrides, device: torch.device) -> None:
        model, self.processor = _load(spec)
        digest = weights_digest(model, self.processor.to_json_string())
        self.model, self.device = model.eval().to(device), device
        self.size, side = _sized(dict(self.processor.size or {}), _whole_windows(model.config, asked.size))
        self.settings = DetectorSettings(
            family="transformers",
            spec=spec,
            digest=digest,
            floor=asked.floor_or_default,
            max_boxes=asked.max_boxes_or_default,
            size=side,
            class_names={int(label): name for label, name in model.config.id2label.items() if name != "N/A"},
        )
        self.resizable = side is not None

    def resized(self, size: int) -> Self:
        other = copy(self)
        other.size = _sized(self.size, _whole_windows(self.model.config, size))[0]
        return other

    def prepare(self, image: Image) -> Tensor:
        # Boxes are fractions of the input, so padding it to a fixed size would shift them.
        inputs = self.processor(images=image, size=self.size or None, do_pad=False, return_tensors="pt")
        return inputs["pixel_values"][0]

    def detect(self, batch: Tensor, sizes: Sequence[Size]) -> list[ImageDetections]:
        outputs = self.model(pixel_values=batch.to(self.device))
        return list(map(self._choose, outputs.logits, outputs.pred_boxes, sizes, strict=True))

    def _choose(self, logits: Tensor, cxcywh: Tensor, size: Size) -> ImageDetections:
        """As the library's post-processing does, but keeping hold of each box's query."""
        classes = self.model.config.num_labels
        if logits.shape[1] > classes:  # the last output is "no object", and a query has one class
            scores = logits.softmax(-1)[:, :-1]  # (Q, C)
            rivals = scores.where(scores == scores.amax(1, keepdim=True), 0)
        else:  # classes are scored apart, and a query can come out several times
            rivals = scores = logits.sigmoid()
        score, index = rivals.flatten().topk(min(self.settings.max_boxes, rivals.numel()))
        keep = score > self.settings.floor
        query, label = index[keep] // classes, index[keep] % classes
        xyxy = box_convert(cxcywh[query], "cxcywh", "xyxy") * cxcywh.new_tensor(size * 2)
        return ImageDetections.of(size, xyxy, score[keep], label, scores[query])


def _whole_windows(config: Any, side: int | None) -> int | None:
    """The nearest side whose patches RF-DETR's backbone can divide among its windows."""
    backbone: Any = getattr(config, "backbone_config", None)
    if not side or getattr(backbone, "model_type", "") != "rf_detr_dinov2":
        return side
    patches, windows = side // backbone.patch_size, backbone.num_windows
    if patches and not patches % windows:
        return side
    return max(1, round(patches / windows)) * windows * backbone.patch_size


def _sized(size: dict[str, int], asked: int | None) -> tuple[dict[str, int], int | None]:
    """The processor's sizes, scaled so that the shortest is as asked, and that shortest."""
    side = min(size.values(), default=None)
    if not (side and asked):
        return size, side
    return {name: round(value * asked / side) for name, value in size.items()}, asked


def _load(spec: str) -> tuple[Any, Any]:
    verbosity, bars = their_logging.get_verbosity(), their_logging.is_progress_bar_enabled()
    their_logging.set_verbosity_error()
    their_logging.disable_progress_bar()
    try:
        model, report = AutoModelForObjectDetection.from_pretrained(
            spec, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        processor = AutoImageProcessor.from_pretrained(spec, trust_remote_code=False)
    except Exception as error:  # the library and the hub's client raise many kinds, with no base in common
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"{spec} cannot be loaded as a Hugging Face object detector: {reason}") from error
    finally:
        their_logging.set_verbosity(verbosity)
        if bars:
            their_logging.enable_progress_bar()
    if missing := sorted(report["missing_keys"]):  # the library would run with random ones
        raise InputError(
            f"{spec} is not a trained detector: it lacks {len(missing)} weights, such as {missing[0]}."
        )
    if model.config.model_type.startswith("pp_ocr"):
        raise InputError(
            f"{spec} finds text as a map of pixels; only detectors that score boxes are supported."
        )
    return model, processor
