import numpy as np
import pytest
import torch

from hkrm.precision import fastest_dtype
from odgcn_cli import Overrides
from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.loading import load_detector
from odgcn_cli.formats.images import open_image
from tests.models import picture

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(fastest_dtype(CPU) != torch.bfloat16, reason="this CPU has no bfloat16")


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolo11n", "yolo26n"])
def test_bfloat16_leaves_the_plain_network_as_it_was(name, yolo_weights):
    detector, frame = load_detector(str(yolo_weights(name)), Overrides(), CPU), picture(1, (96, 64))
    plain, quick = detect_picture(detector, frame), detect_picture(detector.in_bfloat16(), frame)
    assert quick.score and quick != plain == detect_picture(detector, frame)


def test_a_trained_network_finds_the_same_boxes_in_bfloat16(data):
    detector = load_detector(str(data / "models/yolov8n.pt"), Overrides(max_boxes=3), CPU)
    frame = open_image(min((data / "coco/images").iterdir()))
    plain, quick = detect_picture(detector, frame), detect_picture(detector.in_bfloat16(), frame)
    np.testing.assert_allclose(quick.score, plain.score, atol=0.02)
    np.testing.assert_allclose(quick.xyxy, plain.xyxy, atol=1)
