"""Detections and ground truth that disagree, through `odgcn eval` on a real detector's whole file."""

import io
from contextlib import redirect_stdout

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.formats import samples
from tests.formats.samples import changed, part

CLEAN_AP = 0.2317


def reference_ap(truth, rows):
    with redirect_stdout(io.StringIO()):
        labelled = COCO()
        labelled.dataset = {**truth, "annotations": changed(truth["annotations"])}
        labelled.createIndex()
        evaluator = COCOeval(labelled, labelled.loadRes(changed(rows)), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats[0]


@pytest.mark.parametrize("name", samples.ALTERATIONS)
def test_an_altered_file_gives_the_clean_ap_and_says_how_in_one_line(evaluate, coco, name):
    outcome = evaluate(*samples.ALTERATIONS[name](*coco))
    assert outcome.figures["AP"] == pytest.approx(CLEAN_AP, abs=5e-5)
    assert outcome.err.startswith("note: Reading ") and outcome.err.count("\n") == 1


def test_any_renumbering_gives_the_clean_ap(evaluate, coco):
    truth, rows = coco
    outcome = evaluate(truth, samples.renumbered(rows, samples.shuffled_ids(truth)))
    assert outcome.figures["AP"] == pytest.approx(CLEAN_AP, abs=5e-5)


@pytest.mark.parametrize(("id_", "cause"), [(0, "every row has image id 0"), (None, "every row has a null")])
def test_one_image_id_for_every_row(refusal, coco600, id_, cause):
    truth, rows = coco600
    assert cause in refusal(truth, changed(rows, image_id=lambda _: id_))


def test_image_id_0_for_every_row_when_there_is_an_image_0(refusal, coco600):
    truth, rows = coco600
    truth = {**truth, "images": [{"id": 0}, *truth["images"]]}
    assert "every row has image id 0" in refusal(truth, changed(rows, image_id=lambda _: 0))


def test_another_data_set_whose_ids_partly_coincide(refusal, data):
    error = refusal(data / "coco/val2017.json.gz", data / "voc/detections/mobilenet-yolo.json.gz")
    assert "4,950 images (67, 87, 128, ...)" in error and "5,000 (139, 285, 632, ...)" in error


def test_another_data_set_with_no_id_in_common(refusal):
    rows = changed(samples.fixture_rows(), image_id=lambda row: row["image_id"] + 70)
    error = refusal(samples.fixture_truth(), rows)
    assert "2 images (71, 72)" in error and "2 (1, 2); 0 are in both" in error


def test_a_partial_run(evaluate, coco):
    truth, rows = part(*coco, 100)[0], part(*coco, 40)[1]
    covered = {row["image_id"] for row in rows}
    outcome = evaluate(truth, rows)
    assert outcome.figures["AP"] == pytest.approx(reference_ap(truth, rows), abs=1e-9)
    assert f"covers {len(covered)} of the ground truth's 100 images" in outcome.err
    assert "--covered-only" in outcome.err

    restricted = {**truth, "images": [image for image in truth["images"] if image["id"] in covered]}
    outcome = evaluate(truth, rows, "--covered-only")
    assert outcome.figures["AP"] == pytest.approx(reference_ap(restricted, rows), abs=1e-9)
    assert not outcome.err
