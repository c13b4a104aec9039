"""The two-image fixture, whose AP is 1, as tools really write it."""

import gzip
import json
import math
import pickle

import pytest

from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats.samples import changed, fixture_rows, fixture_truth, save

ONE = pytest.approx(1)


@pytest.fixture
def truth():
    return fixture_truth()


@pytest.fixture
def rows():
    return fixture_rows()


def test_the_clean_fixture_needs_no_word(evaluate, truth, rows):
    outcome = evaluate(truth, rows)
    assert outcome.figures["AP"] == ONE and not outcome.err


@pytest.mark.parametrize("ids", [(0, 1), (7, 7)])
def test_annotation_ids_from_0_or_repeated(evaluate, truth, rows, ids):
    truth["annotations"][0]["id"], truth["annotations"][1]["id"] = ids
    outcome = evaluate(truth, rows)
    assert outcome.figures["AP"] == ONE and "pycocotools" in outcome.err


def as_text(value):
    if isinstance(value, dict):
        return {key: as_text(each) for key, each in value.items()}
    return [as_text(each) for each in value] if isinstance(value, list) else str(value)


@pytest.mark.parametrize(("in_truth", "in_rows"), [(True, False), (False, True), (True, True)])
def test_ids_and_numbers_as_strings(evaluate, truth, rows, in_truth, in_rows):
    outcome = evaluate(as_text(truth) if in_truth else truth, as_text(rows) if in_rows else rows)
    assert outcome.figures["AP"] == ONE and not outcome.err


def test_ids_as_floats(evaluate, truth, rows):
    rows = changed(
        rows, image_id=lambda r: float(r["image_id"]), category_id=lambda r: float(r["category_id"])
    )
    assert evaluate(truth, rows).figures["AP"] == ONE


@pytest.mark.parametrize("value", [None, 0.0, False, "0"])
def test_ways_to_say_not_crowd(evaluate, truth, rows, value):
    truth["annotations"] = changed(truth["annotations"], iscrowd=lambda _: value)
    assert evaluate(truth, rows).figures["AP"] == ONE


def test_mixed_int_and_string_image_ids(evaluate, truth, rows):
    truth["images"][1]["id"] = truth["annotations"][1]["image_id"] = rows[1]["image_id"] = "b"
    rows[0]["image_id"] = "1"
    assert evaluate(truth, rows).figures["AP"] == ONE


@pytest.mark.parametrize("size", [None, math.nan])
def test_no_area_iscrowd_info_or_sizes(evaluate, truth, rows, size):
    del truth["info"]
    for box, image in zip(truth["annotations"], truth["images"], strict=True):
        del box["area"], box["iscrowd"]
        image["width"] = image["height"] = size
    figures = evaluate(truth, rows).figures
    assert figures["AP"] == figures["APs"] == figures["APm"] == ONE


def test_normalised_boxes_need_the_sizes(refusal, truth, rows):
    del truth["images"][0]["width"]
    assert "no width and height" in refusal(truth, changed(rows, bbox=lambda r: [v / 100 for v in r["bbox"]]))


def test_predictions_as_a_whole_data_set(evaluate, truth, rows):
    assert evaluate(truth, {**truth, "annotations": rows}).figures["AP"] == ONE


SAVED = {
    "bom": lambda content: json.dumps(content, ensure_ascii=False, indent=2).encode("utf-8-sig"),
    "utf-16": lambda content: json.dumps(content, ensure_ascii=False).encode("utf-16"),
    "gzip": lambda content: gzip.compress(json.dumps(content).encode()),
}


@pytest.mark.parametrize("how", SAVED)
def test_encodings_and_names_outside_ascii(evaluate, truth, rows, tmp_path, how):
    truth["categories"][0]["name"], truth["categories"][1]["name"] = "猫", "Hündin"
    suffix = ".json.gz" if how == "gzip" else ".json"
    paths = [save(tmp_path / f"{n}{suffix}", SAVED[how](content)) for n, content in enumerate((truth, rows))]
    assert evaluate(*paths).figures["AP"] == ONE


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n"])
def test_json_lines(evaluate, truth, rows, newline):
    assert evaluate(truth, "".join(json.dumps(row) + newline for row in rows)).figures["AP"] == ONE


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("bbox", [math.nan, 20, 20, 20], "NaN"),
        ("bbox", [50, 20, math.inf, 20], "infinity"),
        ("bbox", [50, 20, "nan", 20], "NaN"),
        ("bbox", [50, 20, -20, 20], "negative width"),
        ("bbox", [50, 20, 20], "length 4"),
        ("score", math.nan, "NaN"),
        ("score", -math.inf, "infinity"),
        ("score", "inf", "not finite"),
        ("score", -0.7, "outside 0..1"),
        ("score", 17, "outside 0..1"),
        ("score", ..., "no score"),
        ("category_id", ..., "category_id"),
        ("class_scores", {"1": "nan"}, "not finite"),
    ],
)
def test_a_bad_number_names_its_row(refusal, truth, rows, field, value, cause):
    rows[1][field] = value
    rows[1] = {key: each for key, each in rows[1].items() if each is not ...}
    error = refusal(truth, rows)
    assert "row 2" in error and cause in error


def test_a_nan_box_in_the_ground_truth(refusal, truth, rows):
    truth["annotations"][1]["bbox"][0] = math.nan
    assert "annotations[1].bbox" in refusal(truth, rows)


def test_odd_but_legal_rows(evaluate, truth, rows):
    rows[0]["score"] = 1
    rows.append({"image_id": 1, "category_id": 1, "bbox": [100, 10, 0, 40], "score": 0})
    rows.append({"image_id": 2, "category_id": 2, "bbox": [-10, 90, 30, 30], "score": 0.1})
    figures = evaluate(truth, rows).figures
    assert figures["AP"] == ONE and not any(value != value for value in figures.values())


def test_an_empty_list_scores_0(evaluate, truth):
    assert evaluate(truth, []).figures["AP"] == 0


def test_all_ground_truth_is_crowd(refusal, truth, rows):
    truth["annotations"] = changed(truth["annotations"], iscrowd=lambda _: 1)
    assert "every box is marked as crowd" in refusal(truth, rows)


def test_no_object_in_a_size_range(evaluate, truth, rows):
    outcome = evaluate(truth, rows)
    assert outcome.figures["APl"] is None and "n/a" in outcome.out


def test_max_dets_300(evaluate, truth, rows):
    clutter = [{"image_id": 1, "category_id": 1, "bbox": [80, 80, 5, 5], "score": 0.95}] * 149
    assert evaluate(truth, rows, "--max-dets", 300).figures["AP"] == ONE
    assert evaluate(truth, rows + clutter).figures["AP"] == pytest.approx(0.5)
    assert evaluate(truth, rows + clutter, "--max-dets", 300).figures["AP"] == pytest.approx(
        (1 + 1 / 150) / 2
    )


def test_masks_keypoints_and_unknown_fields(evaluate, truth, rows):
    rows[0] |= {"segmentation": {"size": [100, 100], "counts": "a},{b"}, "track": {"id": [1, {}]}}
    rows[1] |= {"keypoints": [1, 2, 2], "speed": math.nan}
    assert evaluate(truth, rows).figures["AP"] == ONE


def test_boxes_of_unlisted_images_are_left_out_with_a_warning(evaluate, truth, rows):
    truth["annotations"].append({**truth["annotations"][0], "id": 3, "image_id": 9})
    outcome = evaluate(truth, rows)
    assert outcome.figures["AP"] == ONE and "does not list (9)" in outcome.err


@pytest.mark.parametrize("others", ["cat", "none"])
def test_an_empty_class_0_with_a_real_class_s_name(evaluate, tmp_path, truth, rows, others):
    children = changed(truth["categories"], supercategory=lambda _: others)
    truth["categories"] = [{"id": 0, "name": "cat", "supercategory": "none"}, *children]
    named = changed(rows, category_name=lambda row: ("cat", "dog")[row["category_id"] - 1])
    for each in (rows, named):
        assert evaluate(truth, each).figures["AP"] == ONE
    assert len(read_ground_truth(tmp_path / "gt.json").classes) == (3 if others == "none" else 2)


def test_one_id_for_two_images(refusal, truth, rows):
    truth["images"][1]["id"] = 1
    assert "'a.jpg' and 'b.jpg'" in refusal(truth, rows)


LABEL_STUDIO = [{"id": 1, "annotations": [{"result": [{"value": {"x": 1, "rectanglelabels": ["cat"]}}]}]}]
FOREIGN = {
    "pickle": (pickle.dumps(fixture_rows()), "a pickle"),
    "checkpoint": (b"PK\x03\x04rest", "zip archive"),
    "cvat": (
        '<?xml version="1.0"?>\n<annotations><version>1.1</version></annotations>',
        "CVAT export. Export",
    ),
    "label studio": (LABEL_STUDIO, "Label Studio export. Export"),
    "csv": ("epoch,loss,mAP\n1,0.5,0.3\n", "not JSON"),
    "empty": ("", "empty"),
    "other json": ({"epochs": 3}, "annotations"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_named_with_what_to_pass(refusal, truth, rows, kind):
    content, name = FOREIGN[kind]
    error = refusal(truth, content)
    assert name in error and "COCO results JSON" in error
    error = refusal(content, rows)
    assert name in error and "data.yaml" in error


def test_rotated_boxes(refusal, truth, rows):
    ultralytics = [
        {"image_id": 1, "category_id": 1, "score": 0.9, "rbox": [1, 2, 3, 4, 0.5], "poly": [0] * 8}
    ]
    for turned in (changed(rows, bbox=lambda row: [*row["bbox"], 0.3]), ultralytics):
        assert "rotated boxes" in refusal(truth, turned)
    truth["annotations"][0]["attributes"] = {"occluded": False, "rotation": 30.0}
    assert "rotated boxes" in refusal(truth, rows)


def test_arguments_swapped(refusal, truth, rows):
    assert "swapped" in refusal(rows, truth)
    assert "swapped" in refusal(truth, truth)
    assert "swapped" in refusal(rows, rows)


@pytest.mark.parametrize("lost", [1, 10, 25, 40])
def test_a_cut_off_file(refusal, truth, rows, lost):
    assert "cut off" in refusal(truth, json.dumps(rows)[:-lost])
    assert "cut off" in refusal(truth, "\n".join(map(json.dumps, rows))[:-lost])
    assert "cut off" in refusal(truth, gzip.compress(json.dumps(rows).encode())[:-lost])
    assert "cut off" in refusal(json.dumps(truth)[:-lost], rows)


def test_a_syntax_error_names_its_line(refusal, truth, rows):
    text = json.dumps(rows, indent=1).replace("0.8", "0.8,")
    assert "line 23" in refusal(truth, text)
