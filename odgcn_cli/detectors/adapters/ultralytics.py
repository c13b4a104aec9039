"""Ultralytics' models, through their own pre- and post-processing, so that `predict` gives the same boxes."""

import hashlib
import logging
from collections.abc import Sequence
from copy import copy, deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torchvision  # noqa: F401  (Ultralytics uses its compiled NMS only if it is already imported)
from PIL.Image import Image
from torch import Tensor
from ultralytics import YOLO
from ultralytics.models.rtdetr import RTDETRPredictor
from ultralytics.models.yolo.detect import DetectionPredictor
from ultralytics.utils.checks import check_imgsz
from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

from odgcn_cli.detectors.adapters.ultralytics_cpu import fuse_activations, suits_bfloat16, to_bfloat16
from odgcn_cli.detectors.adapters.ultralytics_outputs import check_task, first_tensor, read_outputs
from odgcn_cli.detectors.interface import Detector, ImageDetections, Size
from odgcn_cli.detectors.settings import DetectorSettings, Overrides
from odgcn_cli.errors import InputError

log = logging.getLogger(__name__)


class UltralyticsDetector(Detector):
    val_nms_iou = 0.7

    def __init__(self, spec: str, asked: Overrides, device: torch.device) -> None:
        predictor, weights = _load(spec, asked, device)
        model, args = predictor.model, predictor.args
        if model.channels not in (1, 3):
            raise InputError(f"{spec} takes {model.channels} channels; only grey and colour are supported.")
        self._hold(predictor)
        height, width = predictor.imgsz
        selects = model.end2end or isinstance(self.predictor, RTDETRPredictor)
        if model.format == "pt" and model.end2end:
            model.model.set_head_attr(max_det=max(args.max_det, 300), agnostic_nms=args.agnostic_nms)
        elif model.format != "pt" and selects:
            log.info(
                f"{spec} was exported with its choice of boxes built in, so class_scores hold only each "
                "box's own class, and any floor of the export still applies."
            )
        fuse_activations(model)
        self.settings = DetectorSettings(
            family="ultralytics",
            spec=spec,
            digest=file_digest(weights),
            floor=args.conf,
            max_boxes=args.max_det,
            size=width if width == height else None,
            nms_iou=None if selects else args.iou,
            class_names=dict(model.names),
        )

    @classmethod
    def around(cls, yolo: Any, backend: Any, settings: DetectorSettings) -> Self:
        """For a model whose own predictor has set up its `backend` already."""
        detector, predictor = cls.__new__(cls), _box_predictor(yolo, settings.predict_arguments())
        predictor.model, predictor.device, detector.settings = backend, backend.device, settings
        detector._hold(predictor)
        return detector

    def _hold(self, predictor: Any) -> None:
        model, self.predictor, self.device = predictor.model, predictor, predictor.device
        fixed = hasattr(model, "imgsz") and not model.dynamic  # an export runs at one size only
        size = model.imgsz if fixed else predictor.args.imgsz
        predictor.imgsz = check_imgsz(size, stride=model.stride, min_dim=2)
        predictor.batch = ([""],)  # the paths that `postprocess` copies into its results
        self.resizable, self.has_bfloat16 = not fixed, suits_bfloat16(model)
        self._network, self._bfloat16_network = model, cache(lambda: to_bfloat16(deepcopy(model.model)))
        self.can_augment = (
            model.format == "pt" and type(model.model).__name__ == "DetectionModel" and not model.end2end
        )

    def resized(self, size: int) -> Self:
        if not self.resizable:
            return super().resized(size)
        other = copy(self)
        other.predictor = copy(self.predictor)
        other.predictor.imgsz = check_imgsz(size, stride=self.predictor.model.stride, min_dim=2)
        return other

    def augmented(self) -> Self:
        other = copy(self)
        other._network = partial(self._network, augment=True)
        return other

    def with_nms(self, iou: float) -> Self:
        other = copy(self)
        other.predictor = copy(self.predictor)
        other.predictor.args = copy(self.predictor.args)
        other.predictor.args.iou = iou
        return other

    def in_bfloat16(self) -> Self:
        if not self.has_bfloat16:
            return super().in_bfloat16()
        other = copy(self)
        other._network = self._bfloat16_network()
        return other

    def prepare(self, image: Image) -> Tensor:
        # Alone, an image is padded only as far as its own shape needs. A mixed list is made square.
        pixels = np.atleast_3d(
            np.asarray(image.convert("L") if self.predictor.model.channels == 1 else image)
        )
        return torch.from_numpy(np.array(self.predictor.pre_transform([pixels])[0]))

    def detect(self, batch: Tensor, sizes: Sequence[Size]) -> list[ImageDetections]:
        batch = batch.to(self.device).permute(0, 3, 1, 2).contiguous()
        batch = (batch.half() if self.predictor.model.fp16 else batch.float()).div_(255)
        outputs = self._network(batch)
        detections = []
        for index, (width, height) in enumerate(sizes):
            # One image a call: past a time limit, Ultralytics' NMS leaves the rest of a batch empty.
            own = first_tensor(outputs)[index : index + 1]
            [result] = self.predictor.postprocess(own, batch, [np.empty((height, width, 0))])
            rows, more = result.boxes, read_outputs(self.predictor, outputs, batch, index, result)
            detections.append(ImageDetections.of((width, height), rows.xyxy, rows.conf, rows.cls, *more))
        return detections


def _box_predictor(yolo: Any, arguments: dict[str, Any]) -> Any:
    kind = RTDETRPredictor if type(yolo).__name__ == "RTDETR" else DetectionPredictor
    agnostic = type(yolo).__name__ == "YOLOE"  # the default of its `predict`
    usual = {"mode": "predict", "rect": True, "save": False, "agnostic_nms": agnostic}
    return kind(overrides=yolo.overrides | usual | arguments)


def _load(spec: str, asked: Overrides, device: torch.device) -> tuple[Any, Path]:
    """A predictor of boxes alone, with its model set up, and the file that the model came from."""
    # For any other name, Ultralytics would search the web, or take it for a server.
    if not Path(spec).exists() and f"{spec.removesuffix('.pt')}.pt" not in GITHUB_ASSETS_NAMES:
        raise InputError(f"{spec} does not exist, and is not the name of one of Ultralytics' models.")
    stated = {"imgsz": asked.size, "iou": asked.nms_iou, "nms": False if asked.nms_free else None}
    arguments: dict[str, Any] = {"conf": asked.floor_or_default, "max_det": asked.max_boxes_or_default}
    arguments |= {name: value for name, value in stated.items() if value is not None}
    threads = torch.get_num_threads()
    try:
        yolo = YOLO(spec)
        check_task(yolo)
        predictor = _box_predictor(yolo, arguments | {"device": device})
        predictor.setup_model(yolo.model, verbose=False)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{spec} needs a package that is not installed: {error}.") from error
    except Exception as error:  # each runtime that Ultralytics calls has errors of its own
        raise InputError(f"{spec} cannot be loaded: {_reason(error)}") from error
    finally:
        torch.set_num_threads(threads)  # Ultralytics sets its own count, which would not heed torchrun's
    return predictor, Path(yolo.ckpt_path)


def _reason(error: Exception) -> str:
    if "references types outside" in str(error):
        return (
            "it is not a checkpoint of Ultralytics' own layers, and loading anything else can run code. "
            "If you trust the file, set ULTRALYTICS_SAFE_LOAD=0."
        )
    return str(error).removeprefix("ERROR ❌️ ").partition("\n")[0] or type(error).__name__


def file_digest(weights: Path) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.is_file, [weights, *sorted(weights.rglob("*"))]):  # some exports are folders
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
