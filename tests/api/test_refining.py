"""What `odgcn refine` promises about its output."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

import odgcn_cli as odgcn
from odgcn_cli.refiner import chain, model_file
from odgcn_cli.simulated import HEIGHT, WIDTH


def test_new_images_gain(trained, refine, new_rows, tmp_path):
    refine(new_rows)
    assert (
        odgcn.evaluate(trained.new_detections, tmp_path / "out.json", gt=trained.new_truth).verdict == "gain"
    )


@pytest.mark.parametrize("images", [150, 25, 12, 2])
def test_an_image_grows_within_its_cap_and_only_by_other_classes(refine, new_rows, images):
    rows = [row | {"image_id": row["image_id"] % images, "n": n} for n, row in enumerate(new_rows)]
    out = refine(rows)
    before, after = (Counter(row["image_id"] for row in each) for each in (rows, out))
    assert all(after[image] <= max(count, min(3 * count, 100)) for image, count in before.items())
    assert max(Counter((row["n"], row["category_id"]) for row in out).values()) == 1
    assert len({(row["n"], *row["bbox"]) for row in out}) == len({row["n"] for row in out})
    assert len(out) > len(rows) or images == 2


def test_unknown_fields_and_id_types_are_kept(refine, new_rows):
    rows = [row | {"image_id": f"{row['image_id']:04}", "track": {"n": n}} for n, row in enumerate(new_rows)]
    out = refine(rows)
    assert all(row["image_id"] == rows[row["track"]["n"]]["image_id"] for row in out)
    assert len({row["score"] for row in out}) > 0.99 * len(out)


def test_blocks_change_nothing(refine, new_rows, monkeypatch):
    def table():
        return [[row["image_id"], row["category_id"], *row["bbox"], row["score"]] for row in refine(new_rows)]

    whole = table()
    monkeypatch.setattr(chain, "ROWS_AT_ONCE", 50)
    np.testing.assert_allclose(table(), whole, rtol=1e-5)


def test_no_rows(refine):
    assert refine([]) == []


def test_odd_boxes_and_scores_stay_finite(refine):
    boxes = ([0, 0, 0, 0], [5, 5, 0, 9], [-20, -20, 10, 10], [1e6, 1e6, 1e5, 1e-3])
    rows = [
        {"image_id": i, "category_id": 1 + score, "bbox": box, "score": score}
        for i, box in enumerate(boxes)
        for score in (0, 1)
    ]
    out = refine(rows)
    assert np.isfinite([row["bbox"] for row in out]).all() and all(0 <= row["score"] <= 1 for row in out)


def test_unlike_input_is_warned_of(refine, new_rows):
    refine(new_rows)
    assert "warning" not in refine.err
    refine([row for row in new_rows if row["score"] > 0.5])
    assert "warning: These scores go down to 0.5" in refine.err
    stranger = new_rows[0] | {"category_id": 77}
    assert stranger in refine([stranger, *new_rows]) and "77" in refine.err


def test_the_old_threshold_is_translated(trained, refine, new_rows):
    new = odgcn.load(trained.model).threshold(0.5)
    assert new != 0.5
    assert refine(new_rows, "--threshold", 0.5) == [row for row in refine(new_rows) if row["score"] >= new]


def test_another_detectors_file_is_warned_of(refine, new_rows):
    floor = min(row["score"] for row in new_rows)
    refine([row | {"score": max(row["score"] ** 4, floor)} for row in new_rows])
    assert "another detector's scores" in refine.err


@pytest.mark.parametrize("threshold", [0.25, 0.5, 0.9])
def test_as_many_rows_pass_an_old_threshold_and_more_are_right(
    trained, refine, new_rows, tmp_path, threshold
):
    before, after = (sum(row["score"] >= threshold for row in rows) for rows in (new_rows, refine(new_rows)))
    assert after == pytest.approx(before, abs=2 * before**0.5)
    files = (trained.new_detections, tmp_path / "out.json")
    at = odgcn.evaluate(*files, gt=trained.new_truth, threshold=threshold).deployment
    assert at.same_threshold.precision > at.before.precision


def test_calibrated_scores_are_probabilities_in_the_same_order(trained, refine, new_rows, tmp_path):
    plain, calibrated = ([row["score"] for row in refine(new_rows, *flag)] for flag in ([], ["--calibrated"]))
    assert np.array_equal(np.argsort(plain), np.argsort(calibrated))
    scored = odgcn.evaluate(tmp_path / "out.json", gt=trained.new_truth).sides[0].scored
    for low, high in ((0, 0.1), (0.1, 0.7), (0.7, 1)):
        rows = (scored.detections.score > low) & (scored.detections.score <= high)
        assert scored.right[rows].mean() == pytest.approx(scored.detections.score[rows].mean(), abs=0.06)


def test_no_box_is_pushed_out_of_its_image(refine, new_rows):
    rows = [
        row | {"bbox": [WIDTH - row["bbox"][2], HEIGHT - row["bbox"][3], *row["bbox"][2:]]}
        for row in new_rows
    ]
    corners = np.array([np.add(row["bbox"][:2], row["bbox"][2:]) for row in refine(rows)])
    assert (corners < (WIDTH + 1e-6, HEIGHT + 1e-6)).all() and (corners < (WIDTH - 0.1, HEIGHT - 0.1)).any()


def newer(data):
    return data[:8] + (model_file.VERSION + 1).to_bytes(4, "little") + data[12:]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("in.json", None, "does not exist"),
        ("in.json", lambda data: data[:-40], "JSON"),
        ("in.json", lambda data: data.replace(b'"score":0.', b'"score":NaN,"x":0.', 1), "NaN"),
        ("m.odgcn", None, "No such file"),
        ("m.odgcn", lambda data: b"", "not an odgcn model"),
        ("m.odgcn", lambda data: data[:-1], "damaged"),
        ("m.odgcn", lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged"),
        ("m.odgcn", newer, "newer odgcn"),
    ],
)
def test_bad_input_is_one_line_and_loses_nothing(cli, trained, tmp_path, name, spoil, message):
    detections, model, out = tmp_path / "in.json", tmp_path / "m.odgcn", tmp_path / "out.json"
    shutil.copy(trained.new_detections, detections)
    shutil.copy(trained.model, model)
    out.write_text("precious")
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if spoil:
        (tmp_path / name).write_bytes(spoil(data))
    outcome = cli("refine", detections, "--model", model, "-o", out)
    assert outcome.status == 2 and outcome.err.count("\n") == 1
    assert name in outcome.err and message in outcome.err and out.read_text() == "precious"


def test_an_input_is_never_the_output(cli, trained):
    for path in (trained.new_detections, trained.model):
        outcome = cli("refine", trained.new_detections, "--model", trained.model, "-o", path)
        assert outcome.status == 2 and "also an input" in outcome.err


def test_explain_ends_where_refine_does(cli, trained, refine, new_rows):
    from odgcn_cli.api.explaining import explain

    stories = explain(odgcn.load(trained.model), [trained.new_detections], "7", None).stories
    expected = sorted(row["score"] for row in refine(new_rows) if row["image_id"] == 7)
    assert sorted(story.last.score for story in stories if story.last) == pytest.approx(expected, rel=1e-5)

    outcome = cli("explain", trained.new_detections, "--model", trained.model, "--image-id", 7)
    assert outcome.status == 0 and "rescore" in outcome.out
    assert cli("explain", trained.new_detections, "--model", trained.model, "--image-id", "x").status == 2


def test_explain_blames_the_stronger_box_for_a_duplicate(cli, trained, tmp_path):
    rows = [
        {"image_id": 1, "category_id": 1, "bbox": [100 + shift, 100, 45, 50], "score": score}
        for shift, score in ((0, 0.9), (10, 0.8))
    ]
    (tmp_path / "in.json").write_text(json.dumps(rows))
    outcome = cli("explain", tmp_path / "in.json", "--model", trained.model, "--image-id", 1)
    assert "overlaps a stronger cup" in outcome.out
