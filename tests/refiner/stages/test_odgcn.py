"""OD-GCN against values that are worked out by hand from the paper's equations."""

import json
import math

import numpy as np
import pytest
import torch

import odgcn_cli as odgcn
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.stage import Context
from odgcn_cli.refiner.stages.odgcn import ODGCN, Matrix, adjacency_of, gate, loss, normalise
from odgcn_cli.structures import Detections

GRAPH = np.array([[0, 0.6, 0.2], [0.5, 0, 0.5], [0.4, 0, 0]])
ADJACENCY = np.array([[0, 0.75, 0.25, 0], [0.5, 0, 0.5, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
BOX = [0, 0, 10, 10]


def context():
    return Context(
        Priors(GRAPH, np.ones(3, int), np.ones(3), np.zeros((3, 3)), np.ones((3, 3)), (np.empty(0),) * 2)
    )


def test_the_adjacency_keeps_its_diagonal_and_is_divided_by_the_number_of_neighbours():
    expected = [[1 / 3, 0.2, 0.2 / 3, 0], [0.5 / 3, 1 / 3, 0.5 / 3, 0], [0.2, 0, 0.5, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(adjacency_of(GRAPH), expected)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_equations_2_and_4(array):
    # With alpha 0.5, x = (0.8, 0.4, 0, 0.6) spreads to (0.95, 0.6, 0.4, 0.6).
    # ReLU removes the channel of weight -1, and the rest give 1 * 1 + 2 * 0.5 + 0.5 * -2 = 1 times that.
    # Spreading again gives (0.95 + 0.275, 0.6 + 0.3375, 0.4 + 0.475, 0.6), and b is added.
    numbers = (
        [[0.8, 0.4, 0, 0.6]],
        ADJACENCY.tolist(),
        0.5,
        [1, 2, -1, 0.5],
        [1, 0.5, 7, -2],
        0.25,
    )
    np.testing.assert_allclose(gate(*map(array, numbers)), [[1.475, 1.1875, 1.125, 0.85]], rtol=1e-6)


def test_a_negative_output_leaves_only_b():
    gates = gate(np.array([[0.8, 0.4, 0, 0.6]]), ADJACENCY, 0.5, np.ones(4), -np.ones(4), 0.25)
    np.testing.assert_allclose(gates, 0.25)


def test_equation_6():
    np.testing.assert_allclose(
        normalise(np.array([[0.5, 0.3, 0.2]]), np.array([[1, 2, 2]])), [[1 / 3, 0.4, 4 / 15]]
    )


def test_equation_5():
    value = loss(torch.tensor([0.5, 0.25]), torch.tensor([[1.5, 1.0, 0.0]]))
    assert value.item() == pytest.approx(1.5 * math.log(2) + 0.25 + 1)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [("max", [0.8, 0.4, 0, 0.6]), ("sum", [1.3, 0.4, 0, 1.3]), ("mean", [1.3 / 3, 0.4 / 3, 0, 1.3 / 3])],
)
def test_pooling(pooling, expected):
    detections = Detections.of([0, 0, 0], [0, 0, 1], [BOX] * 3, [0.8, 0.5, 0.4])
    np.testing.assert_allclose(Matrix.of(detections, 3, pooling).pooled, [expected], rtol=1e-6)


def stage(keeps_classes=False):
    return ODGCN(
        "max", keeps_classes, ADJACENCY, 0.5, np.array([1, 2, -1, 0.5]), np.array([1, 0.5, 7, -2]), 0.25
    )


def test_single_scores_are_weighed_against_the_background():
    out = stage().apply(Detections.of([0, 0], [0, 1], [BOX] * 2, [0.8, 0.4]), context())
    np.testing.assert_allclose(out.score, [1.18 / (1.18 + 0.17), 0.475 / (0.475 + 0.51)], rtol=1e-6)


def test_with_class_scores_the_winner_can_change():
    # The pooled vector is again (0.8, 0.4, 0, 0.6), so class 0 gets 0.38 * 1.475 against 0.4 * 1.1875.
    alternatives = ([[0, -1], [1, 0], [1, -1]], [[0.8, 0], [0.4, 0.38], [0.4, 0]])
    detections = Detections.of([0] * 3, [0, 1, 1], [BOX] * 3, [0.8, 0.4, 0.4], *alternatives)
    out = stage().apply(detections, context())
    assert out.label.tolist() == [0, 0, 1]
    assert out.score[1] == pytest.approx(0.5605 / (0.5605 + 0.475 + 0.22 * 0.85))
    assert stage(keeps_classes=True).apply(detections, context()).label.tolist() == [0, 1, 1]


def test_the_method_applies_both_steps_whatever_they_gain(cli, trained, refine, new_rows, tmp_path):
    model, report = tmp_path / "paper.odgcn", tmp_path / "report.json"
    flags = ["--method", "odgcn", "--nms-iou", 1, "--json", report]
    assert cli("train", trained.detections, "--gt", trained.truth, "-o", model, *flags).status == 0
    assert json.loads(report.read_text())["stages"][1]["gain"] == 0
    refiner = odgcn.load(model)
    assert refiner.stages == ("odgcn", "nms")
    fitted = refiner.stored.model.chain.stages[0]
    assert fitted.alpha != 1 and fitted.b != 1
    assert refine(new_rows, model=model) != new_rows
