from dataclasses import replace

import numpy as np
import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.structures import Detections
from tests.evaluation.cases import pycocotools, simulate


@pytest.mark.parametrize(
    ("n_images", "skill", "noise_seed", "verdict"),
    [
        (200, 1.0, 0, "gain"),
        (200, 0.0, 0, "loss"),
        (200, 0.5, 1, "unclear"),
        (200, 0.5, 0, "unchanged"),
        (5, 3.0, 0, "too_few_images"),
    ],
)
def test_verdicts(n_images, skill, noise_seed, verdict):
    truth, rescored = simulate(n_images)
    summary = summarize(truth, rescored(0.5), rescored(skill, noise_seed))
    assert summary.verdict == verdict
    assert summary.gain.low <= summary.gain.AP <= summary.gain.high
    assert pytest.approx(summary.gain.AP) == summary.after.AP - summary.before.AP


def test_a_change_on_one_image_of_many_is_no_verdict():
    truth, rescored = simulate(40)
    before = rescored(0.5)
    after = replace(before, score=np.where(before.image == 0, np.repeat([0.99, 0.01], 160), before.score))
    assert summarize(truth, before, after).gain.AP > 0.01
    assert summarize(truth, before, after).verdict == summarize(truth, after, before).verdict == "unclear"


def test_one_image_has_no_interval():
    truth, rescored = simulate(1)
    gain = summarize(truth, rescored(-3), rescored(3)).to_dict()["gain"]
    assert gain["AP"] > 0 and gain["low"] is None and gain["high"] is None


def test_class_changes_add_up_to_the_gain():
    truth, rescored = simulate(30)
    truth = truth[truth.label != 2]
    summary = summarize(truth, rescored(0.5), rescored(1))
    cat, dog, bird = summary.classes
    assert (cat.gain + dog.gain) / 2 == pytest.approx(summary.gain.AP)
    assert cat.after == pytest.approx(pycocotools(truth, rescored(1)).eval["precision"][:, :, 0, 0, 2].mean())
    assert (cat.objects, bird.objects, bird.before, bird.gain) == (40, 0, None, None)


def test_gain_from_added_low_scored_rows_is_kept_apart():
    truth, rescored = simulate()
    everything = rescored(0.5)
    summary = summarize(truth, everything[everything.score > 0.5], everything, threshold=0.5)
    assert summary.verdict == "gain" and summary.gain.AP > 0.1
    assert summary.gain.at_equal_rows == pytest.approx(0, abs=1e-12)
    assert summary.deployment.benefit.high == 0
    assert (summary.rows_before, summary.rows_after) == ((everything.score > 0.5).sum(), 1600)


def test_the_seed_decides_the_interval():
    truth, rescored = simulate(30)
    first, again, other = (summarize(truth, rescored(0.5), rescored(1), seed=seed) for seed in (1, 1, 2))
    assert first.to_json() == again.to_json()
    assert first.gain.low != other.gain.low


def test_no_detections_on_either_side():
    truth, rescored = simulate(30)
    nothing = Detections.of([], [], [], [])
    assert summarize(truth, nothing, rescored(1), threshold=0.5).before.AP == 0
    assert summarize(truth, rescored(1), nothing, threshold=0.5).verdict == "loss"


def test_what_cannot_be_scored_is_refused():
    truth, rescored = simulate(2)
    with pytest.raises(InputError, match="crowd"):
        summarize(replace(truth, crowd=np.ones(len(truth), bool)), rescored(1))
    with pytest.raises(InputError, match="from 0 to 1"):
        summarize(truth, rescored(1), threshold=25)
    with pytest.raises(InputError, match="at least 1"):
        summarize(truth, rescored(1), max_dets=0)
