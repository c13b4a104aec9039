import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.structures import Detections

seeds = st.integers(0, 10_000).map(np.random.default_rng)


def mapped(score_map, scores):
    rows = np.zeros(len(scores))
    return score_map.apply(Detections.of(rows, rows, np.ones((len(scores), 4)), scores)).score


@given(seeds, st.sampled_from([0, 1, 2, 9]), st.sampled_from([1, 50, 900]))
def test_the_order_is_kept_whatever_the_detectors_ties(rng, decimals, rows):
    score_map = ScoreMap.matching(rng.beta(0.5, 2, 300), rng.random(rows).round(decimals))
    scores = mapped(score_map, np.linspace(1e-6, 0.999, 2000))
    assert (np.diff(scores) > 0).all() and scores[0] >= 0 and scores[-1] <= 1


@given(seeds)
def test_as_many_pass_any_threshold_and_added_rows_pass_none(rng):
    new, old = rng.beta(0.5, 2, 6000), rng.uniform(0.3, 1, 2000)
    scores = mapped(ScoreMap.matching(new, old), new)
    for threshold in (0.1, 0.25, 0.5, 0.9):
        assert np.sum(scores >= threshold) == pytest.approx(np.sum(old >= threshold), abs=20)


def test_calibration_recovers_the_chance():
    rng = np.random.default_rng(0)
    scores = rng.random(100_000)
    score_map = ScoreMap.calibrating(scores, rng.random(len(scores)) < scores**2)
    assert mapped(score_map, np.array([0.2, 0.5, 0.9])) == pytest.approx([0.04, 0.25, 0.81], abs=0.025)
