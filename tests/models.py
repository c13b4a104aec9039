"""Small untrained models, and pictures for them."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from odgcn_cli.simulated import HEIGHT, WIDTH
from odgcn_cli.structures.boxes import xywh_to_xyxy

NAMES = ["person", "motorbike", "sofa", "unicorn", "cup", "tv", "kite"]


def picture(seed, size):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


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
            if "yoloe" in name:
                yolo.model.set_classes(NAMES, torch.nn.functional.normalize(torch.randn(1, 7, 512), dim=2))
            enliven(yolo.model.eval(), yolo.model)
            torch.save({"model": yolo.model, "train_args": {"imgsz": 96, "task": yolo.task}}, path)
        return path

    return make


@pytest.fixture(scope="session")
def tiny(yolo_weights):
    return yolo_weights("yolov8n")


def tiny_backbone(folder, seed):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    config = Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=1, patch_size=8, image_size=224
    )
    Dinov2Model(config).save_pretrained(folder)
    return str(folder)


def save_timm(folder, name, **sizes):
    """A folder as timm's `local-dir:` reads it."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, **sizes)
    config = {"architecture": name, "model_args": sizes, "pretrained_cfg": model.pretrained_cfg}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")


def paint(truth, folder):
    """Each object is a rectangle in its class's colour."""
    content, colours = json.loads(truth.read_text()), np.random.default_rng(0).integers(256, size=(13, 3))
    pictures = {image["id"]: Image.new("RGB", (WIDTH, HEIGHT), "grey") for image in content["images"]}
    for box in sorted(content["annotations"], key=lambda box: -box["area"]):
        corners, colour = xywh_to_xyxy(np.array(box["bbox"])), colours[box["category_id"]]
        ImageDraw.Draw(pictures[box["image_id"]]).rectangle(corners.tolist(), tuple(colour.tolist()))
    folder.mkdir(exist_ok=True)
    for id_, picture in pictures.items():
        picture.save(folder / f"{id_:06}.jpg")
