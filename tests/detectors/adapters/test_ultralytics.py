import json
import shutil
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn.modules import Detect

import odgcn_cli as odgcn
from odgcn_cli.detectors import Overrides, loading
from odgcn_cli.detectors.adapters.ultralytics_outputs import with_class_scores
from odgcn_cli.detectors.interface import class_scores_of


def of_image(rows, number):
    return [row for row in rows if row["image_id"] == number]


@pytest.mark.parametrize(
    ("name", "nms_free"),
    [
        ("yolov8n", False),
        ("yolo26n", False),
        ("yolo26n", True),
        ("yolov8n-pose", False),
        ("yolov8n-rtdetr", False),
    ],
)
def test_predict_with_the_stored_settings_gives_the_same_boxes_and_class_scores(
    name, nms_free, yolo_weights, pictures, tmp_path, assert_rows
):
    weights, output = yolo_weights(name), tmp_path / "out.json"
    overrides = Overrides(max_boxes=12, nms_iou=None if nms_free else 0.7, nms_free=nms_free)
    settings = odgcn.detect(weights, pictures, output=output, overrides=overrides).settings
    rows = json.loads(output.read_text())
    assert (settings.nms_iou is None) == (nms_free or "rtdetr" in name)
    assert max(len(row["class_scores"]) for row in rows) == 5
    assert all(
        row["class_scores"][str(row["category_id"])] == pytest.approx(row["score"]) for row in rows[:3]
    )
    yolo = with_class_scores(with_class_scores(YOLO(weights)))
    for number in (1, 2):
        [result] = yolo.predict(pictures / f"{number}.png", **settings.predict_arguments())
        boxes = result.boxes
        assert_rows(of_image(rows, number), boxes.xyxy, boxes.conf, boxes.cls, result.class_scores)
    assert torch.equal(result[[2, 0]].class_scores, result.class_scores[[2, 0]])


@pytest.mark.parametrize(
    ("name", "nms_free", "prompt_free"),
    [("yoloe-v8n", False, False), ("yoloe-26n", True, False), ("yoloe-26n", True, True)],
)
def test_yoloe_gives_the_boxes_of_predict(
    name, nms_free, prompt_free, yolo_weights, pictures, tmp_path, assert_rows
):
    weights, output = yolo_weights(name), tmp_path / "out.json"
    if prompt_free:
        checkpoint, weights = torch.load(weights, weights_only=False), tmp_path / "prompt-free.pt"
        model, head = checkpoint["model"], checkpoint["model"].model[-1]
        model.end2end = True
        head.fuse(model.pe)
        model.set_vocab([deepcopy(branch[-1]) for branch in head.one2one_cv3], model.names)
        for level in head.lrpc:
            level.pf.bias.data += 5  # so that its filter passes some anchors
        torch.save(checkpoint, weights)
    overrides = Overrides(floor=1e-7, nms_free=nms_free, nms_iou=None if nms_free else 0.3)
    settings = odgcn.detect(weights, pictures, output=output, overrides=overrides, batch=3).settings
    rows = json.loads(output.read_text())
    for number in (1, 3):
        [result] = with_class_scores(YOLO(weights)).predict(
            pictures / f"{number}.png", **settings.predict_arguments()
        )
        boxes = result.boxes
        assert_rows(of_image(rows, number), boxes.xyxy, boxes.conf, boxes.cls, result.class_scores)


@pytest.mark.parametrize("best", [1.01, 7.5])
def test_scores_past_one_are_rounding_or_the_exports_fault(
    best, tiny, pictures, detect, refused, monkeypatch
):
    def inflated(self, inputs, real=Detect._inference):
        output = real(self, inputs)
        output[:, 4:] *= best / output[:, 4:].max()
        return output

    monkeypatch.setattr(Detect, "_inference", inflated)
    if best > 2:
        assert f"{tiny} gives a score of 7.5" in refused(tiny, pictures)
    else:
        row = detect(tiny, pictures)[0]
        assert row["score"] == max(row["class_scores"].values()) == 1


def test_a_latin_1_file_name_is_written_as_text(tiny, pictures, detect):
    expected = of_image(detect(tiny, pictures), 1)
    try:
        (pictures / "1.png").rename(pictures / "caf\udce9.png")
    except OSError, UnicodeError:
        pytest.skip("this file system takes only UTF-8 names")
    renamed = [row | {"image_id": "café", "file_name": "café.png"} for row in expected]
    assert of_image(detect(tiny, pictures), "café") == renamed


def test_class_scores_are_those_of_the_anchor_that_nms_kept(tiny, pictures, detect, assert_rows):
    from ultralytics.utils.nms import non_max_suppression

    yolo = YOLO(tiny)
    [result] = yolo.predict(pictures / "1.png", conf=0.001, max_det=100)
    with torch.inference_mode():
        raw = yolo.predictor.model(yolo.predictor.preprocess([result.orig_img]))[0]
    _, [kept] = non_max_suppression(raw, 0.001, yolo.predictor.args.iou, max_det=100, return_idxs=True)
    boxes = result.boxes
    assert_rows(detect(tiny, pictures / "1.png"), boxes.xyxy, boxes.conf, boxes.cls, raw[0, 4:, kept].T)


def test_tied_scores_are_told_apart_by_their_boxes():
    scores = torch.tensor([[0.5, 0.25], [0.5, 0.125]])
    xyxy = torch.tensor([[0.0, 0, 9, 9], [20, 20, 29, 29]])
    detections = class_scores_of(torch.tensor([0, 0]), scores[:, 0], scores, (xyxy.flip(0), xyxy))
    assert torch.equal(detections, scores.flip(0))


def test_a_segmentation_model_gives_the_boxes_of_its_masks(yolo_weights, pictures, detect):
    weights = yolo_weights("yolov8n-seg")
    rows = detect(weights, pictures / "1.png")
    [result] = with_class_scores(YOLO(weights)).predict(pictures / "1.png", conf=0.001, max_det=100)
    assert 0 < len(result) <= len(rows)  # `predict` drops a box whose mask is empty
    for vector in result.class_scores:
        expected = pytest.approx({str(c): p for c, p in enumerate(vector.tolist()) if p}, rel=2e-3)
        assert any(row["class_scores"] == expected for row in rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "nms"), [("yolov8n", None), ("yolo26n", False)])
def test_a_torchscript_export_runs_at_its_own_size(name, nms, yolo_weights, pictures, detect, assert_rows):
    exported = YOLO(yolo_weights(name)).export(format="torchscript", imgsz=96, nms=nms)
    rows = detect(exported, pictures, "--size", 128, "--max-boxes", 10)
    assert "cannot run at --size 128" in detect.err
    assert ("only each box's own class" in detect.err) == (nms is False)
    assert all(len(row["class_scores"]) == 1 for row in rows) == (nms is False)
    [result] = with_class_scores(YOLO(exported)).predict(pictures / "2.png", conf=0.001, max_det=10)
    assert_rows(
        of_image(rows, 2), result.boxes.xyxy, result.boxes.conf, result.boxes.cls, result.class_scores
    )


@pytest.mark.parametrize(("name", "flags"), [("yolov8n", []), ("yolo26n", ["--nms-free"])])
def test_batches_change_nothing_even_past_the_time_limit_of_nms(
    name, flags, yolo_weights, pictures, detect, monkeypatch
):
    from ultralytics.utils import nms

    class SlowClock:
        now = 0

        def time(self):
            self.now += 100
            return self.now

    alone = detect(yolo_weights(name), pictures, "--max-boxes", 5, *flags)
    monkeypatch.setattr(nms, "time", SlowClock())
    together = detect(yolo_weights(name), pictures, "--max-boxes", 5, "--batch", 3, *flags)
    assert len(alone) == len(together) == 30
    for one, other in zip(alone, together, strict=True):
        assert one["class_scores"] == pytest.approx(other["class_scores"], rel=1e-3)
        np.testing.assert_allclose(one["bbox"], other["bbox"], atol=0.02)


def test_real_weights_find_what_predict_finds(data, detect, assert_rows):
    weights, image = data / "models/yolov8n.pt", data / "coco/images/000000000139.jpg"
    rows = detect(weights, image, "--floor", 0.1)
    assert (rows[0]["category_name"], rows[0]["file_name"], rows[0]["image_id"]) == ("tv", image.name, 139)
    boxes = YOLO(weights).predict(image, conf=0.1)[0].boxes
    assert_rows(rows, boxes.xyxy, boxes.conf, boxes.cls)


def test_what_cannot_run_is_refused(tiny, yolo_weights, pictures, refused, tmp_path, monkeypatch):
    assert "`obb`" in refused(yolo_weights("yolov8n-obb"), pictures)
    assert "does not exist" in refused(tmp_path / "best.pt", pictures)
    (tmp_path / "cut.pt").write_bytes(tiny.read_bytes()[:5000])
    assert "cut.pt cannot be loaded" in refused(tmp_path / "cut.pt", pictures)
    shutil.copy(tmp_path / "cut.pt", tmp_path / "cut.onnx")
    assert "cut.onnx" in refused(tmp_path / "cut.onnx", pictures)
    monkeypatch.setattr(loading, "find_spec", lambda name: None)
    assert 'pip install ".[ultralytics]"' in refused(tiny, pictures)


def test_a_fresh_process_loads_safely_and_neither_installs_nor_reports(tmp_path, pictures, monkeypatch):
    from fractions import Fraction

    torch.save({"model": Fraction(1, 2)}, tmp_path / "custom.pt")
    for name in loading.ENVIRONMENT:
        monkeypatch.delenv(name)
    script = """
import sys
from odgcn_cli.commands.app import main

def offline(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        print(event, arguments)
        raise OSError("this test has no network")

sys.addaudithook(offline)
try:
    main()
finally:
    from ultralytics.utils import AUTOINSTALL, events
    print(AUTOINSTALL, events.events.enabled)
"""
    command = [sys.executable, "-c", script, "detect", tmp_path / "custom.pt", pictures, "-o", tmp_path / "o"]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert (outcome.returncode, outcome.stdout) == (2, "False False\n")
    assert "If you trust the file, set ULTRALYTICS_SAFE_LOAD=0" in outcome.stderr
