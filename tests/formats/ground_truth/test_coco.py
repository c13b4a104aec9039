import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as masks

from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.images import locate_table
from odgcn_cli.formats.masks import RunLengths, box_around
from tests.formats.ground_truth.test_yolo import blank
from tests.formats.samples import changed, fixture_rows, fixture_truth, in_layout, save


@pytest.mark.parametrize("flag", [1, True, "1"])
def test_an_ignored_box_is_neither_found_nor_missed(evaluate, flag):
    truth = fixture_truth()
    truth["annotations"].append({"image_id": 1, "category_id": 1, "bbox": [60, 60, 30, 30], "ignore": flag})
    inside = {"image_id": 1, "category_id": 1, "bbox": [60, 60, 10, 10], "score": 0.99}
    for rows in (fixture_rows(), [*fixture_rows(), inside]):
        outcome = evaluate(truth, rows)
        assert outcome.figures["AP"] == pytest.approx(1) and "pycocotools counts them" in outcome.err


@pytest.mark.parametrize("bbox", [{}, {"bbox": None}, {"bbox": []}, {"bbox": [0, 0, 0, 0], "area": 0}])
@pytest.mark.parametrize(
    "segmentation",
    [
        [[10, 10, 40, 20, 20, 50]],
        [[10, 10, 20, 10, 20, 20], [30, 30, 40, 30, 40, 50]],
        [10, 10, 40, 20, 20, 50],
        {"size": [100, 100], "counts": [1010, 1, 2938, 1, 6050]},
    ],
    ids=["polygon", "two parts", "flat", "runs"],
)
def test_a_mask_stands_in_for_a_missing_box(tmp_path, bbox, segmentation):
    truth = fixture_truth()
    truth["annotations"][0] = {"image_id": 1, "category_id": 1, "segmentation": segmentation, **bbox}
    read = read_ground_truth(save(tmp_path / "gt.json", truth))
    assert (read.xywh.tolist(), read.area.tolist()) == ([row["bbox"] for row in fixture_rows()], [1200, 400])


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=60)))
def test_the_box_around_compressed_runs(mask):
    counts = masks.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    y, x = np.nonzero(mask)
    expected = (x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1) if mask.any() else None
    assert box_around(RunLengths(mask.shape, counts)) == expected


def test_without_a_mask_a_box_of_zeros_is_no_object_and_no_box_is_an_error(evaluate, refusal):
    truth = fixture_truth()
    truth["annotations"].append({"image_id": 1, "category_id": 1, "bbox": [0, 0, 0, 0], "segmentation": []})
    assert evaluate(truth, fixture_rows()).figures["AP"] == pytest.approx(1)
    del truth["annotations"][2]["bbox"]
    assert "annotation 3 has neither" in refusal(truth, fixture_rows())


@pytest.mark.parametrize(
    ("area", "is_kept"),
    [
        (lambda side: 1, False),
        (lambda side: 0, False),
        (lambda side: 100, False),
        (lambda side: 640 * 480, False),
        (lambda side: side**2 / 640**2, False),
        (lambda side: 4 * side**2, False),
        (lambda side: 100 if side > 100 else side**2, False),
        (lambda side: side**2 / 20, True),
    ],
    ids=["1", "0", "constant", "image's", "normalised", "before a resize", "merged files", "thin masks"],
)
def test_a_placeholder_area_gives_way_to_the_box(tmp_path, area, is_kept):
    sides = range(40, 300, 10)
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, s, s], "area": area(s)} for s in sides]
    read = read_ground_truth(save(tmp_path / "gt.json", {**fixture_truth(), "annotations": boxes}))
    assert read.area.tolist() == [area(side) if is_kept else side**2 for side in sides]


def test_a_size_of_0_is_taken_from_the_image(evaluate, tmp_path):
    truth = fixture_truth()
    rows = in_layout(truth, fixture_rows(), "xywh", normalised=True)
    for image in truth["images"]:
        image.update(width=0, height=0)
        save(tmp_path / "images" / image["file_name"], blank(100, 100))
    assert evaluate(truth, rows).figures["AP"] == pytest.approx(1)


def named(first, second):
    truth = fixture_truth()
    truth["images"] = changed(truth["images"], file_name=lambda image: (first, second)[image["id"] - 1])
    return truth


@pytest.mark.parametrize(
    "uploads",
    [
        ("3fa85f64-my_cat_1.jpg", "12345678-20240101-dog.jpg"),
        ("images\\1/3fa85f64-my_cat_1.jpg", "../../media/upload/1/0c1d2e3f-20240101-dog.jpg"),
        ("3fa85f64__my%20cat%20%281%29.jpg", "0c1d2e3f__20240101-dog.jpg"),
    ],
)
def test_label_studio_s_names_join_the_original_images(evaluate, tmp_path, uploads):
    originals = ("my cat (1).jpg", "20240101-dog.jpg")
    rows = changed(fixture_rows(), image_id=lambda row: originals[row["image_id"] - 1])
    assert evaluate(named(*uploads), rows).figures["AP"] == pytest.approx(1)
    paths = [save(tmp_path / "photos" / name, "") for name in originals]
    assert locate_table(tmp_path / "photos", read_ground_truth(tmp_path / "gt.json").images) == paths


@pytest.mark.parametrize("prefix", ["20240101", "3fa85f64"], ids=["a date", "one scene"])
def test_a_prefix_that_is_not_random_is_part_of_the_name(refusal, prefix):
    rows = changed(fixture_rows(), image_id=lambda row: f"20240102-{'ab'[row['image_id'] - 1]}.jpg")
    refusal(named(f"{prefix}-a.jpg", f"{prefix}-b.jpg"), rows, "--image-ids", "name")
