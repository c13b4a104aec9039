"""The heads, on simulated scenes in which only another region tells which of two classes an object has."""

from dataclasses import replace

import numpy as np
import pytest

from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.pixels import fitting
from odgcn_cli.refiner.pixels.heads import run_heads
from odgcn_cli.refiner.pixels.regions import PROFILE
from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each
from odgcn_cli.refiner.stage import Context, TrainSet
from odgcn_cli.refiner.stages.hkrm import HKRM
from odgcn_cli.structures import Classes, Detections, GroundTruth, Images

IMAGES, FEATURES = 300, 8
GRAPH = np.tile(np.eye(2), (2, 2))  # class 2 goes with class 0, and 3 with 1
CUE, OBJECT = [10.0, 10, 30, 30], [60.0, 50, 30, 30]


def scenes(seed):
    """Each image has a cue of class 0 or 1, and an object detected as both 2 and 3. No pixel varies."""
    rng, image = np.random.default_rng(seed), np.arange(IMAGES)
    cue = rng.integers(2, size=IMAGES)
    truth = GroundTruth(
        images=Images(tuple(range(IMAGES)), ("",) * IMAGES, np.full((IMAGES, 2), 100.0)),
        classes=Classes((1, 2, 3, 4), tuple("abcd")),
        image=image.repeat(2),
        label=np.column_stack([cue, cue + 2]).ravel(),
        xywh=np.array([CUE, OBJECT] * IMAGES),
        area=np.full(2 * IMAGES, 900.0),
        crowd=np.zeros(2 * IMAGES, bool),
    )
    labels = np.column_stack([cue, [2] * IMAGES, [3] * IMAGES]).ravel()
    detections = Detections.of(
        image.repeat(3), labels, [CUE, OBJECT, OBJECT] * IMAGES, [0.9, 0.5, 0.5] * IMAGES
    )
    regions = np.zeros((5 * IMAGES, 2 * FEATURES + 4 * PROFILE), np.float16)
    return truth, detections, Pixels(truth.images.sizes, regions, truth), cue


@pytest.mark.parametrize(
    ("graphs", "spatial", "least", "most"),
    [([], False, 0.35, 0.65), ([GRAPH], False, 0.9, 1), ([], True, 0.9, 1)],
)
def test_only_the_modules_can_learn_from_another_region(monkeypatch, graphs, spatial, least, most):
    for schedule, steps in ((fitting.PROBE, 0), (fitting.EDGES, 0), (fitting.REASONER, 900)):
        monkeypatch.setitem(schedule, "steps", steps)
    truth, detections, pixels, _ = scenes(seed=0)
    with one_thread_each():
        fitted = fitting.fit(
            TrainSet(truth, detections, Context(Priors.fit(truth, GRAPH))), pixels, graphs, spatial
        )
    _, detections, pixels, cue = scenes(seed=1)
    log_odds = run_heads(detections, pixels, fitted.heads, fitted.blend).log_odds.reshape(IMAGES, 3)
    assert least <= np.mean(log_odds[:, 1:].argmax(1) == cue) <= most


def test_modules_that_gain_nothing_are_not_stored(monkeypatch):
    """Here the detector's scores already tell all that there is to know."""
    for schedule in (fitting.PROBE, fitting.EDGES, fitting.REASONER):
        monkeypatch.setitem(schedule, "steps", 0)
    truth, detections, pixels, _ = scenes(seed=0)
    detections = detections[detections.label < 2]
    truth = truth[truth.image % 4 > 0]
    context = Context(Priors.fit(truth, GRAPH), replace(pixels, objects=truth))
    with one_thread_each():
        stage = HKRM.fit(TrainSet(truth, detections, context))
    assert not (stage.graphs or stage.spatial or any("reasoner" in name for name in stage.weights[0]))
    assert not stage.apply(detections, context).extra["pixel_correction"].any()
