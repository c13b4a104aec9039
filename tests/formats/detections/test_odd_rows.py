"""Repeats, padding, boxes turned inside out and scores past 1, in every format."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.conventions import from_probability, to_probability
from odgcn_cli.formats.detections.file_convention import FileConvention, decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections
from tests.formats.samples import aligned, changed, save
from tests.formats.scenes import FORMATS, NAMES, as_csv, as_records, by_image, scenes

TRUTH, ROWS = scenes()
PLAIN = FileConvention((0, 1, 2), NAMES)


def padded(category_id, number, score):
    filler = {"category_id": category_id, "bbox": [number, number, 0, 0], "score": score}
    return [
        row for id_, rows in by_image(ROWS).items() for row in (*rows, *[{"image_id": id_, **filler}] * 9)
    ]


REDUNDANT = {
    "twice": (ROWS * 2, "pycocotools"),
    "thrice, row by row": ([row for row in ROWS for _ in range(3)], "pycocotools"),
    "a second run, cut short": (ROWS + ROWS[:6], "pycocotools"),
    "a second run with a higher floor": (ROWS + [row for row in ROWS if row["score"] > 0.8], "pycocotools"),
    "class -1 and zeros": (padded(-1, 0, 0), "pad a fixed-size"),
    "all zeros": (padded(0, 0, 0), "pad a fixed-size"),
    "class and score -1": (padded(-1, -1, -1), "pad a fixed-size"),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", REDUNDANT)
def test_redundant_rows_are_neither_read_nor_written_back(reads_as_clean, tmp_path, notes, form, kind):
    rows, note = REDUNDANT[kind]
    path = FORMATS[form](tmp_path, TRUTH, rows)
    convention = reads_as_clean(path).convention
    assert sum(note in message for message in notes.messages) == 1 and "WARNING" not in notes.text
    file, out = read_detections(path), tmp_path / f"out{path.suffix}"
    detections = decode(file, convention)
    write_detections(out, file, convention, [replace(detections, score=detections.score / 2)])
    reads_as_clean(out, rows=changed(ROWS, score=lambda row: row["score"] / 2))
    assert read_detections(out).text_row is None


def test_a_second_run_repeats_the_header_or_the_records(reads_as_clean, tmp_path):
    reads_as_clean(save(tmp_path / "twice.csv", as_csv(tmp_path, TRUTH, ROWS).read_text() * 2))
    records = json.loads(as_records(tmp_path, TRUTH, ROWS).read_text())
    convention = reads_as_clean(path := save(tmp_path / "twice.json", records * 2)).convention
    file = read_detections(path)
    write_detections(tmp_path / "out.json", file, convention, [decode(file, convention)])
    assert json.loads((tmp_path / "out.json").read_text()) == records


def test_rows_that_differ_in_one_number_are_no_repeats(tmp_path):
    others = changed(ROWS, bbox=lambda row: [*row["bbox"][:3], row["bbox"][3] + 1])
    assert len(read_detections(save(tmp_path / "d.json", ROWS + others))) == 2 * len(ROWS)


@pytest.mark.parametrize("form", FORMATS)
def test_a_few_boxes_inside_out_are_empty_and_are_copied(reads_as_clean, tmp_path, form):
    def with_height(height):
        return [
            {**row, "bbox": [*row["bbox"][:3], height]} if n % 30 == 5 else row for n, row in enumerate(ROWS)
        ]

    path = FORMATS[form](tmp_path, TRUTH, with_height(-30))
    convention = reads_as_clean(path, rows=with_height(0)).convention
    file, out = read_detections(path), tmp_path / f"out{path.suffix}"
    write_detections(out, file, convention, [decode(file, convention)])
    np.testing.assert_array_equal(read_detections(out).boxes, file.boxes)


def test_many_boxes_inside_out_are_the_wrong_convention(tmp_path):
    with pytest.raises(InputError, match=r"negative width or height.*read as xyxy"):
        aligned(tmp_path, TRUTH, ROWS, boxes="xyxy")


@pytest.mark.parametrize("weight", [1.33, 3])
def test_scores_past_1_keep_their_order_and_thresholds(evaluate, weight):
    fused = changed(ROWS, score=lambda row: row["score"] * weight)
    outcome, clean = evaluate(TRUTH, fused, "--threshold", 0.8), evaluate(TRUTH, ROWS)
    assert outcome.figures == clean.figures and "--score-scale fused" in outcome.err


def test_a_model_of_plain_scores_takes_fused_ones_and_answers_in_their_scale(tmp_path):
    fused = changed(ROWS, score=lambda row: row["score"] * 1.33)
    file = read_detections(save(tmp_path / "d.json", fused))
    detections = decode(file, PLAIN)
    assert detections.score.max() < 1 and ((detections.score >= 0.8) == (file.score >= 0.8)).all()
    write_detections(tmp_path / "o.json", file, PLAIN, [replace(detections, score=detections.score[::-1])])
    np.testing.assert_allclose(read_detections(tmp_path / "o.json").score, file.score[::-1])


@given(st.lists(st.integers(0, 5000), min_size=2, unique=True))
def test_fused_scores_convert_both_ways(thousandths):
    scores = np.sort(thousandths) / 1000
    probability = to_probability(scores, "fused")
    assert (np.diff(probability) > 0).all() and probability.max() < 1
    np.testing.assert_allclose(from_probability(probability, "fused"), scores, atol=1e-5)
