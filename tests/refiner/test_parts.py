"""Geometry, NMS and the forest, against references."""

import lightgbm
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask
from torchvision.ops import batched_nms

from odgcn_cli.refiner.learners.forest import Forest, TreeParams
from odgcn_cli.refiner.stages.boxes import edge_errors, shifted
from odgcn_cli.refiner.stages.nms import survivors
from odgcn_cli.refiner.targets import thin
from odgcn_cli.structures.arrays import pairs_with_equal_key, rank_within
from odgcn_cli.structures.boxes import iou, xywh_to_xyxy, xyxy_to_xywh

boxes = st.lists(st.tuples(*[st.integers(0, 40)] * 4), min_size=1, max_size=12).map(
    lambda b: np.array(b, float)
)
keys = st.lists(st.integers(0, 4), max_size=20).map(lambda values: np.array(values, int))
seeds = st.integers(0, 10_000).map(np.random.default_rng)


@given(boxes, boxes, st.booleans())
def test_iou_is_pycocotools(a, b, crowd):
    np.testing.assert_allclose(iou(a[:, None], b, crowd), mask.iou(a, b, [crowd] * len(b)))


@given(boxes)
def test_corners_and_back(xywh):
    assert np.array_equal(xyxy_to_xywh(xywh_to_xyxy(xywh)), xywh)


@given(boxes, seeds)
def test_shifting_by_the_error_gives_the_true_box(xywh, rng):
    xywh = xywh + 20
    true_xywh = xywh + rng.uniform(-3, 3, xywh.shape)
    np.testing.assert_allclose(shifted(xywh, edge_errors(xywh, true_xywh)), true_xywh)


@given(boxes, seeds)
def test_no_shift_turns_a_box_inside_out(xywh, rng):
    assert (shifted(xywh, rng.normal(0, 3, xywh.shape)) >= 0).all()


@given(keys, keys)
def test_pairs_with_equal_key(left, right):
    expected = [(i, j) for i, a in enumerate(left) for j, b in enumerate(right) if a == b]
    assert list(zip(*pairs_with_equal_key(left, right), strict=True)) == expected


@given(keys, seeds)
def test_rank_within(key, rng):
    score = rng.random(len(key))
    expected = [np.sum((key == k) & (score > s)) for k, s in zip(key, score, strict=True)]
    assert rank_within(key, score).tolist() == expected


@given(boxes, seeds, st.sampled_from([0.11, 0.31, 0.71]))
def test_nms_is_torchvisions(xywh, rng, threshold):
    xyxy = xywh_to_xyxy(xywh + np.array([0, 0, 20, 20]))
    (image, label), score = rng.integers(2, size=(2, len(xywh))), rng.random(len(xywh))
    expected = batched_nms(*map(torch.from_numpy, (xyxy, score, 2 * image + label)), threshold)
    assert np.flatnonzero(survivors(image, label, xyxy, score, threshold)).tolist() == sorted(
        expected.tolist()
    )


def test_thinning_keeps_totals():
    importance = np.random.default_rng(1).random(50_000) ** 2 + 0.01
    rows, weight = thin(importance, 5_000, seed=0)
    assert len(rows) == pytest.approx(5_000, rel=0.05) and weight.sum() == pytest.approx(50_000, rel=0.1)


@pytest.mark.parametrize("rows", [30, 1500])  # too few to split, and several blocks
def test_the_forest_predicts_as_lightgbm_does(monkeypatch, rows):
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[-1])
    table = np.random.default_rng(0).normal(size=(3, rows)).astype(np.float32).round(1)
    features, target = dict(zip("abc", table, strict=True)), (table[0] * table[1] > 0).astype(float)
    growth = TreeParams(trees=20, leaves=8, rate=0.3, l2=1, feature_share=1, random_cuts=False)
    forest = Forest.fit(features, target, np.ones(rows), np.zeros(rows), "cross_entropy", growth, seed=0)
    predicted = forest.predict(features)
    np.testing.assert_allclose(predicted, boosters[0].predict(table.T, raw_score=True), atol=1e-5)
    assert np.ptp(predicted - sum(forest.attribute(features).values())) < 1e-5
