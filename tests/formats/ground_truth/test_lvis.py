import pytest

from odgcn_cli.evaluation.matching import match
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats.samples import aligned, changed, fixture_rows, fixture_truth, load


def federated(negative=(), not_exhaustive=()):
    """The fixture, with these classes listed for its first image, which holds class 1."""
    truth = fixture_truth()
    truth["categories"][0]["frequency"], truth["categories"][1]["frequency"] = "r", "f"
    truth["images"][0] |= {"neg_category_ids": negative, "not_exhaustive_category_ids": not_exhaustive}
    truth["images"][1] |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    return truth


@pytest.mark.parametrize(
    ("truth", "stray_class", "unknown"),
    [
        (federated(), 2, True),
        (federated([2]), 2, False),
        (federated(), 1, False),
        (federated([], [1]), 1, True),
    ],
)
def test_what_was_not_checked_is_unknown_in_scores_and_in_labels(
    evaluate, tmp_path, truth, stray_class, unknown
):
    rows = [*fixture_rows(), {"image_id": 1, "category_id": stray_class, "bbox": [70, 70, 9, 9], "score": 1}]
    assert evaluate(truth, rows).figures["AP"] == pytest.approx(1 if unknown else 0.75)
    result = aligned(tmp_path, truth, rows)
    assert match(result.truth, result.detections).ignored[:, 0].tolist() == [False, False, unknown]


def test_the_real_sample(evaluate, data):
    path = data / "formats/lvis-val-100.json.gz"
    content, truth = load(path), read_ground_truth(path)
    assert (len(truth.images), len(truth.classes), len(truth)) == (100, 1230, len(content["annotations"]))
    lists = {
        "neg_category_ids": truth.federated.negative,
        "not_exhaustive_category_ids": truth.federated.not_exhaustive,
    }
    for field, keys in lists.items():
        read = {(truth.images.ids[key // 1230], truth.classes.ids[key % 1230]) for key in keys}
        assert read == {(image["id"], id_) for image in content["images"] for id_ in image[field]}
    from_0 = changed(
        content["annotations"], score=lambda _: 0.5, category_id=lambda box: box["category_id"] - 1
    )
    figures = evaluate(path, from_0).figures
    assert [figures[name] for name in ("AP", "APc", "APf")] == pytest.approx([1, 1, 1])


def test_covered_only_keeps_the_lists_with_their_images(tmp_path):
    truth = federated([2])
    truth["images"][1]["neg_category_ids"] = [1]
    result = aligned(tmp_path, truth, fixture_rows()[1:], covered_only=True)
    assert (result.truth.images.ids, result.truth.federated.negative.tolist()) == ((2,), [0])
