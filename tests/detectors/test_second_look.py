import json
import logging
from functools import partial

import cv2
import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torchvision.models import get_model
from torchvision.transforms.functional import to_tensor
from ultralytics import YOLO
from ultralytics.trackers.track import TRACKER_MAP
from ultralytics.utils import ROOT

import odgcn_cli as odgcn
from odgcn_cli.api.budget import candidates
from odgcn_cli.commands.presenting import present
from odgcn_cli.detectors.adapters.ultralytics import UltralyticsDetector
from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.loading import load_detector
from odgcn_cli.detectors.settings import View
from odgcn_cli.detectors.views import viewed
from tests.models import NAMES, picture, tiny_backbone

FEW = odgcn.Overrides(max_boxes=8)


def labelled(folder, detector, overrides, count):
    """A YOLO data set, labelled with every other one of the detector's best boxes."""
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number in range(count):
        picture(number, (96, 64)).save(folder / f"images/{number}.png")
    result = odgcn.detect(detector, folder / "images", overrides=overrides)
    rows = result.detections[::2]
    for image, label, (x, y, w, h) in zip(rows.image, rows.label, rows.xywh / (96, 64, 96, 64), strict=True):
        with (folder / f"labels/{image}.txt").open("a") as file:
            print(label, x + w / 2, y + h / 2, w, h, file=file)
    names = list(result.convention.class_names)
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "labels", "val": "images", "names": names}))
    return folder / "data.yaml"


def with_a_view(detector, gt, overrides, view="mirrored at 64"):
    """Random weights gain nothing from a view, so the trial is made to take one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("odgcn_cli.api.budget.LEAST_GAIN", -1)
        patch.setattr(
            "odgcn_cli.api.view_trial.candidates",
            lambda *given: [o for o in candidates(*given) if str(o) == view],
        )
        patch.setattr("odgcn_cli.api.view_trial.frontier", list)
        return odgcn.train(detector, gt=gt, budget=3, detector=overrides, method="odgcn")


@pytest.fixture(scope="module")
def data(tiny, tmp_path_factory):
    return labelled(tmp_path_factory.mktemp("views"), tiny, FEW, 12)


@pytest.fixture(scope="module")
def training(tiny, data):
    return with_a_view(tiny, data, FEW)


def assert_same(written, xyxy, scores):
    order = np.argsort(-written.score, kind="stable")
    assert len(order) > 0
    np.testing.assert_allclose(scores, written.score[order], rtol=1e-3)
    np.testing.assert_allclose(xyxy, written.xyxy[order].clip(0, (96, 64, 96, 64)), atol=0.05)


def test_the_report_starts_from_the_plain_detector(tiny, data, training, tmp_path, capsys):
    odgcn.detect(tiny, gt=data, overrides=FEW, output=tmp_path / "plain.json")
    assert training.summary.before == odgcn.evaluate(tmp_path / "plain.json", gt=data).before
    present(training.summary, html=tmp_path / "r.html", json=tmp_path / "r.json")
    assert "Fused: mirrored at 64" in capsys.readouterr().out
    assert "Gain against time" in (tmp_path / "r.html").read_text("utf-8")
    assert json.loads((tmp_path / "r.json").read_text())["budget"]["chosen"] == ["mirrored at 64"]


def test_a_looser_nms_is_among_the_free_alternatives(tiny, tmp_path):
    data = labelled(tmp_path, tiny, odgcn.Overrides(max_boxes=8, nms_iou=0.7), 12)
    choices = with_a_view(tiny, data, odgcn.Overrides(max_boxes=8, nms_iou=0.1)).summary.budget.choices
    assert {choice.name: choice.gain for choice in choices}["Best other NMS: 0.7"] > 0


def test_a_view_can_have_another_nms(tiny):
    detector, frame = load_detector(str(tiny), odgcn.Overrides(), torch.device("cpu")), picture(1, (96, 64))
    looser = load_detector(str(tiny), odgcn.Overrides(nms_iou=detector.val_nms_iou), torch.device("cpu"))
    seen = detect_picture(viewed(detector, View(nms_iou=detector.val_nms_iou)), frame)
    assert seen.score == detect_picture(looser, frame).score != detect_picture(detector, frame).score


def test_training_again_reads_the_cache_and_gives_the_same_model(tiny, data, training, tmp_path, monkeypatch):
    monkeypatch.setattr("odgcn_cli.detectors.batches._decode", None)
    training.refiner.save(tmp_path / "a")
    with_a_view(tiny, data, FEW).refiner.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_an_attached_yolo_predicts_what_detect_writes(tiny, data, training):
    yolo, path = training.refiner.attach(training.refiner.attach(YOLO(tiny))), data.parent / "images/3.png"
    boxes = yolo.predict(path, conf=0)[0].boxes
    assert_same(odgcn.detect(images=path, model=training.refiner).detections, boxes.xyxy, boxes.conf)
    cut = float(boxes.conf[2:4].mean())
    assert torch.equal(yolo.predict(path, conf=cut)[0].boxes.data, boxes.data[:3])
    with pytest.raises(odgcn.InputError, match="attach"):
        training.refiner(yolo.predict(path)[0])


def test_an_attached_yolo_warns_of_ultralytics_own_tiles(tiny, training, tmp_path, caplog):
    training.refiner.save(tmp_path / "m")
    yolo, frame = odgcn.load(tmp_path / "m").attach(YOLO(tiny)), picture(50, (96, 64))
    yolo.predict(frame, conf=0)
    assert "tile" not in caplog.text
    assert len(yolo.predict(frame, conf=0, tile=48)[0].boxes) and "tile=1" in caplog.text


def test_val_and_eval_score_the_refined_boxes(cli, tiny, data, training, tmp_path):
    training.refiner.save(tmp_path / "m")
    outcome = cli("eval", "--model", tmp_path / "m", "--gt", data, "--json", tmp_path / "r.json")
    assert outcome.status == 0, outcome.err
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["before"]["AP"] == training.summary.before.AP != report["after"]["AP"]
    metrics = training.refiner.attach(YOLO(tiny)).val(data=data, conf=1e-9, plots=False, project=tmp_path)
    assert metrics.box.map50 == pytest.approx(report["after"]["AP50"], abs=0.06)


@pytest.mark.parametrize("tracker", TRACKER_MAP)
def test_every_tracker_follows_the_refined_boxes(tracker, tiny, training, tmp_path):
    config = yaml.safe_load((ROOT / f"cfg/trackers/{tracker}.yaml").read_text("utf-8"))
    config |= {"with_reid": True, "model": "auto", "gmc_method": "none", "fuse_score": False}
    config |= {"track_high_thresh": 1e-6, "track_low_thresh": 0, "new_track_thresh": 1e-6}
    (tmp_path / "t.yaml").write_text(yaml.safe_dump(config))
    yolo, frame = training.refiner.attach(YOLO(tiny)), picture(50, (96, 64))
    for _ in range(4):
        [tracked] = yolo.track(frame, tracker=tmp_path / "t.yaml", persist=True, conf=1e-6)
    refined = yolo.predict(frame, conf=1e-6)[0].boxes.conf
    assert tracked.boxes.is_track and torch.isin(tracked.boxes.conf, refined).any()


def test_the_default_tracker_is_given_the_weak_boxes_that_it_recovers_tracks_from(tiny, training):
    yolo, frame, seen = training.refiner.attach(YOLO(tiny)), picture(50, (96, 64)), []
    yolo.add_callback("on_predict_postprocess_end", lambda predictor: seen.append(predictor.results[0]))
    yolo.track(frame, persist=True, conf=0.999)
    tracker, refined = yolo.predictor.trackers[0], yolo.predict(frame, conf=0)[0].boxes.conf
    assert len(seen[0]) == (refined > tracker.recovery_floor).sum() > (refined > 0.999).sum()


def test_class_scores_outlast_tracktrack_and_a_move(yolo_weights):
    yolo = odgcn.with_class_scores(YOLO(yolo_weights("yolo26n")))
    for _ in range(2):
        yolo.track(picture(1, (96, 64)), tracker="tracktrack.yaml", persist=True, conf=0.001)
        assert yolo.predictor.postprocess.__wrapped__ is yolo.predictor._orig_postprocess
    [result] = yolo.predict(picture(1, (96, 64)), conf=0.001)
    moved = result.cpu().numpy()[[2, 0]]
    np.testing.assert_array_equal(moved.class_scores, result.class_scores[[2, 0]])
    assert moved.class_scores.shape == (2, len(NAMES))


def test_other_settings_are_warned_of_once(tiny, data, caplog):
    refiner = odgcn.train(tiny, gt=data, detector=FEW, method="odgcn").refiner
    yolo, frame = odgcn.with_class_scores(YOLO(tiny)), picture(1, (96, 64))
    refiner(yolo.predict(frame, **refiner.predict_arguments))
    assert "These boxes" not in caplog.text
    refiner(yolo.predict([frame, frame], imgsz=64))
    assert caplog.text.count("come from conf=0.25, imgsz=64") == 1


def test_a_video_gives_what_its_frames_do(training, tmp_path, detect):
    writer = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (96, 64))
    for number in range(3):
        writer.write(np.array(picture(20 + number, (96, 64))))
    writer.release()
    capture = cv2.VideoCapture(str(tmp_path / "v.avi"))
    (tmp_path / "frames").mkdir()
    for number in range(3):
        Image.fromarray(capture.read()[1][..., ::-1]).save(tmp_path / f"frames/{number}.png")
    training.refiner.save(tmp_path / "m")
    video, frames = (detect(tmp_path / name, "--model", tmp_path / "m") for name in ("v.avi", "frames"))
    assert {row["image_id"] for row in video} == {0, 1, 2}
    for key in ("image_id", "category_id", "score", "bbox"):
        np.testing.assert_allclose([row[key] for row in video], [row[key] for row in frames], rtol=1e-5)


def test_an_attached_torchvision_model_gives_what_detect_writes(tmp_path, enliven):
    torch.manual_seed(0)
    options = {"num_classes": 4, "weights_backbone": None, "min_size": 96, "max_size": 192}
    model = get_model("fasterrcnn_mobilenet_v3_large_320_fpn", box_score_thresh=0, **options).eval()
    torch.save(enliven(model, lambda batch: model(list(batch[:2]))).state_dict(), tmp_path / "m.pth")
    spec = f"fasterrcnn_mobilenet_v3_large_320_fpn:{tmp_path / 'm.pth'}"
    overrides, path = odgcn.Overrides(max_boxes=8, size=96), tmp_path / "images/1.png"
    refiner = with_a_view(spec, labelled(tmp_path, spec, overrides, 4), overrides).refiner
    with torch.no_grad():
        [output] = refiner.attach(model)([to_tensor(Image.open(path))])
    assert_same(odgcn.detect(images=path, model=refiner).detections, output["boxes"], output["scores"])


@pytest.mark.filterwarnings("ignore")
def test_an_export_of_a_fixed_size_is_mirrored_and_attached(tiny, data):
    exported, path = YOLO(tiny).export(format="torchscript", imgsz=96), data.parent / "images/3.png"
    offered = candidates(load_detector(exported, FEW, torch.device("cpu")), np.array([[96, 64]]))
    assert list(map(str, offered)) == ["mirrored", "upside down"]
    refiner = with_a_view(exported, data, FEW, "mirrored").refiner
    assert [str(source.view) for source in refiner.sources[1:]] == ["mirrored"]
    boxes = refiner.attach(YOLO(exported)).predict(path, conf=0)[0].boxes
    assert_same(odgcn.detect(images=path, model=refiner).detections, boxes.xyxy, boxes.conf)


def test_two_processes_share_the_views(data, training, tmp_path, detect, torchrun):
    training.refiner.save(tmp_path / "m")
    job = ("detect", data.parent / "images", "--model", tmp_path / "m")
    torchrun("-m", "odgcn_cli", *job, "-o", tmp_path / "shared.json")
    shared, alone = json.loads((tmp_path / "shared.json").read_text()), detect(*job[1:])
    assert len({row["image_id"] for row in shared}) == 12
    for key in ("image_id", "category_id", "score", "bbox"):
        np.testing.assert_allclose([row[key] for row in shared], [row[key] for row in alone], 1e-3, 1e-3)


def test_the_backbone_takes_its_share_of_a_budget(tiny, data, tmp_path, caplog):
    backbone = tiny_backbone(tmp_path / "backbone", 0)
    train = partial(odgcn.train, tiny, gt=data, detector=FEW, backbone=backbone, budget=1.5, device="cpu")
    with pytest.raises(odgcn.InputError, match=r"Give --budget \d+ or more"):
        train(pixels=True)
    with caplog.at_level(logging.INFO, "odgcn_cli"):
        assert not train(images=data.parent / "images").refiner.needs_images
    assert "goes to views" in caplog.text


def test_a_cpu_without_bfloat16_still_runs_the_views(data, training, monkeypatch, caplog):
    if not training.refiner.detector.view.bfloat16:
        pytest.skip("this CPU has no bfloat16")
    monkeypatch.setattr("odgcn_cli.detectors.adapters.ultralytics.suits_bfloat16", lambda _: False)
    assert len(odgcn.detect(images=data.parent / "images/3.png", model=training.refiner).detections) > 0
    assert caplog.text.count("budgeted in bfloat16") == 1


def test_a_budget_needs_a_live_detector(data):
    with pytest.raises(odgcn.InputError, match="needs one live detector"):
        odgcn.train("detections.json", gt=data, budget=2)


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolo26n"])
def test_other_kinds_of_yolo_attach_with_a_warning_and_keep_their_masks(name, yolo_weights, training, caplog):
    yolo = training.refiner.attach(YOLO(yolo_weights(name)))
    [result] = yolo.predict(picture(50, (96, 64)), conf=0)
    assert "other weights" in caplog.text and len(result.boxes) > 0
    assert len(result.masks or []) == (len(result.boxes) if "seg" in name else 0)


def test_a_stopped_run_resumes_in_a_later_view(data, training, tmp_path, monkeypatch):
    seen, real = [], UltralyticsDetector.detect

    def detect(self, batch, sizes):
        seen.append(batch.shape[2])
        if len(seen) == 18:
            raise KeyboardInterrupt
        return real(self, batch, sizes)

    run = partial(odgcn.detect, images=data.parent / "images", model=training.refiner)
    run(output=tmp_path / "whole.json")
    monkeypatch.setattr(UltralyticsDetector, "detect", detect)
    with pytest.raises(KeyboardInterrupt):
        run(output=tmp_path / "resumed.json")
    run(output=tmp_path / "resumed.json")
    assert seen == [96] * 12 + [64] * 13
    assert (tmp_path / "resumed.json").read_text() == (tmp_path / "whole.json").read_text()
