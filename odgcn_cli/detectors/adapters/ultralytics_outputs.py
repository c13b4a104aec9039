"""What an Ultralytics network says of each kept box, beyond what its `Results` hold.

A: all the boxes that the network scored. M: those near or above the floor. C: classes. N: boxes kept.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from ultralytics.engine.results import BaseTensor, Results
from ultralytics.models.rtdetr import RTDETRPredictor
from ultralytics.utils import ops

from odgcn_cli.detectors.byproducts import describe
from odgcn_cli.detectors.interface import class_scores_of, only_top, reaching, rows_of
from odgcn_cli.errors import InputError
from odgcn_cli.structures import Floats

TASKS = ("detect", "segment", "pose")


class ScoredResults(Results):
    """Keeps its columns through indexing, `.cpu()` and the like, all of which go through `_apply`."""

    class_scores: Any  # (N, C)
    byproducts: Any  # (N, F) or None
    predicted_with: dict[str, Any]  # as in `predict_arguments`

    def _apply(self, fn: str, *args: Any, **kwargs: Any) -> Any:
        def applied(table: Any) -> Any:
            return getattr(BaseTensor(table, self.orig_shape), fn)(*args, **kwargs).data

        out = super()._apply(fn, *args, **kwargs)
        out.__class__, out.predicted_with = type(self), self.predicted_with
        out.class_scores = applied(self.class_scores)
        out.byproducts = None if self.byproducts is None else applied(self.byproducts)
        return out


def with_class_scores[Model](yolo: Model) -> Model:
    """Give this model's `Results` `class_scores`: (N, C), what `odgcn detect` writes and 0 elsewhere."""
    model: Any = yolo
    check_task(model)
    if _add_class_scores not in model.callbacks["on_predict_start"]:
        model.add_callback("on_predict_start", _add_class_scores)
    return yolo


def wrap_postprocess(predictor: Any, wrapper: Any) -> None:
    """Callbacks never see the network's output, so `wrapper` stands in for the method that does.

    TrackTrack wraps that method too, and puts back what it found at the start of each call.
    """
    if hasattr(predictor, "_orig_postprocess"):
        del predictor._orig_postprocess
        rewrap = predictor.trackers[0].setup_predictor
    else:
        rewrap = None

    def postprocess(*arguments: Any, **options: Any) -> Any:
        if "iou" in options:  # TrackTrack's second, looser NMS, which has only part of the output
            return type(predictor).postprocess(predictor, *arguments, **options)
        return wrapper(*arguments, **options)

    predictor.postprocess = postprocess
    if rewrap:
        rewrap(predictor)


def _add_class_scores(predictor: Any) -> None:
    def postprocess(outputs: Any, batch: Tensor, *args: Any, **kwargs: Any) -> Any:
        results = type(predictor).postprocess(predictor, outputs, batch, *args, **kwargs)
        for index, result in enumerate(results):
            class_scores, byproducts = read_outputs(predictor, outputs, batch, index, result)
            result.class_scores = only_top(class_scores).to(result.boxes.data.device)
            result.byproducts = None if byproducts is None else torch.from_numpy(byproducts)
            result.__class__, result.predicted_with = ScoredResults, predicted_with(predictor)
        return results

    if not hasattr(predictor, "refines"):
        wrap_postprocess(predictor, postprocess)


def predicted_with(predictor: Any) -> dict[str, Any]:
    args = predictor.args
    return {"conf": args.conf, "imgsz": max(predictor.imgsz), "iou": args.iou, "tile": bool(args.tile)}


def read_outputs(
    predictor: Any, outputs: Any, batch: Tensor, index: int, result: Any
) -> tuple[Tensor, Floats | None]:
    """One image's (N, C) class scores, and its table of byproducts if the network is a dense one.

    A dense network's scores are whole: the caller cuts them to the top ones.
    """
    model, rows, classes = predictor.model, result.boxes, len(result.names)
    label, score, is_rtdetr = rows.cls.long(), rows.conf.float(), isinstance(predictor, RTDETRPredictor)
    if model.format != "pt" and (model.end2end or is_rtdetr):
        return one_hot(label, classes) * score[:, None], None
    if is_rtdetr:
        cxcywh, logits = (output[0, index] for output in outputs[1][:2])
        xyxy = ops.xywhn2xyxy(cxcywh.float(), *result.orig_shape[::-1])
        return class_scores_of(label, score, logits.sigmoid().float(), (rows.xyxy.float(), xyxy)), None
    head = _head(outputs, "one2one" if model.end2end else "one2many") if model.format == "pt" else {}
    if model.end2end:  # its output is already a choice of boxes: decode them all again
        raw = model.model.model[-1]._inference(_of_image(head, index))[0]
    else:
        raw = first_tensor(outputs)[index]  # (4 + C + masks or keypoints, A)
    anchors = reaching(raw[4 : 4 + classes].T, predictor.args.conf)
    near = raw.T[anchors].float().cpu().numpy()  # on so few rows, NumPy is several times as quick
    xyxy = near[:, :4].copy() if model.end2end else ops.xywh2xyxy(near[:, :4])
    scores, xyxy = near[:, 4 : 4 + classes], ops.scale_boxes(batch.shape[2:], xyxy, result.orig_shape)
    labels, table = label.cpu().numpy(), rows.data.float().cpu().numpy()
    kept, bins = rows_of(labels, table[:, 4], table[:, :4], scores, xyxy), None
    if "boxes" in head and head["boxes"].shape[1] > 4 and head["boxes"].shape[2] == raw.shape[1]:
        bins = head["boxes"][index].T[anchors[kept]].unflatten(1, (4, -1)).float().cpu().numpy()
    return torch.from_numpy(scores[kept]), describe(xyxy, scores, kept, labels, bins)


def _head(outputs: Any, name: str) -> dict[str, Any]:
    """A model with one head gives it unnamed, and `augment=True` gives none."""
    heads = outputs[1] if isinstance(outputs, list | tuple) else None
    return heads.get(name, heads) if isinstance(heads, dict) else {}


def _of_image(outputs: dict[str, Any], index: int) -> dict[str, Any]:
    """Flat tensors, such as a prompt-free YOLOE's choice of anchors, are the whole batch's."""
    return {
        name: value[index : index + 1] if getattr(value, "ndim", 0) > 1 else value
        for name, value in outputs.items()
    }


def first_tensor(outputs: Any) -> Tensor:
    return outputs if isinstance(outputs, Tensor) else first_tensor(outputs[0])


def check_task(yolo: Any) -> None:
    if yolo.task not in TASKS:
        raise InputError(
            f"{yolo.model_name} is a model for `{yolo.task}`, which gives no upright boxes; "
            f"use one for {', '.join(TASKS)}."
        )
