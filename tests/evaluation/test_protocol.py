import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import odgcn_cli
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.refiner.stages.boxes import best_strength
from odgcn_cli.refiner.targets import match_rate, thresholds_passed
from odgcn_cli.structures import Detections
from tests.evaluation.cases import as_coco, as_results, awkward, make_truth, pycocotools, simulate


@given(awkward(), st.sampled_from(["AP", "AP50", "AP75"]))
def test_the_ground_truth_says_which_figure_is_scored(case, metric):
    truth, detections = case
    expected = pycocotools(truth, detections).stats[["AP", "AP50", "AP75"].index(metric)]
    assert Scored.of(replace(truth, metric=metric), detections).ap == pytest.approx(expected)


@pytest.mark.parametrize(("metric", "rate"), [("AP", 0.3), ("AP50", 1), ("AP75", 0)])
def test_targets_follow_the_metric(metric, rate):
    truth = replace(make_truth([0], [0], [0, 0, 100, 100], n_images=1, names="a"), metric=metric)
    target, counts = match_rate(truth, Detections.of([0], [0], [0, 0, 100, 62], [0.9]))
    assert target == thresholds_passed(np.array([0.62]), metric) == rate and counts == 1


def test_boxes_move_only_where_the_metric_gains():
    true, near = (np.tile([10.0, 10, 100, height], (50, 1)) for height in (100, 70))
    arguments = (near, true, np.tile([0, 0, 0, 0.2], (50, 1)), np.ones(50), np.arange(50))
    assert [best_strength(*arguments, metric) for metric in ("AP", "AP50", "AP75")] == [1, 0, 1]


def test_gain_interval_verdict_and_classes_follow_the_metric():
    truth, rescored = simulate(40)
    tight = rescored(1)
    loose = replace(tight, xywh=tight.xywh * [1, 1, 1, 0.65])
    at_50, at_75 = (summarize(replace(truth, metric=metric), loose, tight) for metric in ("AP50", "AP75"))
    assert (at_50.gain.AP, at_50.gain.low, at_50.gain.high, at_50.verdict) == (0, 0, 0, "unclear")
    assert at_75.gain.low < at_75.gain.AP == at_75.after.AP75 < at_75.gain.high and at_75.verdict == "gain"
    assert np.mean([row.after for row in at_75.classes]) == pytest.approx(at_75.after.AP75)


def test_train_fits_and_reports_the_metric(cli, tmp_path):
    """The largest class of box is always loose: right at IoU 0.5, and wrong at 0.75."""
    truth, rescored = simulate(60, ["cat"])
    rows = rescored(1.5)
    rows = replace(rows, xywh=np.where(rows.xywh[:, 2:3] > 100, rows.xywh * [1, 1, 1, 0.65], rows.xywh))
    (tmp_path / "gt.json").write_text(json.dumps(as_coco(truth)))
    (tmp_path / "rows.json").write_text(json.dumps(as_results(truth, rows)))
    files = (tmp_path / "rows.json", "--gt", tmp_path / "gt.json", "-o", tmp_path / "m.odgcn")
    outcome = cli("train", *files, "--scores-only", "--metric", "AP75", "--json", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    gain = report["after"]["AP75"] - report["before"]["AP75"]
    assert report["metric"] == "AP75" and report["verdict"] == "gain"
    assert report["gain"]["AP"] == pytest.approx(gain) == sum(s["gain"] or 0 for s in report["stages"])
    assert f"{100 * gain:+.2f} AP75" in outcome.out


def test_an_unknown_metric_is_refused(files):
    with pytest.raises(odgcn_cli.InputError, match="--metric takes AP, AP50, AP75"):
        odgcn_cli.evaluate(files / "before.json", gt=files / "gt.json", metric="AP90")
