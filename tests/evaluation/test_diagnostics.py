from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from odgcn_cli.evaluation.diagnostics import KINDS, diagnose, error_kinds, missed, mistakes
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


def test_errors_are_counted_on_as_many_rows_before_as_after():
    truth, rescored = simulate()
    errors = diagnose(summarize(truth, rescored(0.5), rescored(2))).numbers.errors
    assert sum(errors["before"][kind] for kind in KINDS) == sum(errors["after"][kind] for kind in KINDS)
    assert errors["after"]["background"] < errors["before"]["background"]


def test_true_probabilities_lie_on_the_diagonal():
    truth, rescored = simulate(2000)
    bins = diagnose(summarize(truth, rescored(0.5))).numbers.calibration[
        "before"
    ]  # log odds: 2 x 0.5 x logit
    assert sum(b.rows for b in bins) == 16_000
    assert np.array([b.right for b in bins]) == pytest.approx([b.score for b in bins], abs=0.04)
