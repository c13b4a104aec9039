import json
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import get_model

import odgcn_cli as odgcn
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.model_file import read_model, write_model
from odgcn_cli.refiner.pixels.spec import BackboneSpec
from tests.models import NAMES, tiny_backbone


@pytest.fixture
def truth(tiny, pictures, tmp_path, detect):
    """Forty images, labelled with every other one of the detector's best boxes, in ids from 101."""
    for number in range(7, 41):
        Image.open(pictures / f"{number % 6 + 1}.png").rotate(number * 9).save(pictures / f"{number}.png")
    rows = detect(tiny, pictures, "--max-boxes", 6)
    names = ["person", "motorcycle", "couch", "unicorn", "cup", "tv", "kite"]
    sizes = {number: Image.open(pictures / f"{number}.png").size for number in range(1, 41)}
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": w, "height": h} for n, (w, h) in sizes.items()
        ],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names, 101)],
        "annotations": [
            {
                "id": id_,
                "image_id": row["image_id"],
                "category_id": row["category_id"] + 101,
                "bbox": row["bbox"],
            }
            for id_, row in enumerate(rows[::2], 1)
        ],
    }
    (tmp_path / "gt.json").write_text(json.dumps(content))
    return tmp_path / "gt.json"


@pytest.fixture
def refine(cli, tmp_path):
    def run(rows, model, *flags):
        (tmp_path / "raw.json").write_text(json.dumps(rows))
        outcome = cli(
            "refine", tmp_path / "raw.json", "--model", model, "-o", tmp_path / "refined.json", *flags
        )
        assert outcome.status == 0, outcome.err
        return json.loads((tmp_path / "refined.json").read_text())

    return run


def test_a_model_brings_its_detector_settings_and_ids(
    cli, tiny, yolo_weights, pictures, truth, tmp_path, detect, refine
):
    model, settings = tmp_path / "m.odgcn", ["--floor", 0.002, "--max-boxes", 6, "--size", 64]
    training = ["--gt", truth, "--images", pictures, "--method", "odgcn", "-o", model]
    assert cli("train", tiny, *training, *settings, "--detector-iou", 0.5).status == 0
    raw = detect(tiny, pictures, "--gt", truth, *settings, "--nms-iou", 0.5)
    assert detect(pictures, "--model", model) == refine(raw, model) != raw
    assert "fitted" not in detect.err

    old = np.median([row["score"] for row in raw])
    cut = detect(tiny, pictures, "--model", model, "--threshold", old)
    assert cut == refine(raw, model, "--threshold", old) and len(cut) < len(refine(raw, model))

    detect(yolo_weights("yolov8n", seed=1), pictures / "1.png", "--model", model, "--size", 96)
    assert "fitted on other weights" in detect.err and "--size 64, and this run has 96" in detect.err


def test_a_model_from_a_file_gets_rows_as_that_file_had_them(
    cli, tiny, pictures, truth, tmp_path, detect, refused, refine
):
    rows = detect(tiny, pictures, "--max-boxes", 6)
    for row in rows:
        (x, y, w, h), size = row["bbox"], Image.open(pictures / row["file_name"]).size
        row["bbox"], row["score"] = (np.array([x, y, x + w, y + h]) / (size * 2)).tolist(), 100 * row["score"]
        del row["category_name"]
    (tmp_path / "theirs.json").write_text(json.dumps(rows))
    model, stated = (
        tmp_path / "m.odgcn",
        ["--boxes", "xyxy-normalised", "--score-scale", "percent", "--class-ids", "from0"],
    )
    assert (
        cli(
            "train", tmp_path / "theirs.json", "--gt", truth, "--method", "odgcn", "-o", model, *stated
        ).status
        == 0
    )

    assert "name the detector" in refused(pictures, "--model", model)
    detections, expected = detect(tiny, pictures, "--model", model, "--max-boxes", 6), refine(rows, model)
    assert "has no settings" in detect.err
    assert [row["category_id"] for row in detections] == [row["category_id"] for row in expected]
    for key in ("bbox", "score"):
        np.testing.assert_allclose(
            [row[key] for row in detections], [row[key] for row in expected], atol=1e-6
        )


def test_a_missing_backbone_stops_a_run_before_it_detects(
    cli, tiny, pictures, truth, tmp_path, refused, monkeypatch
):
    model, absent = tmp_path / "m.odgcn", BackboneSpec("timm/no_such_model")
    training = ["train", tiny, "--gt", truth, "--images", pictures, "-o", model]
    assert cli(*training, "--method", "odgcn").status == 0
    write_model(model, msgspec.structs.replace(read_model(model), backbone=absent))
    monkeypatch.setattr("odgcn_cli.detectors.run.detect_files", None)
    assert "no_such_model cannot be loaded" in refused(pictures, "--model", model)
    outcome = cli(*training, "--backbone", absent.name)
    assert outcome.status == 2 and "no_such_model cannot be loaded" in outcome.err


def test_live_detectors_are_fused_and_detect_runs_them_all(cli, tiny, pictures, tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "data.yaml").write_text(f"val: images\nnames: {NAMES}")
    for path in pictures.iterdir():
        (tmp_path / "labels" / f"{path.stem}.txt").write_text(
            "".join(f"{c} 0.5 0.5 0.5 0.5\n" for c in range(len(NAMES)))
        )
    labels, model = ["--gt", tmp_path / "data.yaml"], tmp_path / "m"
    last = shutil.copy(tiny, tmp_path / "last.pt")
    assert cli("train", tiny, last, *labels, "--method", "odgcn", "-o", model).status == 0
    outcome = cli("detect", *labels, "--model", model, "-o", tmp_path / "live.json")
    assert outcome.status == 0 and outcome.err.count("note: Found") == 2
    for name in "ab":
        cli("detect", tiny, *labels, "-o", tmp_path / f"{name}.json")
    cli("refine", tmp_path / "a.json", tmp_path / "b.json", "--model", model, "-o", tmp_path / "files.json")
    live, from_files = (
        [row["score"] for row in json.loads((tmp_path / f"{n}.json").read_text())] for n in ("live", "files")
    )
    assert live and live == pytest.approx(from_files)
    assert "name none" in cli("detect", tiny, pictures, "--model", model, "-o", tmp_path / "x.json").err


def test_a_data_set_with_a_latin_1_file_name_trains(cli, tiny, pictures, tmp_path, detect):
    (tmp_path / "labels").mkdir()
    (tmp_path / "data.yaml").write_text(f"val: images\nnames: {NAMES}")
    try:
        (pictures / "1.png").rename(pictures / "caf\udce9.png")
    except OSError, UnicodeError:
        pytest.skip("this file system takes only UTF-8 names")
    for path in pictures.iterdir():
        (tmp_path / "labels" / f"{path.stem}.txt").write_text(
            "".join(f"{c} 0.5 0.5 0.5 0.5\n" for c in range(len(NAMES)))
        )
    labels = ["--gt", tmp_path / "data.yaml"]
    assert "café" in {row["image_id"] for row in detect(tiny, *labels)}
    outcome = cli("train", tiny, *labels, "--method", "odgcn", "-o", tmp_path / "m", "--html", tmp_path / "r")
    assert outcome.status == 0, outcome.err


@pytest.fixture
def example(monkeypatch):
    """Run a script of examples/. Gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))

    return run


def test_the_ultralytics_example_gives_what_detect_does(
    cli, tiny, pictures, truth, tmp_path, detect, example
):
    model, picture = tmp_path / "m.odgcn", pictures / "1.png"
    assert (
        cli("train", tiny, "--gt", truth, "--images", pictures, "--method", "odgcn", "-o", model).status == 0
    )
    names = example("frame_from_ultralytics.py", tiny, model, picture)
    expected = sorted((row["score"] for row in detect(picture, "--model", model)), reverse=True)
    np.testing.assert_allclose(names["yolo"].predict(picture, conf=0)[0].boxes.conf, expected, rtol=2e-3)


def test_the_torchvision_example_gives_what_detect_does(
    cli, pictures, truth, tmp_path, enliven, detect, example
):
    name, weights, model = "ssdlite320_mobilenet_v3_large", tmp_path / "ssd.pth", tmp_path / "m.odgcn"
    torch.manual_seed(0)
    detector = get_model(name, weights=None, weights_backbone=None).eval()
    torch.save(enliven(detector, lambda batch: detector(list(batch[:2]))).state_dict(), weights)
    training = ["--gt", truth, "--images", pictures, "--method", "odgcn", "--floor", 0.05, "-o", model]
    assert cli("train", f"{name}:{weights}", *training).status == 0
    names = example("frame_from_torchvision.py", name, model, pictures / "1.png", weights)
    expected = [row["score"] for row in detect(pictures / "1.png", "--model", model)]
    with torch.inference_mode():
        out = names["refiner"](names["detector"]([names["image"]])[0])
    known = np.isin(
        out["labels"], [1, 4, 47, 38, 63, 72]
    )  # `detect` leaves out the classes that the labels lack
    np.testing.assert_allclose(out["scores"][known], sorted(expected, reverse=True), rtol=2e-3)


def test_python_gives_in_memory_what_the_command_writes(tiny, pictures, truth, detect, monkeypatch, tmp_path):
    refiner = odgcn.train(tiny, gt=truth, images=pictures, method="odgcn").refiner
    refiner.save(tmp_path / "m.odgcn")
    written = detect(tiny, pictures), detect(pictures, "--model", tmp_path / "m.odgcn")
    monkeypatch.setattr("odgcn_cli.detectors.run.IMAGES_A_CHUNK", 7)
    for rows, model in zip(written, (None, refiner), strict=True):
        result = odgcn.detect(tiny, pictures, model=model)
        boxes = result.detections
        assert len(rows) > 0 and np.array_equal(boxes.image_sizes, result.images.sizes)
        assert [result.images.ids[i] for i in boxes.image] == [row["image_id"] for row in rows]
        assert [result.convention.class_ids[c] for c in boxes.label] == [row["category_id"] for row in rows]
        np.testing.assert_allclose(boxes.xywh, [row["bbox"] for row in rows])
        np.testing.assert_allclose(boxes.score, [row["score"] for row in rows])
        assert result.images.sizes[0].tolist() == [96, 64]


def test_labels_that_the_boxes_miss_are_questioned(tiny, pictures, truth, caplog):
    labels = read_ground_truth(truth, "val")
    for shift in (0, 500):
        shifted = replace(labels, xywh=labels.xywh + shift)
        Labelled(str(tiny), shifted, pictures, odgcn.Overrides(), None).aligned()
        assert ("lie on a labelled object" in caplog.text) == bool(shift)


def test_live_rows_get_the_region_features_that_a_files_rows_get(
    tiny, pictures, truth, tmp_path, detect, refine, monkeypatch
):
    model, backbone = tmp_path / "m.odgcn", BackboneSpec(tiny_backbone(tmp_path / "backbone", 0), 64)
    stored = odgcn.train(tiny, gt=truth, images=pictures, method="odgcn").refiner.stored
    write_model(model, msgspec.structs.replace(stored, backbone=backbone))
    seen, real = [], Model.refine_all

    def refine_all(self, rows, pixels):
        seen.append(pixels.of_rows(rows))
        return real(self, rows, pixels)

    monkeypatch.setattr(Model, "refine_all", refine_all)
    refine(detect(tiny, pictures, "--gt", truth), model, "--images", pictures)
    from_file = torch.cat(seen)
    seen.clear()
    monkeypatch.setattr("odgcn_cli.detectors.run.IMAGES_A_CHUNK", 7)
    detect(pictures, "--model", model)
    assert len(seen) == 6
    torch.testing.assert_close(torch.cat(seen), from_file, rtol=0, atol=0)
