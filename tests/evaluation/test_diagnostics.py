from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from odgcn_cli.evaluation.diagnostics import diagnose, missed, mistakes
from odgcn_cli.evaluation.error_costs import KINDS, error_costs, error_kinds
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.structures import Detections
from tests.evaluation.cases import awkward, make_truth, simulate


def test_one_error_of_each_kind():
    cat, dog, crowd = [0, 0, 40, 40], [100, 0, 40, 40], [200, 200, 100, 100]
    truth = make_truth([0] * 3, [0, 1, 0], [cat, dog, crowd], [0, 0, 1], n_images=1, names=["cat", "dog"])
    boxes = [cat, dog, [120, 0, 40, 40], [1, 0, 40, 40], [300, 0, 40, 40], [210, 210, 20, 20]]
    detections = Detections.of([0] * 6, [0, 0, 1, 0, 0, 0], boxes, [0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    diagnosis = diagnose(summarize(truth, detections, threshold=0.1))
    assert tuple(KINDS[kind] for kind in error_kinds(diagnosis.kept[0])) == KINDS
    assert diagnosis.numbers.errors == {"before": dict.fromkeys([*KINDS, "missed"], 1)}
    assert missed(diagnosis.kept[0], 0).tolist() == [1]


@given(awkward())
def test_each_image_adds_up(case):
    scored = Scored.of(replace(case[0], cap=1000), case[1]).ranked()
    for image, total in enumerate(mistakes(scored)):
        assert total == len(missed(scored, image)) + (~scored.right[scored.detections.image == image]).sum()


def test_errors_are_counted_at_the_threshold_on_both_sides():
    truth, rescored = simulate()
    sides = {"before": rescored(0.5), "after": rescored(2)}
    errors = diagnose(summarize(truth, *sides.values(), threshold=0.7)).numbers.errors
    for name, rows in sides.items():
        assert sum(errors[name][kind] for kind in KINDS) == (rows.score >= 0.7).sum()


CAT, DOG, FAR = [0, 0, 40, 40], [100, 0, 40, 40], [300, 300, 40, 40]


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("background", [(0, FAR), (0, CAT), (1, DOG)]),
        ("duplicate", [(0, CAT), (0, CAT), (1, DOG)]),
        ("class", [(0, CAT), (0, DOG)]),
        ("location", [(0, [25, 0, 40, 40]), (0, [26, 0, 40, 40]), (1, DOG)]),
        ("loose", [(0, [8, 0, 40, 40]), (1, DOG)]),
        ("missed", [(0, CAT), (1, DOG)]),
    ],
)
def test_the_only_kind_of_error_costs_all_the_missing_ap(kind, rows):
    last_cat = [0, 200, 40, 40]
    truth = make_truth([0] * 3, [0, 1, 0], [CAT, DOG, last_cat], [0] * 3, n_images=1, names=["cat", "dog"])
    labels, boxes = zip(*rows, *[(0, last_cat)] * (kind != "missed"), strict=True)
    scores = np.linspace(0.9, 0.5, len(labels))
    scored = Scored.of(truth, Detections.of([0] * len(labels), labels, boxes, scores))
    costs = error_costs(scored)
    assert scored.ap < 0.95 and next(iter(costs)) == kind
    assert costs == pytest.approx(dict.fromkeys(costs, 0) | {kind: 1 - scored.ap})


@given(awkward())
def test_no_error_costs_more_than_the_missing_ap(case):
    scored = Scored.of(*case)
    assert max(error_costs(scored).values()) <= 1 - scored.ap + 1e-9


def test_the_calibration_error_is_the_mean_gap_between_score_and_rate():
    truth, rescored = simulate()
    rows = replace(rescored(1), score=np.tile([0.95, 0.95, 0.95, 0.45], 400))  # half of each are right
    error = diagnose(summarize(truth, rows)).numbers.calibration_error["before"]
    assert error.right == pytest.approx(0.75 * 0.45 + 0.25 * 0.05)


def test_true_probabilities_lie_on_the_diagonal():
    truth, rescored = simulate(2000)
    bins = diagnose(summarize(truth, rescored(0.5))).numbers.calibration[
        "before"
    ]  # log odds: 2 x 0.5 x logit
    assert sum(b.rows for b in bins) == 16_000
    assert np.array([b.right for b in bins]) == pytest.approx([b.score for b in bins], abs=0.04)
