from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given

from odgcn_cli.evaluation.bootstrap import paired_interval, resample
from odgcn_cli.evaluation.figures import accuracy
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.structures import Detections
from tests.evaluation.cases import awkward, defined, make_truth, pycocotools, simulate


@given(awkward())
def test_class_ap_is_pycocotools(case):
    truth, detections = case
    expected = pycocotools(truth, detections, [100]).eval["precision"][..., 0, 0].mean(axis=(0, 1))
    ap = accuracy(truth, detections).class_ap.mean(axis=1)
    assert np.nan_to_num(ap, nan=-1) == pytest.approx(expected, abs=1e-9)


@given(awkward())
def test_the_precision_curve_is_pycocotools(case):
    table = pycocotools(*case, [100]).eval["precision"][..., 0, 0]
    assert accuracy(*case).precision == pytest.approx(table[..., table[0, 0] > -1].mean(axis=2), abs=1e-9)


@given(awkward())
def test_a_draw_is_pycocotools_on_the_repeated_images(case):
    truth, detections = case
    # Copies of an image interleave differently with other rows of the same score, so part those first.
    detections = replace(detections, score=0.9 * detections.score + np.arange(len(detections)) / 10_000)
    weights = resample(truth.images.groups, draws=2, seed=len(detections))
    for draw, ap in zip(weights.T, Scored.of(truth, detections).resampled_ap(weights), strict=True):
        images = np.repeat(np.arange(len(draw)), draw)
        new, boxes = np.nonzero(images[:, None] == truth.image)
        part = truth[boxes]
        drawn = make_truth(
            new, part.label, part.xywh, part.crowd, n_images=len(draw), names=truth.classes.names
        )
        new, rows = np.nonzero(images[:, None] == detections.image)
        copies = Detections.of(new, detections.label[rows], detections.xywh[rows], detections.score[rows])
        expected = defined(pycocotools(drawn, copies, [100]).eval["precision"][..., 0, 0])
        assert np.isnan(ap) if expected is None else ap == pytest.approx(expected, abs=1e-9)


@given(awkward())
def test_draws_taken_a_few_at_a_time_are_the_same(case):
    scored, weights = Scored.of(*case), resample(case[0].images.groups, draws=7, seed=0)
    at_once = scored.resampled_ap(weights)
    with patch("odgcn_cli.evaluation.average_precision.CELLS_AT_ONCE", 3 * len(case[0].classes)):
        assert scored.resampled_ap(weights) == pytest.approx(at_once, nan_ok=True)


def test_draws_follow_the_seed_and_keep_the_size():
    weights = resample(np.arange(50), draws=300, seed=1)
    assert (weights.sum(axis=0) == 50).all()
    assert (weights == 0).mean() == pytest.approx(1 / np.e, abs=0.02)
    assert np.array_equal(weights, resample(np.arange(50), draws=300, seed=1))
    assert not np.array_equal(weights, resample(np.arange(50), draws=300, seed=2))


def test_the_interval_has_the_draws_shape_around_the_measured_gain():
    low, high = paired_interval(0.01, np.linspace(0.019, 0.021, 1000))
    assert (low, high) == pytest.approx((0.00905, 0.01095))


def test_the_interval_is_as_wide_as_gains_really_vary():
    gains = []
    for seed in range(40):
        truth, rescored = simulate(60, seed=seed)
        gains.append(summarize(truth, rescored(0.5), rescored(0.5, noise_seed=1)).gain)
    assert sum(gain.low <= 0 <= gain.high for gain in gains) >= 35  # equal skill: the true gain is zero
    width = np.mean([gain.high - gain.low for gain in gains])
    assert width == pytest.approx(2 * 1.96 * np.std([gain.AP for gain in gains]), rel=0.3)


def test_related_images_are_drawn_together():
    weights = resample(np.array([7, 2, 7, 2, 5]), draws=50)
    assert np.array_equal(weights[:2], weights[2:4]) and (weights[2:].sum(axis=0) == 3).all()
