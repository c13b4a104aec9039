"""Mask AP, from the files to the figures, against pycocotools. All masks here are simulated."""

import copy
import gzip
import io
import itertools
import json
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import odgcn_cli
from odgcn_cli import InputError, Stated
from odgcn_cli.api.evaluating import read_results
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.report import masks as masks_report
from odgcn_cli.report.wording import Statement
from odgcn_cli.structures import Detections
from tests.evaluation.cases import TWELVE, simulate

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools' decode

HEIGHT, WIDTH = 130, 160
PLAIN = Stated(boxes="xywh", class_ids="id", image_ids="id")


def shape(polygons, form="compressed"):
    merged = rle.merge(rle.frPyObjects(polygons, HEIGHT, WIDTH))
    segmentation = {"size": [HEIGHT, WIDTH], "counts": merged["counts"].decode()}
    if form == "polygons":
        segmentation = polygons
    elif form == "runs":
        pixels = np.r_[0, rle.decode(merged).ravel("F")]
        runs = [len(list(run)) for _, run in itertools.groupby(pixels)]
        segmentation["counts"] = [runs[0] - 1, *runs[1:]]
    return {"segmentation": segmentation, "bbox": rle.toBbox(merged).tolist(), "area": int(rle.area(merged))}


def data_set(annotations, images):
    return {
        "info": {},
        "images": [{"id": i, "width": WIDTH, "height": HEIGHT} for i in range(1, images + 1)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [each | {"id": n} for n, each in enumerate(annotations, 1)],
    }


def scene(seed, row_forms=("compressed", "polygons")):
    """Crowds, objects in two parts, tied scores, wrong classes, and rows in no order."""
    rng, annotations, rows = np.random.default_rng(seed), [], []
    for n in range(rng.integers(2, 14)):
        side = rng.choice([12, 50, 115])
        corners = np.array([[0, 0], [1, 0.1], [0.9, 1], [0.1, 0.9]]) * side + rng.uniform(0, 125 - side, 2)
        parts = [corners] + [corners[:3] / 4] * (rng.random() < 0.3)
        place = {"image_id": int(rng.integers(1, 4)), "category_id": int(rng.integers(1, 3))}
        form = rng.choice(["polygons", "compressed", "runs"])
        crowd = {"iscrowd": int(n > 0 and rng.random() < 0.2)}
        annotations.append(place | crowd | shape([part.ravel().tolist() for part in parts], form))
        for _ in range(rng.integers(n == 0, 4)):
            moved = [(part + rng.normal(0, side / 14, part.shape)).ravel().tolist() for part in parts]
            row = place | shape(moved, rng.choice(row_forms)) | {"score": int(rng.integers(1, 6)) / 5}
            row["bbox"][0] += rng.random()  # no two rows are the same
            rows.append(row | ({"category_id": 3 - place["category_id"]} if rng.random() < 0.2 else {}))
    return data_set(annotations, 3), [rows[n] for n in rng.permutation(len(rows))]


def reference(truth, rows, iou_type):
    with redirect_stdout(io.StringIO()):
        labelled = COCO()
        labelled.dataset = copy.deepcopy(truth)
        labelled.createIndex()
        evaluator = COCOeval(labelled, labelled.loadRes(copy.deepcopy(rows)), iou_type)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return pytest.approx(
        {name: v if v >= 0 else None for name, v in zip(TWELVE, evaluator.stats, strict=True)}
    )


def written(folder, truth, rows):
    (folder / "gt.json").write_text(json.dumps(truth))
    (folder / "rows.json").write_text(json.dumps(rows))
    return folder / "rows.json", folder / "gt.json"


def figures(folder, truth, rows, iou_type=None):
    path, gt = written(folder, truth, rows)
    return odgcn_cli.evaluate(path, gt=gt, stated=PLAIN, iou_type=iou_type).to_dict()


@given(st.integers(0, 10_000))
def test_both_kinds_of_figure_equal_pycocotools(tmp_path_factory, seed):
    truth, rows = scene(seed)
    if len(rows) > 1:
        del rows[-1]["segmentation"]  # its box stands in
    report = figures(tmp_path_factory.mktemp("masks"), truth, rows, "segm")
    assert report["before"] == reference(truth, rows, "segm")
    assert report["bbox"]["before"] == reference(truth, rows, "bbox")


@pytest.mark.parametrize("seed", range(4))
def test_rows_without_boxes_are_sized_by_their_masks(tmp_path, seed):
    truth, rows = scene(seed, ["compressed"])
    rows = [{key: row[key] for key in ("image_id", "category_id", "segmentation", "score")} for row in rows]
    report = figures(tmp_path, truth, rows)
    assert report["segm"]["before"] == reference(truth, rows, "segm")
    assert report["before"] == reference(truth, rows, "bbox")


def test_rows_are_found_across_blocks_and_past_those_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("odgcn_cli.formats.detections.json_rows.BLOCK_BYTES", 700)
    truth, rows = scene(5)
    padding = {"image_id": 1, "category_id": -1, "bbox": [0, 0, 0, 0], "score": 0}
    given = [padding, rows[0] | {"image_id": 99}, *rows]
    assert figures(tmp_path, truth, given, "segm")["before"] == reference(truth, rows, "segm")


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [HEIGHT, WIDTH], "counts": "55"}, "row 1 has run lengths that do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": [-5, HEIGHT * WIDTH + 5]}, "do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": "b'55'"}, "not COCO's compressed"),
        ({"size": [10, 10], "counts": [50, 50]}, "differ in size: 10 x 10 and 160 x 130"),
        ([[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ("mask.png", "neither polygons nor run lengths"),
    ],
)
def test_a_bad_mask_is_named_and_does_not_stop_box_ap(tmp_path, cli, segmentation, cause):
    truth, rows = scene(5)
    rows[0]["segmentation"] = segmentation
    path, gt = written(tmp_path, truth, rows)
    asked, default = cli("eval", path, "--gt", gt, "--iou-type", "segm"), cli("eval", path, "--gt", gt)
    assert asked.status == 2 and cause in asked.err
    assert default.status == 0 and "Mask AP is not measured" in default.err and cause in default.err
    assert "Mask AP" not in cli("eval", path, "--gt", gt, "--iou-type", "bbox").err


def test_masks_are_needed_on_both_sides(tmp_path):
    truth, rows = scene(5)
    boxes = [{key: value for key, value in row.items() if key != "segmentation"} for row in rows]
    assert "segm" not in figures(tmp_path, truth, boxes)
    assert figures(tmp_path, truth, [], "segm")["before"]["AP"] == 0
    with pytest.raises(InputError, match="no row of"):
        figures(tmp_path, truth, boxes, "segm")
    path, gt = written(tmp_path, truth, rows)
    with pytest.raises(InputError, match="one file of rows with masks"):
        odgcn_cli.train([path, path], gt=gt, stated=PLAIN, iou_type="segm")
    truth["annotations"][0]["segmentation"] = []
    with pytest.raises(InputError, match=r"1 of the \d+ annotations .* have no mask"):
        figures(tmp_path, truth, rows, "segm")


def test_training_fits_the_scores_to_masks(tmp_path, cli):
    """Every box is right. The masks of those on the right of the image are not."""
    rng, annotations, rows = np.random.default_rng(0), [], []
    for image, left in itertools.product(range(1, 61), (5, 45, 85, 120)):
        x, y, side = left + rng.uniform(0, 5), rng.uniform(0, 90), rng.uniform(20, 30)
        square = [x, y, x + side, y, x + side, y + side, x, y + side]
        row = {"image_id": image, "category_id": 1} | shape([square])
        annotations.append(row | {"iscrowd": 0})
        sliver = {"segmentation": shape([[*square[:4], x + side, y + 5]])["segmentation"]}
        rows.append(row | (sliver if left > 80 else {}) | {"score": rng.uniform(0.3, 0.9)})
    truth = data_set(annotations, 60)
    path, gt = written(tmp_path, truth, rows)
    model, out, report = tmp_path / "m.odgcn", tmp_path / "out.json", tmp_path / "report.json"
    outcome = cli("train", path, "--gt", gt, "-o", model, "--iou-type", "segm", "--json", report)
    held_out = json.loads(report.read_text())
    assert held_out["before"] == reference(truth, rows, "segm") and "mask AP" in outcome.out
    assert held_out["verdict"] == "gain" and held_out["gain"]["AP"] > 0.05
    assert held_out["bbox"]["gain"]["AP"] == pytest.approx(0)

    assert cli("refine", path, "--model", model, "-o", out).status == 0
    outcome = cli("eval", path, out, "--gt", gt, "--json", report)
    masks = json.loads(report.read_text())["segm"]
    assert masks["after"] == reference(truth, json.loads(out.read_text()), "segm")
    assert masks["gain"]["AP"] > 0.05 and f"{100 * masks['after']['AP']:.2f}" in outcome.out


def test_a_change_of_masks_alone_is_a_change(tmp_path):
    truth, rows = scene(5)
    path, gt = written(tmp_path, truth, rows)
    other = tmp_path / "other.json"
    other.write_text(json.dumps([row | {"segmentation": [[0, 0, 2, 0, 2, 2]]} for row in rows]))
    summary = odgcn_cli.evaluate(path, other, gt=gt, stated=PLAIN)
    assert summary.verdict == "unchanged" != summary.other.verdict and summary.other.gain.AP < 0
    comparison = odgcn_cli.compare([path, other], gt=gt, stated=PLAIN).to_dict()
    assert comparison["segm"]["results"][1]["gain"]["AP"] == summary.other.gain.AP


def test_a_real_mask_r_cnn(data):
    path, gt = data / "field/elevator/cascade-mask-rcnn.json.gz", data / "field/elevator/gt.json.gz"
    truth, rows = (json.loads(gzip.decompress(each.read_bytes())) for each in (gt, path))
    masks = odgcn_cli.evaluate(path, gt=gt, iou_type="segm").to_dict()["before"]
    assert masks == reference({"info": {}} | truth, rows, "segm") and round(100 * masks["AP"], 2) == 59.79


@pytest.mark.parametrize("seed", range(3))
def test_a_row_keeps_its_mask_under_another_class_and_on_some_of_the_labels(tmp_path, seed):
    truth, rows = scene(seed)
    path, gt = written(tmp_path, truth, rows)
    labels, (given,) = read_results([path], gt, None, PLAIN, None, "segm", "AP")
    added = replace(given, label=1 - given.label, score=given.score / 7)
    rows += [row | {"category_id": 3 - row["category_id"], "score": row["score"] / 7} for row in rows]
    kept = np.arange(len(labels)) != 1
    del truth["annotations"][1]
    summary = summarize(labels[kept], Detections.join([given, added]))
    assert summary.to_dict()["before"] == reference(truth, rows, "segm")


def test_advice_does_not_hide_a_loss_in_masks():
    truth, rescored = simulate(40)
    better, worse = summarize(truth, rescored(0), rescored(2)), summarize(truth, rescored(2), rescored(0))
    summary = replace(better, other=replace(worse, iou_type="segm"))
    advice = Statement("Deploy it", "", "good")
    assert masks_report.qualified(advice, better) == advice
    assert masks_report.qualified(advice, summary).headline == "Deploy it only if you use the boxes alone"
    assert masks_report.other_verdict(summary).headline.startswith("Masks: Worse")
