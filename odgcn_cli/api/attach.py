"""`refiner.attach(model)`: a user's own model object, whose output is refined from then on."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from odgcn_cli.api.live import LiveRefiner
from odgcn_cli.detectors.interface import ImageDetections, weights_digest
from odgcn_cli.detectors.loading import warn_of_other_weights
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError

if TYPE_CHECKING:
    from odgcn_cli.api.refining import Refiner

log = logging.getLogger(__name__)

SAME_OBJECT = 0.5  # the IoU at which a refined box takes the mask or keypoints of one of the detector's


def attach(refiner: Refiner, model: Any) -> None:
    settings = refiner.detector
    if settings is None or len(refiner.stored.by_detector) > 1:
        raise InputError(
            "Only a model that was trained from one live detector can be attached: "
            "odgcn train best.pt --gt data.yaml. Pass other models their frames: refiner(results)."
        )
    refiner.load_backbone()
    if hasattr(model, "predictor") and hasattr(model, "callbacks"):
        from odgcn_cli.api.attach_ultralytics import attach_ultralytics

        attach_ultralytics(refiner, model, settings)
    elif hasattr(model, "transform") and hasattr(model, "backbone"):
        _attach_torchvision(refiner, model, settings)
    else:
        raise InputError(f"A {type(model).__name__} is neither an Ultralytics nor a torchvision detector.")


def refined_table(live: LiveRefiner, picture: Any, first: ImageDetections, least: float) -> Tensor:
    """(N, 6) corners, score and the detector's label of the boxes that score above `least`, best first."""
    rows, labels, given = live(picture, first), live.labels[0], np.array(first.label, np.int64)
    label = labels.label_of[rows.label]
    refined = np.column_stack([rows.xyxy, rows.score, label])[label >= 0]
    unknown = np.column_stack([first.corners, first.score, given])[labels.positions(given) < 0]
    table = np.vstack([refined, unknown])
    table = table[table[:, 4] > least]
    table[:, :4] = table[:, :4].clip(0, first.size * 2)
    return torch.from_numpy(table[np.argsort(-table[:, 4], kind="stable")]).float()


def with_owners(table: Tensor, xyxy: Tensor, strict: bool) -> tuple[Tensor, Tensor]:
    """The refined rows, and the detector's own box that is most like each. `strict` drops those with none."""
    if not len(xyxy):
        return table[:0], table.new_zeros(0, dtype=torch.long)
    overlap, owner = box_iou(table[:, :4], xyxy.float()).nan_to_num().max(dim=1)
    kept = overlap >= (SAME_OBJECT if strict else 0)
    return table[kept], owner[kept]


def _attach_torchvision(refiner: Refiner, model: Any, settings: DetectorSettings) -> None:
    from odgcn_cli.detectors.adapters.torchvision import TorchvisionDetector, selector_of, with_settings

    if hasattr(model, "refining"):
        model.refining[0].remove()
    least = model.refining[1] if hasattr(model, "refining") else selector_of(model).score_thresh
    with_settings(model, settings)
    warn_of_other_weights(settings, weights_digest(model), "this model")
    detector = TorchvisionDetector.around(model, settings)
    live = LiveRefiner(refiner, [detector])

    def refined(image: Tensor, output: dict[str, Tensor]) -> dict[str, Tensor]:
        boxes, scores, size = output["boxes"], output["scores"], (image.shape[-1], image.shape[-2])
        first = ImageDetections.of(size, boxes, scores, output["labels"], output["class_scores"])
        table = refined_table(live, image, first, least).to(image.device)
        others = {name: output[name] for name in ("masks", "keypoints", "keypoints_scores") if name in output}
        if others:
            table, owner = with_owners(table, boxes, strict=True)
            others = {name: column[owner] for name, column in others.items()}
        return {"boxes": table[:, :4], "scores": table[:, 4], "labels": table[:, 5].long()} | others

    def hook(_: Any, arguments: Any, keywords: Any, outputs: Any) -> Any:
        images = arguments[0] if arguments else keywords["images"]
        return outputs if model.training else list(map(refined, images, outputs, strict=True))

    model.refining = model.register_forward_hook(hook, with_kwargs=True), least
