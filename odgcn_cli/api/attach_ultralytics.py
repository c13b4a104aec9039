"""Refining inside an Ultralytics model's `predict`, `track` and `val`.

Its own predictor still makes the plain pass, so masks, keypoints and a tracker's features are its own.
"""

from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.engine.results import Boxes

from odgcn_cli.api.attach import refined_table, with_owners
from odgcn_cli.api.live import LiveRefiner
from odgcn_cli.detectors.adapters.ultralytics import UltralyticsDetector, file_digest
from odgcn_cli.detectors.adapters.ultralytics_cpu import fuse_activations, to_bfloat16
from odgcn_cli.detectors.adapters.ultralytics_outputs import (
    check_task,
    predicted_with,
    read_outputs,
    wrap_postprocess,
)
from odgcn_cli.detectors.batches import as_probabilities
from odgcn_cli.detectors.interface import ImageDetections
from odgcn_cli.detectors.loading import warn_of_other_weights
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError

if TYPE_CHECKING:
    from odgcn_cli.api.refining import Refiner


def attach_ultralytics(refiner: Refiner, yolo: Any, settings: DetectorSettings) -> None:
    check_task(yolo)
    arguments = settings.predict_arguments()
    if yolo.ckpt_path and Path(yolo.ckpt_path).exists():
        warn_of_other_weights(settings, file_digest(Path(yolo.ckpt_path)), yolo.ckpt_path)
    yolo.overrides |= {name: arguments[name] for name in ("imgsz", "iou", "nms") if name in arguments}
    others = [f for f in yolo.callbacks["on_predict_start"] if getattr(f, "func", None) is not _start]
    yolo.callbacks["on_predict_start"] = [partial(_start, refiner, yolo, settings), *others]
    yolo.predictor, yolo.val = None, partial(_val, yolo)


def _start(refiner: Refiner, yolo: Any, settings: DetectorSettings, predictor: Any) -> None:
    refiner.settings_check.see(predicted_with(predictor) | {"conf": settings.floor})
    if not hasattr(predictor, "refines"):
        if not predictor.args.compile:
            fuse_activations(predictor.model)  # the predictor has its own copy of the network
        detector = UltralyticsDetector.around(yolo, predictor.model, settings)
        if settings.view.bfloat16 and detector.has_bfloat16:
            to_bfloat16(predictor.model.model)
        predictor.refines = LiveRefiner(refiner, [detector])
        wrap_postprocess(predictor, partial(_postprocess, predictor, settings))


def _postprocess(
    predictor: Any, settings: DetectorSettings, outputs: Any, batch: Tensor, pictures: Any, **options: Any
) -> list[Any]:
    asked, features = predictor.args, None
    predictor.args = copy(asked)
    predictor.args.conf, predictor.args.max_det = settings.floor, settings.max_boxes
    predictor.args.classes = None
    try:
        results = type(predictor).postprocess(predictor, outputs, batch, pictures, **options)
        features, cut = getattr(predictor, "_feats", None), _least_score(predictor, asked)
        more = [read_outputs(predictor, outputs, batch, n, result) for n, result in enumerate(results)]
        return [_refined(predictor.refines, asked, cut, *each) for each in zip(results, more, strict=True)]
    finally:
        predictor.args, predictor._feats = asked, features  # the views set off a tracker's hook too


def _least_score(predictor: Any, asked: Any) -> float:
    """Ultralytics' default tracker keeps tracks alive on weaker boxes, and applies `conf` itself."""
    trackers = getattr(predictor, "trackers", ()) if (asked.mode, asked.task) == ("track", "detect") else ()
    return min(asked.conf, getattr(trackers[0], "recovery_floor", 1)) if trackers else asked.conf


def _refined(live: LiveRefiner, asked: Any, cut: float, result: Any, more: Any) -> Any:
    boxes, (height, width) = result.boxes, result.orig_shape
    first = ImageDetections.of((width, height), boxes.xyxy, boxes.conf, boxes.cls, *more)
    picture = np.atleast_3d(result.orig_img)[..., :3][..., ::-1]  # it holds grey, BGR or BGRA
    table = refined_table(live, picture, as_probabilities(first, str(asked.model)), cut)
    if asked.classes is not None:
        table = table[torch.isin(table[:, 5], torch.tensor(asked.classes))]
    table, refined = table[: asked.max_det].to(boxes.data.device), result.new()
    shaped, features = result.masks is not None or result.keypoints is not None, vars(result).get("feats")
    if shaped or features is not None:
        table, owner = with_owners(table, boxes.xyxy, strict=shaped)
        refined = result[owner]
        if features is not None:
            refined.feats = features[owner] if len(owner) else []
    refined.boxes = Boxes(table, result.orig_shape)
    return refined


def _val(yolo: Any, validator: Any = None, **options: Any) -> Any:
    """Ultralytics' own `val`, given the boxes of the refined `predict`."""
    if yolo.task != "detect":
        raise InputError(f"An attached model's `val` scores boxes alone, and this one is for `{yolo.task}`.")

    class Refined(validator or yolo.task_map["detect"]["validator"]):  # type: ignore[misc]
        def update_metrics(self, _: Any, batch: dict[str, Any]) -> None:
            super().update_metrics(
                list(map(self._boxes, batch["im_file"], batch["ratio_pad"], strict=True)), batch
            )

        def _boxes(self, path: str, ratio_pad: Any) -> dict[str, Tensor]:
            shared = {name: getattr(self.args, name) for name in ("conf", "max_det", "classes", "device")}
            [result] = yolo.predict(path, verbose=False, **shared)
            (down, across), pad = ratio_pad
            table = result.boxes.data.to(self.device)
            xyxy = table[:, :4] * table.new_tensor([across, down] * 2) + table.new_tensor([*pad] * 2)
            return {"bboxes": xyxy, "conf": table[:, 4], "cls": table[:, 5].clone(), "extra": table[:, 6:]}

    return type(yolo).val(yolo, Refined, **options)
