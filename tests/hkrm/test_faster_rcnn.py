import copy

import pytest
import torch
from torch import nn
from torchvision.models import get_model
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from hkrm.faster_rcnn import REGIONS, add_hkrm
from hkrm.precision import mixed_precision

SIZES = {"module_features": 4, "edge_hidden": (8,), "spatial_graphs": 2}
TARGET = {"boxes": torch.tensor([[8.0, 8, 40, 44], [50, 20, 90, 60]]), "labels": torch.tensor([1, 3])}
NO_TARGET = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tiny(classes=3, **options):
    backbone = nn.Conv2d(3, 4, 8, stride=8)
    backbone.out_channels = 4
    parts = {
        "rpn_anchor_generator": AnchorGenerator(((16, 32),), ((0.5, 1, 2),)),
        "box_roi_pool": MultiScaleRoIAlign(["0"], 2, 2),
        "min_size": 96,
        "max_size": 96,
        "rpn_post_nms_top_n_test": 150,
    }
    return FasterRCNN(backbone, classes + 1, box_score_thresh=0.0, **parts | options)


def converted(classes=3, **options):
    model = add_hkrm(tiny(classes, **options), [torch.rand(classes, classes)], **SIZES)
    nn.init.normal_(model.roi_heads.box_predictor.cls_context.weight)
    nn.init.ones_(model.roi_heads.hkrm.explicit[0].edges.rest[-1].bias)  # negative edges would pass nothing
    return model


@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn_v2", "fasterrcnn_mobilenet_v3_large_320_fpn"])
def test_a_converted_detector_keeps_its_outputs_to_the_bit(name):
    options = {"min_size": 64, "max_size": 96, "rpn_score_thresh": 0.0, "rpn_post_nms_top_n_test": 135}
    model = get_model(name, weights=None, weights_backbone=None, num_classes=4, **options).eval()
    images = [torch.rand(3, 64, 96)]
    with torch.no_grad():
        before = model(images)
        after = add_hkrm(model, [torch.rand(3, 3)] * 2, **SIZES)(images)
    assert len(before[0]["scores"]) > 5
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_training_gives_the_modules_128_regions_with_their_classes_and_geometry():
    model, calls = converted(), []
    model.roi_heads.hkrm.register_forward_pre_hook(lambda _, inputs: calls.append(inputs))

    losses = model([torch.rand(3, 64, 96)] * 2, [TARGET, NO_TARGET])
    sum(losses.values()).backward()

    ((_, mask, geometry, labels),) = calls
    assert mask.shape == (2, REGIONS) and mask.all()
    assert set(labels[0].tolist()) == {-1, 0, 2} and set(labels[1].tolist()) == {-1}
    # The true boxes come last. Their objectness is a proposal's, and does not mark them out.
    torch.testing.assert_close(geometry[0, -1, :4], torch.tensor([50 / 96, 20 / 64, 40 / 96, 40 / 64]))
    assert 0.4 < geometry[..., 4].min() < geometry[..., 4].max() < 0.6
    assert losses["loss_edges"] > 0
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_images_do_not_reason_with_each_other():
    model, images = converted().eval(), [torch.rand(3, 64, 96) for _ in range(2)]
    plain = copy.deepcopy(model)
    nn.init.zeros_(plain.roi_heads.box_predictor.cls_context.weight)
    with torch.no_grad():
        together = model(images)
        torch.testing.assert_close(together, [model([image])[0] for image in images], rtol=1e-4, atol=1e-3)
        assert not torch.allclose(together[0]["scores"], plain(images)[0]["scores"], atol=0.01)


def test_an_image_with_no_proposal():
    model, image = converted(rpn_score_thresh=1.1), torch.rand(3, 64, 96)
    assert all(loss.isfinite() for loss in model([image], [TARGET]).values())
    assert model.eval()([image])[0]["boxes"].shape == (0, 4)


def test_mixed_precision_leaves_boxes_in_float32():
    model = converted(min_size=64, max_size=1024, rpn_post_nms_top_n_test=20).eval()
    for layer in (model.rpn.head.bbox_pred, model.roi_heads.box_predictor.bbox_pred):
        nn.init.zeros_(layer.weight), nn.init.constant_(layer.bias, 2**-5)
    kinds = []
    model.roi_heads.box_head.fc7.register_forward_hook(lambda _, __, output: kinds.append(output.dtype))
    image = torch.zeros(3, 64, 1024)
    image[..., 900:] = 9 * torch.rand(3, 64, 124)

    with torch.no_grad(), mixed_precision(model, torch.bfloat16):
        boxes = model([image])[0]["boxes"]
    model([image])

    assert kinds == [torch.bfloat16, torch.float32]
    far = boxes[boxes[:, 0] > 512, 0]
    assert len(far) and (far % 4 != 0).all()  # bfloat16 has only multiples of 4 out there


def test_only_a_plain_detector_is_converted():
    with pytest.raises(ValueError, match="plain Faster R-CNN"):
        add_hkrm(converted())


def test_torch_still_has_the_private_check_that_fastest_dtype_calls():
    assert isinstance(torch.cpu._is_avx512_bf16_supported(), bool)
