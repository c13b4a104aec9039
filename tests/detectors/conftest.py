import json

import numpy as np
import pytest
import torch
from PIL import Image

SIZES = [(96, 64), (64, 96), (96, 64), (80, 80), (96, 62), (96, 64)]
NAMES = ["person", "motorbike", "sofa", "unicorn", "cup", "tv", "kite"]


def picture(seed, size):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


@pytest.fixture
def pictures(tmp_path):
    """A folder of six small images of four sizes, 1.png to 6.png."""
    folder = tmp_path / "images"
    folder.mkdir()
    for number, size in enumerate(SIZES, 1):
        picture(number, size).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def enliven():
    """Fit an untrained network's batch norm to some pictures. Without that, it scores every box alike."""

    def fit(model, part, size=96):
        pixels = np.stack([picture(seed, (size, size)) for seed in range(4)])
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.train()
        with torch.no_grad():
            part(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
        return model.eval()

    return fit


@pytest.fixture(scope="session")
def yolo_weights(tmp_path_factory, enliven):
    """Call with one of Ultralytics' yaml files: the path of small random weights for it."""
    folder = tmp_path_factory.mktemp("weights")

    def make(name, seed=0):
        from ultralytics import RTDETR, YOLO
        from ultralytics.nn.tasks import yaml_model_load
        from ultralytics.utils import YAML

        path = folder / f"{name}-{seed}.pt"
        if not path.exists():
            torch.manual_seed(seed)
            config = yaml_model_load(f"{name}.yaml") | {"nc": len(NAMES)}
            if "rtdetr" in name:
                config["head"][-1][-1] = ["nc", 64, 30, 4, 4, 1]  # one narrow decoder layer, 30 queries
            config["scales"] = {"n": [0.1, 0.125, 512]}
            YAML.save(folder / f"{name}.yaml", config)
            yolo = (RTDETR if "rtdetr" in name else YOLO)(str(folder / f"{name}.yaml"))
            yolo.model.names = dict(enumerate(NAMES))
            yolo.model.args["imgsz"] = 96
            enliven(yolo.model.eval(), yolo.model)
            torch.save({"model": yolo.model, "train_args": {"imgsz": 96, "task": yolo.task}}, path)
        return path

    return make


@pytest.fixture(scope="session")
def tiny(yolo_weights):
    return yolo_weights("yolov8n")


@pytest.fixture
def detect(cli, tmp_path):
    """Run `odgcn detect`, which must succeed. Gives the rows, and leaves what it said in `detect.err`."""

    def run(*arguments):
        outcome = cli("detect", *arguments, "-o", tmp_path / "out.json")
        assert (outcome.status, outcome.out) == (0, ""), outcome.err
        run.err = outcome.err
        return json.loads((tmp_path / "out.json").read_text())

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Run `odgcn detect`, which must refuse and write nothing. Gives the error."""

    def run(*arguments):
        outcome = cli("detect", *arguments, "-o", tmp_path / "refused.json")
        assert outcome.status == 2 and not (tmp_path / "refused.json").exists()
        return outcome.err.splitlines()[-1]

    return run


@pytest.fixture(scope="session")
def assert_rows():
    """Check one image's rows against tensors of corners, scores, labels and (N, C) scores by label."""

    def check(rows, xyxy, score, label, class_scores=None):
        assert len(rows) == len(score) > 0
        order = np.lexsort((label.numpy(), -score.numpy()))
        rows = sorted(rows, key=lambda row: (-row["score"], row["category_id"]))
        assert [row["category_id"] for row in rows] == label[order].tolist()
        np.testing.assert_allclose([row["score"] for row in rows], score[order], rtol=2e-3)
        corners = [[x, y, x + w, y + h] for x, y, w, h in (row["bbox"] for row in rows)]
        np.testing.assert_allclose(corners, xyxy[order], atol=0.05)
        for row, vector in zip(rows, [] if class_scores is None else class_scores[order], strict=False):
            top = sorted(enumerate(vector.tolist()), key=lambda pair: -pair[1])[:5]
            expected = {str(place): value for place, value in top if value >= 0.001}
            assert row["class_scores"] == pytest.approx(expected, rel=2e-3)

    return check
