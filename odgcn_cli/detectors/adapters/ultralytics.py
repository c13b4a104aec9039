"""Ultralytics' models, through their own pre- and post-processing, so that `predict` gives the same boxes.

A: all the boxes that the network scored. C: classes. N: boxes kept.
"""

import hashlib
import logging
import platform
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torchvision  # noqa: F401  (Ultralytics uses its compiled NMS only if it is already imported)
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn.functional import one_hot
from ultralytics import YOLO
from ultralytics.models.rtdetr import RTDETRPredictor
from ultralytics.models.yolo.detect import DetectionPredictor
from ultralytics.nn.modules import Conv
from ultralytics.utils import ops
from ultralytics.utils.checks import check_imgsz
from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

from odgcn_cli.detectors.interface import Detector, ImageDetections, Size, class_scores_of
from odgcn_cli.detectors.settings import DetectorSettings, Overrides
from odgcn_cli.errors import InputError

log = logging.getLogger(__name__)
Model = TypeVar("Model")

TASKS = ("detect", "segment", "pose")


class UltralyticsDetector(Detector):
    def __init__(self, spec: str, asked: Overrides, device: torch.device) -> None:
        self.predictor, weights = _load(spec, asked, device)
        model, args = self.predictor.model, self.predictor.args
        if model.channels not in (1, 3):
            raise InputError(f"{spec} takes {model.channels} channels; only grey and colour are supported.")
        if hasattr(model, "imgsz") and not model.dynamic:  # an export runs at one size only
            args.imgsz = model.imgsz
        self.predictor.imgsz = height, width = check_imgsz(args.imgsz, stride=model.stride, min_dim=2)
        self.predictor.batch = ([""],)  # the paths that `postprocess` copies into its results
        selects = model.end2end or isinstance(self.predictor, RTDETRPredictor)
        if model.format == "pt" and model.end2end:
            model.model.set_head_attr(max_det=max(args.max_det, 300), agnostic_nms=args.agnostic_nms)
        elif model.format != "pt" and selects:
            log.info(
                f"{spec} was exported with its choice of boxes built in, so class_scores hold only each "
                "box's own class, and any floor of the export still applies."
            )
        if model.format == "pt" and device.type == "cpu":
            _fuse_activations(model.model)
        self.settings = DetectorSettings(
            family="ultralytics",
            spec=spec,
            digest=_digest(weights),
            floor=args.conf,
            max_boxes=args.max_det,
            size=width if width == height else None,
            nms_iou=None if selects else args.iou,
            class_names=dict(model.names),
        )

    def prepare(self, image: Image) -> Tensor:
        # Alone, an image is padded only as far as its own shape needs. A mixed list is made square.
        pixels = np.atleast_3d(
            np.asarray(image.convert("L") if self.predictor.model.channels == 1 else image)
        )
        return torch.from_numpy(np.array(self.predictor.pre_transform([pixels])[0]))

    def detect(self, batch: Tensor, sizes: Sequence[Size]) -> list[ImageDetections]:
        batch = batch.to(self.predictor.device).permute(0, 3, 1, 2).contiguous().float().div_(255)
        outputs = self.predictor.model(batch)
        detections = []
        for index, (width, height) in enumerate(sizes):
            # One image a call: past a time limit, Ultralytics' NMS leaves the rest of a batch empty.
            own = _first_tensor(outputs)[index : index + 1]
            [result] = self.predictor.postprocess(own, batch, [np.empty((height, width, 0))])
            rows, class_scores = result.boxes, _class_scores(self.predictor, outputs, batch, index, result)
            detections.append(
                ImageDetections.of((width, height), rows.xyxy, rows.conf, rows.cls, class_scores)
            )
        return detections


def _fuse_activations(network: Any) -> None:
    """Have oneDNN apply SiLU inside each convolution, as `torch.compile` would after minutes of compiling."""
    if platform.machine() not in ("x86_64", "AMD64") or not torch.backends.mkldnn.is_available():
        return

    def fused(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
        geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, conv.weight, conv.bias, *geometry, "swish", [], ""
        )

    for block in network.modules():
        parts = [type(part) for part in block.children()]
        if type(block) is Conv and parts == [nn.Conv2d, nn.SiLU]:  # with its batch norm already folded in
            block.forward = partial(fused, block.conv)


def with_class_scores(yolo: Model) -> Model:
    """Give this model's `Results` `class_scores`: (N, C), what `odgcn detect` writes and 0 elsewhere."""
    model: Any = yolo
    _check_task(model)
    if _add_class_scores not in model.callbacks["on_predict_start"]:
        model.add_callback("on_predict_start", _add_class_scores)
    return yolo


def _add_class_scores(predictor: Any) -> None:
    """Callbacks never see the network's output, so this one wraps the method that does."""

    def postprocess(outputs: Any, batch: Tensor, *args: Any, **kwargs: Any) -> Any:
        results = type(predictor).postprocess(predictor, outputs, batch, *args, **kwargs)
        for index, result in enumerate(results):
            result.class_scores = _class_scores(predictor, outputs, batch, index, result)
            result._keys = (*result._keys, "class_scores")  # so that a tracker's choice of rows carries them
        return results

    predictor.postprocess = postprocess


def _class_scores(predictor: Any, outputs: Any, batch: Tensor, index: int, result: Any) -> Tensor:
    model, rows, classes = predictor.model, result.boxes, len(result.names)
    is_rtdetr = isinstance(predictor, RTDETRPredictor)
    if model.format != "pt" and (model.end2end or is_rtdetr):
        return one_hot(rows.cls.long(), classes) * rows.conf[:, None].float()
    if is_rtdetr:
        cxcywh, logits = (output[0, index] for output in outputs[1][:2])
        scores, xyxy = logits.sigmoid(), ops.xywhn2xyxy(cxcywh.float(), *result.orig_shape[::-1])
    else:
        if model.end2end:  # its output is already a choice of boxes: decode them all again
            head = outputs[1].get("one2one", outputs[1])  # a prompt-free YOLOE runs one head only
            raw = model.model.model[-1]._inference(_of_image(head, index))[0].T
            xyxy = raw[:, :4].float().clone()
        else:
            raw = _first_tensor(outputs)[index].T  # (A, 4 + C + masks or keypoints)
            xyxy = ops.xywh2xyxy(raw[:, :4].float())
        scores, xyxy = raw[:, 4 : 4 + classes], ops.scale_boxes(batch.shape[2:], xyxy, result.orig_shape)
    return class_scores_of(rows.cls, rows.conf.float(), scores.float(), (rows.xyxy.float(), xyxy))


def _of_image(outputs: dict[str, Any], index: int) -> dict[str, Any]:
    """Flat tensors, such as a prompt-free YOLOE's choice of anchors, are the whole batch's."""
    return {
        name: value[index : index + 1] if getattr(value, "ndim", 0) > 1 else value
        for name, value in outputs.items()
    }


def _first_tensor(outputs: Any) -> Tensor:
    return outputs if isinstance(outputs, Tensor) else _first_tensor(outputs[0])


def _check_task(yolo: Any) -> None:
    if yolo.task not in TASKS:
        raise InputError(
            f"{yolo.model_name} is a model for `{yolo.task}`, which gives no upright boxes; "
            f"use one for {', '.join(TASKS)}."
        )


def _load(spec: str, asked: Overrides, device: torch.device) -> tuple[Any, Path]:
    """A predictor of boxes alone, with its model set up, and the file that the model came from."""
    # For any other name, Ultralytics would search the web, or take it for a server.
    if not Path(spec).exists() and f"{spec.removesuffix('.pt')}.pt" not in GITHUB_ASSETS_NAMES:
        raise InputError(f"{spec} does not exist, and is not the name of one of Ultralytics' models.")
    stated = {"imgsz": asked.size, "iou": asked.nms_iou, "nms": False if asked.nms_free else None}
    arguments: dict[str, Any] = {"conf": asked.floor_or_default, "max_det": asked.max_boxes_or_default}
    arguments |= {"mode": "predict", "rect": True, "save": False}
    arguments |= {name: value for name, value in stated.items() if value is not None}
    threads = torch.get_num_threads()
    try:
        yolo = YOLO(spec)
        _check_task(yolo)
        kind = RTDETRPredictor if type(yolo).__name__ == "RTDETR" else DetectionPredictor
        arguments["agnostic_nms"] = type(yolo).__name__ == "YOLOE"  # the default of its `predict`
        predictor = kind(overrides=yolo.overrides | arguments | {"device": device})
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


def _digest(weights: Path) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.is_file, [weights, *sorted(weights.rglob("*"))]):  # some exports are folders
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
