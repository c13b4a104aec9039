"""HKRM inside torchvision's Faster R-CNN.

N: regions of all images. D: features. E: features that the modules add. C: classes, without the background.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import box_convert, box_iou

from hkrm.head import HKRMHead

REGIONS = 128  # that reason together


def add_hkrm(
    model: FasterRCNN, graphs: Sequence[Tensor] = (), spatial: bool = True, **sizes: Any
) -> FasterRCNN:
    """Give a Faster R-CNN the modules, in place. Until it is trained further, its outputs are what they were.

    Row c of a (C, C) graph is the detector's label c + 1. `sizes` go to `HKRMHead`. With no module at all
    this makes the baseline: a plain detector that trains on as many regions.
    """
    heads = model.roi_heads
    if type(heads) is not RoIHeads or heads.has_mask() or heads.has_keypoint():
        raise ValueError("expected a plain Faster R-CNN, with no masks, keypoints or HKRM modules")
    heads.fg_bg_sampler.batch_size_per_image = REGIONS
    if graphs or spatial:
        classifier = heads.box_predictor.cls_score
        heads.hkrm = HKRMHead(classifier.in_features, graphs, spatial, **sizes)
        heads.box_predictor = HKRMPredictor(heads.box_predictor, heads.hkrm.out_features)
        # Changing the class, as torch's own parametrisations do, keeps every setting and weight name.
        heads.__class__, model.rpn.__class__ = HKRMRoIHeads, ScoredProposals
        heads.to(classifier.weight).train(model.training)
    return model


class SharedRegressor(nn.Linear):
    """One box correction for all classes, as in the authors' code, repeated as torchvision expects."""

    def __init__(self, in_features: int, labels: int) -> None:
        super().__init__(in_features, 4)
        self.labels = labels

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).repeat(1, self.labels)


class HKRMPredictor(nn.Module):
    """The classifier and the box regressor, on (N, D + E) concatenated features.

    Each is one linear layer, kept as two blocks: the detector's own, and one for the modules that starts at
    zero. A single wider matrix would sum in another order, and so change the last bits of the old outputs.
    """

    def __init__(self, plain: Any, in_features: int) -> None:
        super().__init__()
        self.cls_score, self.bbox_pred = plain.cls_score, plain.bbox_pred
        added, labels = in_features - self.cls_score.in_features, self.cls_score.out_features
        self.cls_context, self.bbox_context = nn.Linear(added, labels), SharedRegressor(added, labels)
        for parameter in (*self.cls_context.parameters(), *self.bbox_context.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        width = self.cls_score.in_features
        own, context = features[:, :width].contiguous(), features[:, width:]
        logits = self.cls_score(own) + self.cls_context(context)
        return logits, self.bbox_pred(own) + self.bbox_context(context)


class ScoredProposals(RegionProposalNetwork):
    """Proposals with their objectness, which the spatial module reads, as a fifth column."""

    def filter_proposals(self, *args: Any) -> tuple[list[Tensor], list[Tensor]]:
        boxes, scores = super().filter_proposals(*args)
        return [torch.column_stack(pair) for pair in zip(boxes, scores, strict=True)], scores


class HKRMRoIHeads(RoIHeads):
    """torchvision's box branch, with the modules between the region features and the predictor."""

    hkrm: HKRMHead

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        xyxy, objectness = [p[:, :4] for p in proposals], [p[:, 4] for p in proposals]
        labels = None
        if self.training:
            xyxy, _, labels, box_targets = self.select_training_samples(xyxy, targets)
            objectness = [_objectness(*each) for each in zip(xyxy, proposals, strict=True)]
        regions = self.box_head(self.box_roi_pool(features, xyxy, image_shapes)).flatten(1)  # (N, D)
        geometry = torch.cat([_geometry(*each) for each in zip(xyxy, objectness, image_shapes, strict=True)])

        index = _group_regions([len(boxes) for boxes in xyxy]).to(regions.device)
        mask = index >= 0
        classes = None if labels is None else torch.cat(labels)[index] - 1
        enhanced, edge_loss = self.hkrm(regions[index], mask, geometry[index], classes)
        # Padding sorts first, then the regions in their old order.
        order = index.flatten().argsort()[index.numel() - len(regions) :]
        logits, deltas = self.box_predictor(enhanced.flatten(0, 1)[order])

        if self.training:
            class_loss, box_loss = fastrcnn_loss(logits, deltas, labels, box_targets)
            return [], {"loss_classifier": class_loss, "loss_box_reg": box_loss, "loss_edges": edge_loss}
        detections = zip(*self.postprocess_detections(logits, deltas, xyxy, image_shapes), strict=True)
        return [{"boxes": boxes, "labels": label, "scores": score} for boxes, score, label in detections], {}


def _objectness(xyxy: Tensor, proposals: Tensor) -> Tensor:
    """That of the nearest proposal. Training mixes in the true boxes, and a 1 would give them away."""
    if not len(proposals):
        return xyxy.new_zeros(len(xyxy))
    return proposals[box_iou(xyxy, proposals[:, :4]).argmax(1), 4]


def _geometry(xyxy: Tensor, objectness: Tensor, image_shape: tuple[int, int]) -> Tensor:
    height, width = image_shape
    xywh = box_convert(xyxy, "xyxy", "xywh") / xyxy.new_tensor([width, height, width, height])
    return torch.column_stack([xywh, objectness])


def _group_regions(counts: list[int]) -> Tensor:
    """(groups, R) the regions that reason together, padded with -1.

    A pretrained detector has up to 1,000 proposals an image, and needs them all to keep its outputs. They go
    round-robin, best first, into groups of the size that training used. That also keeps cost linear.
    """
    groups = []
    for regions in torch.arange(sum(counts)).split(counts):
        count = max(1, -(-len(regions) // REGIONS))
        groups += [regions[first::count] for first in range(count)]
    return pad_sequence(groups, batch_first=True, padding_value=-1)
