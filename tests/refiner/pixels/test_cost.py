"""What keeps the `hkrm` stage small and quick."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from odgcn_cli.api.backbone_budget import affordable, operations, sides_up_to
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.refiner.pixels import attention, source
from odgcn_cli.refiner.pixels.packing import pack, unpack
from odgcn_cli.refiner.pixels.sizing import choose_side
from odgcn_cli.refiner.pixels.spec import BackboneSpec
from odgcn_cli.structures import Classes, GroundTruth, Images


@pytest.mark.parametrize(
    ("options", "heads"),
    [
        ({}, 6),
        ({"attn_mask": None, "dropout_p": 0.0, "scale": 0.05}, 6),
        ({"is_causal": True}, 0),
        ({"attn_mask": torch.eye(600) * 9}, 0),
    ],
)
def test_plain_attention_is_torchs(options, heads, monkeypatch):
    calls, head = [], attention._head
    monkeypatch.setattr(attention, "_head", lambda *args: calls.append(1) or head(*args))
    inputs = torch.randn(3, 2, 3, 600, 8, generator=torch.Generator().manual_seed(0)) + 1
    with attention.PlainAttention():
        plain = scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(plain, scaled_dot_product_attention(*inputs, **options))
    assert len(calls) == heads


def test_weights_take_a_byte_each_and_shared_ones_are_stored_once():
    shared, *own = np.random.default_rng(0).normal(size=(3, 64, 256)).astype(np.float32)
    heads = [{"shared": shared, "own": each, "zero": 0 * shared, "bias": each[0]} for each in own]
    packed = pack(heads)
    assert sum(array.nbytes for head in packed for array in head.values()) < 4.2 * shared.size
    for head, restored in zip(heads, unpack(packed), strict=True):
        assert restored.keys() == head.keys() and np.array_equal(restored["bias"], head["bias"])
        for name, array in restored.items():
            assert array.dtype == np.float32 and np.abs(array - head[name]).max() < 0.02


@pytest.mark.parametrize(
    ("image", "box", "detectors", "side"),
    [
        (640, 20, [None], 644),
        (4000, 20, [None], 644),
        (np.nan, 20, [None], 644),
        (200, 10, [None], 294),
        (640, 80, [None], 448),
        (640, 400, [None], 224),
        (640, 20, [("ultralytics", 320)], 322),
        (640, 20, [("torchvision", 300)], 406),
        (640, 20, [("ultralytics", 320), None], 644),
    ],
)
def test_the_size_follows_the_images_the_objects_and_the_detector(image, box, detectors, side):
    images, zero = Images((1,), (None,), np.array([[image, image / 2]])), np.zeros(1, int)
    truth = GroundTruth(
        images, Classes((1,), ("a",)), zero, zero, np.array([[0, 0, box, box]]), zero, zero > 0
    )
    settings = [each and DetectorSettings(family=each[0], spec="", size=each[1]) for each in detectors]
    assert choose_side(truth, settings) == side


@pytest.mark.parametrize(
    ("budget", "asked", "side"),
    [(20, False, 644), (11, False, 532), (6, False, None), (6, True, 308), (2.3, True, 224)],
)
def test_the_backbone_is_as_large_as_the_budget_affords(budget, asked, side):
    assert affordable(lambda side: 10 * (side / 644) ** 2, sides_up_to(644), budget, asked) == side


def test_attention_counts_among_the_operations():
    tokens = torch.zeros(1, 2, 10, 8)
    assert operations(lambda: scaled_dot_product_attention(tokens, tokens, tokens)) == 2 * (
        2 * 2 * 10 * 10 * 8
    )


@pytest.mark.parametrize(("images", "lines"), [(30, 0), (1209, 1)])
def test_a_long_run_says_early_how_long_it_will_take(images, lines, monkeypatch, caplog):
    forecast = source.Forecast(images)
    monkeypatch.setattr(source, "monotonic", lambda: forecast.done / 2)
    with caplog.at_level(logging.INFO, "odgcn_cli"):
        for _ in range(30):
            forecast.advance(SimpleNamespace(spec=BackboneSpec(), device="cpu"))
    assert len(caplog.records) == caplog.text.count("about 10 minutes") == lines
