import pytest

from tests.formats.samples import fixture_rows, fixture_truth


@pytest.mark.parametrize("flag", [1, True, "1"])
def test_an_ignored_box_is_neither_found_nor_missed(evaluate, flag):
    truth = fixture_truth()
    truth["annotations"].append({"image_id": 1, "category_id": 1, "bbox": [60, 60, 30, 30], "ignore": flag})
    inside = {"image_id": 1, "category_id": 1, "bbox": [60, 60, 10, 10], "score": 0.99}
    for rows in (fixture_rows(), [*fixture_rows(), inside]):
        outcome = evaluate(truth, rows)
        assert outcome.figures["AP"] == pytest.approx(1) and "pycocotools counts them" in outcome.err
