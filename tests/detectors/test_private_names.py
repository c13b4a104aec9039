"""Each private name of another library that the source uses, so that a change there fails here, by name."""

import inspect

import pytest
import torch
from PIL import Image
from ultralytics.engine.results import Results
from ultralytics.nn.modules import Detect
from ultralytics.utils import patches


def test_ultralytics_keeps_pillows_own_open_as_image_open():
    assert patches._image_open.__module__ == Image.__name__, "formats/images.py needs the unpatched open"


def test_indexing_a_results_indexes_what_its_keys_name():
    results = Results(torch.zeros(4, 4, 3).numpy(), "a.jpg", {0: "a"}, torch.zeros(3, 6))
    results.class_scores, results._keys = torch.arange(3), (*results._keys, "class_scores")
    assert results[[2, 0]].class_scores.tolist() == [2, 0], "with_class_scores relies on Results._keys"


def test_a_detect_head_decodes_every_box_with_inference():
    assert len(inspect.signature(Detect._inference).parameters) == 2, "_class_scores calls Detect._inference"
    head = Detect(nc=3, ch=(16,)).eval()
    head.stride = torch.tensor([8.0])
    decoded, raw = head([torch.rand(1, 16, 2, 2)])
    assert decoded.shape == (1, 4 + 3, 4) and torch.equal(head._inference(raw), decoded)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@torch.inference_mode()
def test_onednns_convolution_pointwise_is_a_convolution_and_silu():
    conv, inputs = torch.nn.Conv2d(3, 4, 3, stride=2, padding=1), torch.rand(1, 3, 8, 8)
    geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
    weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight, *geometry, [1, 3, 32, 32])
    fused = torch.ops.mkldnn._convolution_pointwise(inputs, weight, conv.bias, *geometry, "swish", [], "")
    torch.testing.assert_close(fused, torch.nn.functional.silu(conv(inputs)))
