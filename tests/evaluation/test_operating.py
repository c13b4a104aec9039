from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given

from odgcn_cli.evaluation import deployment, operating
from odgcn_cli.evaluation.operating import ThresholdMap
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import summarize
from tests.evaluation.cases import awkward, simulate


def fit_threshold_map(truth, before, after):
    return operating.fit_threshold_map(Scored.of(truth, before), Scored.of(truth, after))


def counted_by_hand(detections, threshold):
    """In `simulate`, the first half of the rows are the right ones."""
    kept = detections.score >= threshold
    right = kept[: len(detections) // 2].sum()
    return right / kept.sum(), right / (len(detections) // 2)


def test_the_map_is_the_identity_when_scores_did_not_change():
    truth, rescored = simulate(30)
    before = rescored(1)
    for after in (before, before[::-1], before[:150], replace(before, xywh=before.xywh + 3)):
        fitted = fit_threshold_map(truth, before, after)
        assert [fitted.translate(0.37), fitted.translate(0.37, "recall")] == [0.37, 0.37]


def test_the_same_scores_on_other_rows_are_a_change():
    truth, rescored = simulate(30)
    before = rescored(1)
    assert fit_threshold_map(truth, before, replace(before, score=np.roll(before.score, 7))) != ThresholdMap()


def test_the_map_recovers_a_monotone_change():
    truth, rescored = simulate(500)
    before = rescored(1)
    fitted = fit_threshold_map(truth, before, replace(before, score=before.score**2))
    for old in (0.25, 0.333, 0.6):
        assert [fitted.translate(old), fitted.translate(old, "recall")] == pytest.approx(
            [old**2] * 2, abs=0.01
        )


def test_the_map_keeps_precision_or_recall_on_new_images():
    truth, rescored = simulate(1000)
    stored = msgspec.json.encode(fit_threshold_map(truth, rescored(0.5), rescored(1)))
    fitted, (_, fresh) = msgspec.json.decode(stored, type=ThresholdMap), simulate(1000, seed=1)
    precision, recall = counted_by_hand(fresh(0.5), 0.6)
    assert counted_by_hand(fresh(1), fitted.translate(0.6))[0] == pytest.approx(precision, abs=0.025)
    assert counted_by_hand(fresh(1), fitted.translate(0.6, "recall"))[1] == pytest.approx(recall, abs=0.025)


@given(awkward())
def test_a_stricter_threshold_never_becomes_a_laxer_one(case):
    truth, before = case
    fitted = fit_threshold_map(truth, before, replace(before, score=before.score[::-1] / 2))
    for column in (fitted.old, fitted.equal_precision, fitted.equal_recall):
        assert (np.diff([0, *column, 1]) >= 0).all()


def test_a_damaged_map_is_refused():
    with pytest.raises(msgspec.ValidationError, match="one length"):
        msgspec.json.decode('{"old": [0.5]}', type=ThresholdMap)


def test_the_points_at_a_threshold():
    truth, rescored = simulate()
    before, after = rescored(0.5), rescored(1)
    result = summarize(truth, before, after, threshold=0.6).deployment
    precision, recall = counted_by_hand(before, 0.6)
    assert (result.before.precision, result.before.recall) == pytest.approx((precision, recall))
    assert result.before.f1 == pytest.approx(2 / (1 / precision + 1 / recall))
    assert result.before.false_positives_per_image == (before.score[800:] >= 0.6).sum() / 200
    assert result.same_threshold.recall == counted_by_hand(after, 0.6)[1]
    assert result.equal_precision.threshold == fit_threshold_map(truth, before, after).translate(0.6)
    assert result.equal_precision.precision == pytest.approx(precision, abs=0.02)
    assert result.equal_recall.recall == pytest.approx(recall, abs=0.02)
    assert 0 < result.benefit.low < result.benefit.change < result.benefit.high


def test_no_image_is_judged_by_a_threshold_that_it_helped_to_choose(monkeypatch):
    truth, rescored = simulate(40)

    def memorise(old, new):
        """Passes every row if image 0 had no say, and none if it had."""
        level = float(0 in old.image or 0 in new.image)
        return ThresholdMap((0.0,), (level,), (level,))

    monkeypatch.setattr(deployment, "fit_curves", memorise)
    after = rescored(1)
    after = after[(after.image == 0) | (np.arange(len(after)) >= len(truth))]  # only image 0 has right rows
    result = summarize(truth, rescored(0.5), after, threshold=0.5).deployment
    assert result.equal_precision.recall == result.equal_recall.recall == 1 / 40


def test_sliding_along_one_curve_is_no_benefit():
    truth, rescored = simulate()
    before = rescored(1)
    for threshold in (0.3, 0.5, 0.7, 0.9):
        result = summarize(truth, before, replace(before, score=before.score**0.5), threshold=threshold)
        assert result.deployment.benefit.low <= 0 <= result.deployment.benefit.high


def test_dropping_wrong_rows_is_a_benefit_at_the_same_threshold():
    truth, rescored = simulate()
    result = summarize(truth, rescored(1), rescored(1)[:1000], threshold=0.5).deployment
    assert result.equal_precision == result.same_threshold
    assert result.benefit.measure == "f1" and result.benefit.low > 0


def test_keeping_the_threshold_is_judged_on_what_it_gives():
    truth, rescored = simulate()
    before = rescored(0.5)
    shrunk = replace(rescored(1), score=rescored(1).score ** 4)
    result = summarize(truth, before, shrunk, threshold=0.5).deployment
    changes = result.same_threshold_change
    by_hand = np.subtract(counted_by_hand(shrunk, 0.5), counted_by_hand(before, 0.5))
    assert (changes.precision.change, changes.recall.change) == pytest.approx(by_hand)
    assert changes.recall.low < changes.recall.change < changes.recall.high < 0
    assert result.benefit.low > 0 and result.outcome == "worse"
    quick = deployment.same_threshold(Scored.of(truth, before), Scored.of(truth, shrunk), 0.5, seed=0)
    assert quick.same_threshold_change == changes


@pytest.mark.parametrize(
    ("right", "wrong", "best"), [(0.867, 0.8, 0.86), (0.9996, 0.9991, 0.9996), (0.004, 0.002, 0.004)]
)
def test_the_best_threshold_has_as_many_decimals_as_it_needs(right, wrong, best):
    truth, rescored = simulate(10)
    point = deployment.best_point(Scored.of(truth, replace(rescored(1), score=np.repeat([right, wrong], 40))))
    assert (point.threshold, point.f1) == (pytest.approx(best), 1)
