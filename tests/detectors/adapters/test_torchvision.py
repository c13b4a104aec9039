import argparse
from pathlib import PurePosixPath
from urllib.error import URLError

import pytest
import torch
from PIL import Image
from torchvision import models
from torchvision.models.detection import ssdlite
from torchvision.transforms.functional import to_tensor

from odgcn_cli.detectors.adapters import finetuned
from odgcn_cli.detectors.adapters.torchvision_models import _boxes_only, _outputs_if_fitting, build_detector
from odgcn_cli.errors import InputError

SSDLITE = "ssdlite320_mobilenet_v3_large"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise URLError("this test has no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)


def untrained(name, classes=8, **options):
    torch.manual_seed(0)
    return models.get_model(name, weights=None, weights_backbone=None, num_classes=classes, **options).eval()


@pytest.fixture(scope="module")
def small():
    return untrained(SSDLITE)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "fasterrcnn_mobilenet_v3_large_320_fpn",
            {"box_score_thresh": 0.001, "min_size": 64, "max_size": 128},
        ),
        ("retinanet_resnet50_fpn_v2", {"score_thresh": 0.001, "min_size": 64, "max_size": 107}),
        ("fcos_resnet50_fpn", {"score_thresh": 0.001, "min_size": 64, "max_size": 107}),
        (SSDLITE, {"score_thresh": 0.001}),
    ],
)
def test_a_checkpoint_gives_the_models_own_output(
    name, options, pictures, tmp_path, enliven, detect, assert_rows
):
    model = untrained(name, **options)
    enliven(model, lambda batch: model(list(batch[:2])))
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    rows = detect(f"{name}:{tmp_path / 'weights.pth'}", pictures / "1.png", "--size", 64, "--max-boxes", 10)
    with torch.inference_mode():
        [own] = model([to_tensor(Image.open(pictures / "1.png"))])
    assert_rows(rows, own["boxes"][:10], own["scores"][:10], own["labels"][:10])
    assert len({row["score"] for row in rows}) > 5
    for row in rows:
        assert len(row["class_scores"]) <= 5 and min(row["class_scores"].values()) >= 0.001
        assert row["class_scores"][str(row["category_id"])] == pytest.approx(row["score"], rel=1e-5)
    assert max(len(row["class_scores"]) for row in rows) > 1
    assert any("0" in row["class_scores"] for row in rows) == name.startswith(("retinanet", "fcos"))


@pytest.mark.parametrize("name", models.list_models(models.detection))
def test_every_builder_finds_the_class_count_of_its_checkpoint(name):
    with torch.device("meta"):
        state = dict(_boxes_only(untrained(name, classes=5)).state_dict())
    assert _outputs_if_fitting(name, state) == 5


@pytest.mark.parametrize("file", ["model.pt", "model_9.pth", "last.ckpt"])
def test_checkpoints_as_training_scripts_save_them(file, small, tmp_path):
    state = small.state_dict()
    stored = {
        "model.pt": state,
        "model_9.pth": {"args": argparse.Namespace(), "model": {f"module.{k}": v for k, v in state.items()}},
        "last.ckpt": {"epoch": 3, "state_dict": {f"net.{k}": v for k, v in state.items()}},
    }
    torch.save(stored[file], tmp_path / file)
    model, names = build_detector(str(tmp_path / file))
    assert names == {label: str(label) for label in range(1, 8)}
    assert all(map(torch.equal, model.state_dict().values(), state.values(), strict=True))


def test_ssdlite_that_began_from_an_imagenet_backbone_loads_without_one(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        wide = lambda weights, **options: models.mobilenet_v3_large(**options)  # noqa: E731
        patch.setattr(ssdlite, "mobilenet_v3_large", wide)
        state = models.get_model(SSDLITE, num_classes=3).state_dict()
    torch.save(state, tmp_path / "wide.pth")
    model, _ = build_detector(f"{SSDLITE}:{tmp_path / 'wide.pth'}")
    assert all(map(torch.equal, model.state_dict().values(), state.values(), strict=True))


def test_a_name_alone_takes_the_default_weights_and_cocos_ids(pictures, tmp_path, detect, refused):
    assert f"give it as {SSDLITE}:FILE" in refused(SSDLITE, pictures)
    cached = (
        tmp_path / "torch/hub/checkpoints" / PurePosixPath(models.get_model_weights(SSDLITE).DEFAULT.url).name
    )
    state = untrained(SSDLITE, classes=91).state_dict()
    state["head.classification_head.module_list.5.1.bias"][90] = 9
    torch.save(state, cached)
    best = detect(SSDLITE, pictures / "1.png", "--floor", 0.5)[0]
    assert (best["category_id"], best["category_name"]) == (90, "toothbrush")


def test_checkpoints_that_cannot_be_used_say_why(small, tmp_path):
    def error(spec, stored):
        torch.save(stored, tmp_path / "x.pth")
        with pytest.raises(InputError) as raised:
            build_detector(f"{spec}{tmp_path / 'x.pth'}")
        return str(raised.value)

    assert "do not fit fcos_resnet50_fpn" in error("fcos_resnet50_fpn:", small.state_dict())
    assert "model.state_dict()" in error("", small.head)
    assert "does not hold the weights" in error("", small.head.state_dict())
    assert "say which" in error("", untrained("fasterrcnn_mobilenet_v3_large_fpn").state_dict())
    assert "ssd300_vgg16" in error("fcos_resnet18:", {})


def test_a_finetuned_folder_runs_in_its_own_ids(pictures, tmp_path, detect):
    torch.manual_seed(0)
    architecture = finetuned.Architecture("timm", "resnet10t", 64, 107, (0.5,) * 3, (0.5,) * 3, spatial=True)
    description = finetuned.Description(architecture, (7, "b"), ("ant", "bee"), 1, 1, {}, ())
    weights = finetuned.build(architecture, 2).state_dict()
    finetuned.write_finetuned(tmp_path / "run", description, {f"model.{k}": v for k, v in weights.items()})
    rows = detect(tmp_path / "run", pictures / "1.png")
    assert {(row["category_id"], row["category_name"]) for row in rows} == {(7, "ant"), ("b", "bee")}
    assert all(row["class_scores"][str(row["category_id"])] == pytest.approx(row["score"]) for row in rows)
