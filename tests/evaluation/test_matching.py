from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from odgcn_cli.evaluation.matching import match, nearest
from odgcn_cli.structures.boxes import iou
from odgcn_cli.structures.overlaps import overlapping_pairs
from tests.evaluation.cases import awkward, pycocotools


@given(awkward(), st.sampled_from([2, 100]))
def test_every_verdict_is_pycocotools(case, cap):
    truth, detections = case
    hit, ignored = np.zeros((len(detections), 10), bool), np.ones((len(detections), 10), bool)
    for cell in filter(None, pycocotools(truth, detections, [cap]).evalImgs):
        if cell["aRng"] == [0, 1e10]:
            rows = np.array(cell["dtIds"], int) - 1
            ignored[rows] = cell["dtIgnore"].T
            hit[rows] = (cell["dtMatches"].T > 0) & ~ignored[rows]
    matches = match(replace(truth, cap=cap), detections)
    assert np.array_equal(matches.hit, hit)
    assert np.array_equal(matches.ignored, ignored)


@given(awkward(), st.booleans())
def test_nearest_is_the_best_of_all_pairs(case, same_class):
    truth, detections = case
    table = iou(detections.xywh[:, None], truth.xywh, truth.crowd) * (
        detections.image[:, None] == truth.image
    )
    if same_class:
        table *= detections.label[:, None] == truth.label
    index, overlap = nearest(truth, detections, same_class)
    assert np.array_equal(overlap, table.max(axis=1))
    assert np.array_equal(index < 0, overlap == 0)
    assert np.array_equal(table[np.arange(len(detections)), index], overlap)


@given(awkward(), st.sampled_from([0, 0.4]))
def test_the_sweep_finds_every_overlapping_pair(case, least):
    truth, detections = case
    table = iou(detections.xywh[:, None], truth.xywh, truth.crowd) * (
        detections.image[:, None] == truth.image
    )
    row, box, value = overlapping_pairs(
        detections.image, detections.xywh, truth.image, truth.xywh, min_iou=least, crowd=truth.crowd
    )
    assert sorted(zip(row, box, strict=True)) == list(zip(*np.nonzero(table > least), strict=True))
    assert np.array_equal(value, table[row, box])
