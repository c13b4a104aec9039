"""`train` then `refine` on each altered file gives the clean file's gain, in the altered convention."""

import json

import numpy as np
import pytest

from odgcn_cli.alignment.aligned import align
from odgcn_cli.commands.app import main
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats import samples
from tests.formats.ground_truth.test_yolo import as_text_files, dataset
from tests.formats.samples import changed, fixture_rows, fixture_truth, load, part, save
from tests.formats.scenes import FORMATS


def odgcn(*args):
    with pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    assert stop.value.code == 0


def train_and_refine(folder, gt, detections, output="out.json"):
    """The gain that `train` reports, and the gain of the refined file."""
    model, refined, report = folder / "m.odgcn", folder / output, folder / "report.json"
    odgcn("train", detections, "--gt", gt, "-o", model, "--json", report)
    promised = json.loads(report.read_text())["gain"]["AP"]
    odgcn("refine", detections, "--model", model, "-o", refined)
    odgcn("eval", detections, refined, "--gt", gt, "--json", report)
    return promised, json.loads(report.read_text())["gain"]["AP"]


@pytest.fixture(scope="module")
def clean(data, coco):
    """A detector that gains from every stage, so that each kind of change is written."""
    return part(coco[0], load(data / "coco/detections/frcnn-inception-v2.json.gz"), 450)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, clean):
    folder = tmp_path_factory.mktemp("clean")
    gain, _ = train_and_refine(
        folder, save(folder / "gt.json", clean[0]), save(folder / "dets.json", clean[1])
    )
    assert gain > 0.005
    return folder / "m.odgcn", gain


@pytest.mark.parametrize("name", samples.ALTERATIONS)
def test_an_altered_file(tmp_path, clean, trained, name):
    truth, rows = samples.ALTERATIONS[name](*clean)
    gt, detections = save(tmp_path / "gt.json", truth), save(tmp_path / "dets.json", rows)
    promised, got = train_and_refine(tmp_path, gt, detections)
    before, after = (
        align(read_detections(path), read_ground_truth(gt)) for path in (detections, tmp_path / "out.json")
    )
    # Normalised boxes hide the image's shape, and show where it ends.
    assert promised == pytest.approx(trained[1], abs=0.003 if before.convention.normalised else 0.001)
    assert got == pytest.approx(promised, abs=0.001)
    for field in ("class_ids", "boxes", "scores", "by_name"):
        assert getattr(after.convention, field) == getattr(before.convention, field)
    assert {row["image_id"] for row in json.loads((tmp_path / "out.json").read_text())} == {
        row["image_id"] for row in rows
    }


def test_a_folder_of_yolo_text(tmp_path, clean, trained):
    folder = as_text_files(tmp_path / "predict", *clean)
    promised, got = train_and_refine(tmp_path, save(tmp_path / "gt.json", clean[0]), folder, "refined")
    assert promised == pytest.approx(trained[1], abs=0.003) and got == pytest.approx(promised, abs=0.001)
    assert {path.name for path in (tmp_path / "refined").iterdir()} == {
        path.name for path in folder.iterdir()
    }


def test_rows_with_masks_keep_their_boxes_and_the_promised_gain(tmp_path, clean):
    rows = changed(clean[1], segmentation=lambda row: [row["bbox"]])
    promised, got = train_and_refine(
        tmp_path, save(tmp_path / "gt.json", clean[0]), save(tmp_path / "d.json", rows)
    )
    assert got == pytest.approx(promised, abs=0.001)
    assert all(
        [row["bbox"]] == row["segmentation"] for row in json.loads((tmp_path / "out.json").read_text())
    )


def test_odd_but_legal_rows_give_no_nan_and_keep_their_fields(tmp_path, trained):
    rows = [
        {"image_id": "7", "category_id": "1", "bbox": [100, 10, 0, 40], "score": 0, "note": {"a": [1]}},
        {"image_id": "7", "category_id": "1", "bbox": [-10, 90, 30, 30], "score": 1, "note": {"a": [1]}},
        {"image_id": "7", "category_id": "1", "bbox": [100, 10, 0, 0], "score": 0.5, "note": {"a": [1]}},
    ]
    odgcn("refine", save(tmp_path / "in.json", rows), "--model", trained[0], "-o", tmp_path / "out.json")
    out = json.loads((tmp_path / "out.json").read_text())
    assert out and np.isfinite(np.array([[*row["bbox"], row["score"]] for row in out], float)).all()
    assert all(
        (row["image_id"], type(row["category_id"]), row["note"]) == ("7", str, {"a": [1]}) for row in out
    )


def test_an_empty_list_is_refined_to_one_and_not_trained_on(cli, tmp_path, trained):
    empty = save(tmp_path / "empty.json", [])
    odgcn("refine", empty, "--model", trained[0], "-o", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == []
    outcome = cli("train", empty, "--gt", save(tmp_path / "gt.json", fixture_truth()), "-o", tmp_path / "m")
    assert outcome.status == 2 and "no detections" in outcome.err.splitlines()[-1]


def test_the_train_split_comes_with_a_warning(cli, tmp_path):
    config = dataset(tmp_path, "train: images/val\nval: images/val\nnames: [cat, dog]")
    rows = [
        {**row, "image_id": stem, "category_id": n}
        for n, (row, stem) in enumerate(zip(fixture_rows(), "ab", strict=True))
    ]
    command = ("train", save(tmp_path / "dets.json", rows), "--gt", config, "-o", tmp_path / "m")
    assert "memorised" in cli(*command, "--split", "train").err
    refused = cli(*command)
    assert refused.status == 2 and "also in `train`" in refused.err


@pytest.mark.parametrize("form", ["csv", "by image"])
def test_other_formats_with_repeats_and_padding(tmp_path, clean, trained, form):
    truth, rows = clean
    padding = changed(rows, category_id=lambda _: -1, bbox=lambda _: [0] * 4, score=lambda _: 0)
    path = FORMATS[form](tmp_path, truth, rows * 2 + padding)
    promised, got = train_and_refine(tmp_path, save(tmp_path / "gt.json", truth), path, f"out{path.suffix}")
    assert promised == pytest.approx(trained[1], abs=0.001) and got == pytest.approx(promised, abs=0.001)
