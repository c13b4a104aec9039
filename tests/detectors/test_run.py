import gzip
import json
import subprocess
import sys

import pytest
import torch
from PIL import ExifTags, Image

from odgcn_cli.detectors import DetectorSettings, is_detector
from odgcn_cli.detectors.adapters.ultralytics import UltralyticsDetector
from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.detectors.interface import ImageDetections
from odgcn_cli.detectors.journal import open_journal
from odgcn_cli.detectors.specs import family_of
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.devices import pick_device


@pytest.fixture
def watched(monkeypatch):
    """Counts the images that the detector is run on, and presses Ctrl-C at `stop_at`."""
    real = UltralyticsDetector.detect

    def detect(self, batch, sizes):
        if detect.count == detect.stop_at:
            detect.count, detect.stop_at = 0, None
            raise KeyboardInterrupt
        detect.count += len(sizes)
        return real(self, batch, sizes)

    detect.count, detect.stop_at = 0, None
    monkeypatch.setattr(UltralyticsDetector, "detect", detect)
    return detect


@pytest.fixture
def interrupted(cli, tiny, pictures, tmp_path, watched):
    """A run that was stopped after four of its six images."""
    watched.stop_at = 4
    outcome = cli("detect", tiny, pictures, "-o", tmp_path / "out.json")
    assert outcome.status == 130 and "resumes" in outcome.err and not (tmp_path / "out.json").exists()


def write_truth(path, images, classes):
    images = [{"id": id_, "file_name": name, "width": 96, "height": 64} for id_, name in images.items()]
    boxes = [{"id": 1, "image_id": images[0]["id"], "category_id": next(iter(classes)), "bbox": [1, 1, 9, 9]}]
    categories = [{"id": id_, "name": name} for id_, name in classes.items()]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return path


def test_a_stopped_run_resumes_and_leaves_only_its_output(
    interrupted, tiny, pictures, tmp_path, detect, watched
):
    resumed = detect(tiny, pictures)
    assert watched.count == 2 and "4 of 6 images are already detected" in detect.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "out.json"]
    assert resumed == detect(tiny, pictures)


def test_resuming_detects_a_changed_image_again(interrupted, tiny, pictures, detect, watched):
    Image.open(pictures / "1.png").rotate(180).save(pictures / "1.png")
    (pictures / "2.png").unlink()
    resumed = detect(tiny, pictures)
    assert watched.count == 3
    assert resumed == detect(tiny, pictures)


def test_other_settings_start_afresh(interrupted, tiny, pictures, detect, watched):
    detect(tiny, pictures, "--nms-iou", 0.6)
    assert watched.count == 6 and "afresh" in detect.err


def test_other_weights_under_one_name_start_afresh(cli, yolo_weights, pictures, tmp_path, detect, watched):
    best, watched.stop_at = tmp_path / "best.pt", 4
    best.write_bytes(yolo_weights("yolov8n").read_bytes())
    assert cli("detect", best, pictures, "-o", tmp_path / "out.json").status == 130
    best.write_bytes(yolo_weights("yolov8n", seed=1).read_bytes())
    detect(best, pictures)
    assert watched.count == 6


def test_a_second_run_leaves_the_first_ones_progress_alone(tiny, pictures, tmp_path, refused):
    settings = DetectorSettings(family="ultralytics", spec="other.pt")
    with open_journal(tmp_path / "refused.json.partial", settings) as journal:
        journal.add(b"image", ImageDetections((1, 1), [], [], [], [], []))
        assert "Another run" in refused(tiny, pictures)
        assert b"image" in journal


def test_damaged_progress_is_named(tiny, pictures, tmp_path, refused):
    (tmp_path / "refused.json.partial").write_text("something else" * 20)
    assert "refused.json.partial, the progress of an earlier run, is damaged" in refused(tiny, pictures)


def test_turned_grey_and_transparent_images_give_the_boxes_of_plain_ones(tiny, pictures, tmp_path, detect):
    folder, plain = tmp_path / "kinds", Image.open(pictures / "1.png").convert("L").convert("RGB")
    folder.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    plain.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    for mode in ("RGB", "L", "RGBA"):
        plain.convert(mode).save(folder / f"{mode}.png")
    rows = detect(tiny, folder)
    boxes = [
        [row["bbox"] for row in rows if row["image_id"] == id_] for id_ in ("RGB", "L", "RGBA", "turned")
    ]
    assert boxes[0] and boxes == [boxes[0]] * 4


def test_unreadable_images_are_named_and_counted(tiny, pictures, detect, refused):
    (pictures / "2.png").write_bytes((pictures / "2.png").read_bytes()[:200])
    (pictures / "7.jpg").symlink_to("gone.jpg")
    Image.new("RGB", (1, 900)).save(pictures / "8.png")
    assert {row["image_id"] for row in detect(tiny, pictures)} == {1, 3, 4, 5, 6}
    assert all(text in detect.err for text in ("2.png cannot be read", "7.jpg", "8.png is 1 x 900", "3 of 8"))
    assert "None of the 1 images can be read" in refused(tiny, pictures / "2.png")


def test_images_with_one_stem_keep_apart(tiny, pictures, detect):
    (pictures / "more").mkdir()
    (pictures / "2.png").rename(pictures / "more/1.png")
    assert {"1.png", "more/1.png", "3.png"} <= {row["image_id"] for row in detect(tiny, pictures)}


def test_ground_truth_gives_its_images_and_ids(tiny, pictures, tmp_path, detect, watched):
    classes = {40: "couch", 30: "Motorcycle", 20: "person", 10: "zebra", 5: "cup", 6: "tv", 7: "kite"}
    truth = write_truth(tmp_path / "gt.json", {"a": "val/1.png", "b": "2.png", "c": "9.png"}, classes)
    rows = detect(tiny, pictures, "--gt", truth)
    assert watched.count == 2
    for text in (
        "lacks 1 of the detector's 7 classes, whose boxes are left out: unicorn",
        "The detector lacks 1 of the ground truth's 7 classes: zebra",
        "sofa = couch",
        "1 of the ground truth's 3 images are not in",
        "2.png is 64 x 96 once upright, and labelled as 96 x 64",
    ):
        assert text in detect.err
    ids = {0: 20, 1: 30, 2: 40, 4: 5, 5: 6, 6: 7}
    own = [row for row in detect(tiny, pictures) if row["image_id"] < 3 and row["category_id"] in ids]
    assert [row["category_id"] for row in rows] == [ids[row["category_id"]] for row in own]
    assert {(row["image_id"], row["file_name"]) for row in rows} == {("a", "val/1.png"), ("b", "2.png")}
    for row, plain in zip(rows, own, strict=True):
        assert row["class_scores"] == {
            str(ids[int(c)]): p for c, p in plain["class_scores"].items() if c != "3"
        }


def test_classes_that_share_no_name_need_the_flag(tiny, pictures, tmp_path, detect, refused):
    truth = write_truth(tmp_path / "gt.json", {1: "1.png"}, {9: "Hund", 8: "Katze"})
    assert "--class-names" in refused(tiny, pictures, "--gt", truth)
    assert "has 7 classes" in refused(tiny, pictures, "--gt", truth, "--class-names", "Hund")
    own = detect(tiny, pictures / "1.png")
    names = ["Hund" if label == own[0]["category_id"] else "other" for label in range(7)]
    rows = detect(tiny, pictures, "--gt", truth, "--class-names", ", ".join(names))
    assert (rows[0]["category_id"], rows[0]["bbox"]) == (9, own[0]["bbox"])


@pytest.mark.parametrize(
    ("own", "ids", "names", "expected"),
    [
        ({0: "man", 1: "person"}, [1], ["person"], {1: 0}),
        ({0: "man", 1: "woman"}, [1], ["person"], {0: 0, 1: 0}),
        ({0: "person", 1: "car"}, [1, 2], ["car", "pedestrian"], {0: 1, 1: 0}),
        ({0: "person"}, [1, 2], ["man", "woman"], {}),
        ({1: "1", 2: "2"}, [0, 1], ["cat", "dog"], {1: 0, 2: 1}),
        ({1: "1", 2: "2"}, [0, 1, 2], ["pets", "cat", "dog"], {1: 1, 2: 2}),
        ({0: "LABEL_0", 1: "LABEL_1"}, [5, 6, 7], ["a", "b", "c"], {}),
        ({0: "0", 1: "1", 2: "2"}, [0, 1], ["cat", "dog"], {1: 0, 2: 1}),
        ({0: "1", 1: "0"}, [0, 1], ["0", "1"], {0: 1, 1: 0}),
    ],
)
def test_joining_classes(own, ids, names, expected):
    assert join_classes(own, ids, names) == expected


def test_a_data_yaml_says_where_its_images_are(tiny, pictures, tmp_path, detect):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/1.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (tmp_path / "data.yaml").write_text(
        "val: images\nnames: [person, motorbike, sofa, unicorn, cup, tv, kite]"
    )
    rows = detect(tiny, "--gt", tmp_path / "data.yaml")
    assert [row["bbox"] for row in rows] == [row["bbox"] for row in detect(tiny, pictures)]


def test_the_outputs_name_chooses_its_form(cli, tiny, pictures, tmp_path, detect):
    assert cli("detect", tiny, pictures, "-o", tmp_path / "new/out.jsonl.gz").status == 0
    lines = gzip.decompress((tmp_path / "new/out.jsonl.gz").read_bytes()).splitlines()
    assert list(map(json.loads, lines)) == detect(tiny, pictures)
    assert detect(tiny, pictures, "--floor", 1) == []


def test_mistakes_are_refused_before_any_work(cli, tiny, pictures, tmp_path, refused):
    (tmp_path / "empty").mkdir()
    assert "is not a detector" in refused(pictures, pictures)
    assert "no images" in refused(tiny, tmp_path / "empty")
    assert "does not exist" in refused(tiny, tmp_path / "absent")
    assert "Give the folder of images" in refused(tiny)
    assert "needs --model" in refused(tiny, pictures, "--threshold", 0.25)
    assert "--floor must be from 0 to 1" in refused(tiny, pictures, "--floor", "nan")
    for output in (tiny, pictures / "1.png"):
        before = output.read_bytes()
        assert cli("detect", tiny, pictures, "-o", output).status == 2 and output.read_bytes() == before


def test_detectors_are_told_from_detections(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/labels").mkdir(parents=True)
    (tmp_path / "yolov8n_results").mkdir()
    torch.save({"backbone.body.conv1.weight": torch.zeros(1)}, "model.pt")
    for spec in (
        "runs/labels",
        "runs/lables",
        "a/b.json",
        "yolo11n.json.gz",
        "yolov8n_results",
        "ssd300_out.json",
    ):
        assert not is_detector(spec)
    families = {
        "ultralytics": ["yolo11n", "best.pt", "best.onnx", "best_openvino_model", "rtdetr-l"],
        "torchvision": ["ssd300_vgg16", "fcos_resnet50_fpn:a/b.pt", "model.pth", "model.pt"],
        "transformers": ["facebook/detr-resnet-50"],
    }
    for family, specs in families.items():
        assert {family_of(spec) for spec in specs} == {family}


def test_telling_them_apart_imports_no_torch():
    script = "import sys, odgcn_cli.detectors as d; d.is_detector('.'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_each_process_picks_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    assert pick_device(None) == torch.device("cpu")
    for name in ("cuda", "gpu", "0,1"):
        with pytest.raises(InputError):
            pick_device(name)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [str(pick_device(name)) for name in (None, "cuda", "0", "cpu")] == [
        "cuda:1",
        "cuda:1",
        "cuda:0",
        "cpu",
    ]
    with pytest.raises(InputError, match="torch sees 2"):
        pick_device("cuda:2")


WORKER = """
import os
from odgcn_cli.commands.app import main
from odgcn_cli.detectors import batches, run

def open_image(path, real=batches.open_image):
    os.write(1, f"{os.environ['RANK']} {path.name}\\n".encode())
    return real(path)

batches.open_image, run.IMAGES_BETWEEN_EXCHANGES = open_image, 2
main()
"""


def test_two_processes_detect_every_image_once(tiny, pictures, tmp_path, detect, torchrun):
    (pictures / "35.png").write_text("broken")  # the second process's; it also makes the shares uneven
    (tmp_path / "worker.py").write_text(WORKER)
    outcome = torchrun(tmp_path / "worker.py", "detect", tiny, pictures, "-o", tmp_path / "shared.json")
    opened = [line.split() for line in outcome.stdout.splitlines() if line.endswith(".png")]
    assert sorted(name for _, name in opened) == sorted(path.name for path in pictures.iterdir())
    assert sorted(rank for rank, _ in opened) == list("0000111")
    assert outcome.stderr.count("1 of 7 images could not be read") == 1
    shared, alone = json.loads((tmp_path / "shared.json").read_text()), detect(tiny, pictures)
    assert [row["image_id"] for row in shared] == [row["image_id"] for row in alone]
    assert [row["score"] for row in shared] == pytest.approx([row["score"] for row in alone], rel=1e-3)
