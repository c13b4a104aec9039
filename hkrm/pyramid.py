"""A new Faster R-CNN on an ImageNet ResNet."""

from collections.abc import Sequence
from typing import Any

from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN

from hkrm.faster_rcnn import REGIONS, SharedRegressor


def pyramid_detector(resnet: nn.Module, widths: Sequence[int], classes: int, **images: Any) -> FasterRCNN:
    """`widths` are the channels of its layer1 to layer4. `images` are FasterRCNN's sizes and means."""
    stages = {f"layer{level + 1}": str(level) for level in range(4)}
    # At the usual 256 channels the pyramid would cost more than twice what a ResNet-18 under it does.
    backbone = BackboneWithFPN(resnet, stages, list(widths), out_channels=min(256, widths[-1] // 4))
    proposals = {
        "rpn_pre_nms_top_n_train": 1000,
        "rpn_post_nms_top_n_train": 1000,
        "rpn_post_nms_top_n_test": REGIONS,
    }
    model = FasterRCNN(backbone, classes + 1, **proposals, **images)
    predictor = model.roi_heads.box_predictor
    predictor.bbox_pred = SharedRegressor(predictor.cls_score.in_features, classes + 1)
    return model
