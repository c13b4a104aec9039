"""The `hkrm` stage, on simulated pictures and a tiny untrained backbone."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import odgcn_cli as odgcn
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.cache import GridCache
from odgcn_cli.refiner.pixels.regions import describe
from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each
from odgcn_cli.refiner.pixels.spec import BackboneSpec
from odgcn_cli.refiner.stage import Step
from odgcn_cli.refiner.stages.hkrm import HKRM
from odgcn_cli.refiner.stages.rescore import Rescore
from odgcn_cli.simulated import HEIGHT, WIDTH, write_simulated
from odgcn_cli.structures.boxes import xywh_to_xyxy
from tests.api.test_training import assert_no_leak
from tests.models import paint, tiny_backbone

SIDE = 224


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """A folder with the images, the backbone and the model; and the held-out report."""
    folder = tmp_path_factory.mktemp("pixels")
    truth, detections = write_simulated(folder, "train", 150, seed=0)
    paint(truth, folder / "images")
    paint(write_simulated(folder, "new", 60, seed=1, first_id=201)[0], folder / "images")
    backbone = tiny_backbone(folder / "backbone", seed=0)
    training = odgcn.train(
        detections,
        gt=truth,
        images=folder / "images",
        backbone=backbone,
        backbone_size=SIDE,
        without=["odgcn"],
    )
    training.refiner.save(folder / "m.odgcn")
    return folder, training.summary


def gain_on(folder, name, model, out, **images):
    detections = folder / f"simulated-{name}-detections.json"
    model.refine_file(detections, out, **images)
    return odgcn.evaluate(detections, out, gt=folder / f"simulated-{name}-truth.json").gain.AP


def test_the_pixels_add_to_the_gain_on_new_images(seen, tmp_path):
    folder, _ = seen
    model, out = odgcn.load(folder / "m.odgcn"), tmp_path / "out.json"
    blind = odgcn.train(folder / "simulated-train-detections.json", gt=folder / "simulated-train-truth.json")
    assert "hkrm" in model.stages
    assert gain_on(folder, "new", model, out, images=folder / "images") > gain_on(
        folder, "new", blind.refiner, out
    )


def test_training_images_get_their_held_out_result(seen, tmp_path):
    folder, summary = seen
    gain = gain_on(
        folder, "train", odgcn.load(folder / "m.odgcn"), tmp_path / "out.json", images=folder / "images"
    )
    assert gain == pytest.approx(summary.gain.AP, abs=1e-3)


def test_a_folds_pixel_result_does_not_depend_on_its_own_labels(seen):
    folder, _ = seen
    both = read_aligned(folder / "simulated-train-detections.json", folder / "simulated-train-truth.json")
    detections, backbone = (
        ranked(both.detections),
        Backbone(BackboneSpec(str(folder / "backbone"), SIDE), "cpu"),
    )

    def pixels(truth):
        return Pixels.of_files(backbone, folder / "images", truth.images, detections, False, truth)

    with one_thread_each():
        assert_no_leak(both.truth, detections, [Step(HKRM), Step(Rescore)], pixels)


def test_a_frame_is_refined_as_in_a_file(seen, refine):
    folder, _ = seen
    rows = [
        row
        for row in json.loads((folder / "simulated-new-detections.json").read_text())
        if row["image_id"] == 201
    ]
    expected = refine(rows, "--images", folder / "images", model=folder / "m.odgcn")
    xywh, scores, labels = (np.array([row[key] for row in rows]) for key in ("bbox", "score", "category_id"))
    refiner, frame = odgcn.load(folder / "m.odgcn"), odgcn.Frame(xywh_to_xyxy(xywh), scores, labels)
    out = refiner(frame, image=np.array(Image.open(folder / "images/000201.jpg")))
    np.testing.assert_allclose(
        out.scores, sorted((row["score"] for row in expected), reverse=True), rtol=1e-3
    )
    with pytest.raises(odgcn.InputError, match="image="):
        refiner(frame)


def test_what_is_missing_is_named(seen, cli, tmp_path):
    folder, _ = seen
    command = [
        "refine",
        folder / "simulated-new-detections.json",
        "--model",
        folder / "m.odgcn",
        "-o",
        tmp_path / "o.json",
    ]
    outcome = cli(*command)
    assert outcome.status == 2 and "--images" in outcome.err
    shutil.copytree(folder / "images", tmp_path / "images")
    (tmp_path / "images/000207.jpg").unlink()
    outcome = cli(*command, "--images", tmp_path / "images")
    assert outcome.status == 2 and "1 of the 60 images" in outcome.err and "207" in outcome.err


def test_explain_tells_of_the_pixels_and_draws(seen, cli, tmp_path):
    folder, _ = seen
    files = [
        folder / "simulated-new-detections.json",
        "--model",
        folder / "m.odgcn",
        "--images",
        folder / "images",
    ]
    outcome = cli("explain", *files, "--image-id", 201, "-o", tmp_path / "why.png")
    assert outcome.status == 0 and "the pixels look most like" in outcome.out
    assert Image.open(tmp_path / "why.png").width > WIDTH


def test_other_weights_under_the_same_name_are_refused(tmp_path):
    spec = Backbone(BackboneSpec(tiny_backbone(tmp_path, seed=0)), "cpu").spec
    tiny_backbone(tmp_path, seed=1)
    with pytest.raises(odgcn.InputError, match="other weights"):
        Backbone(spec, "cpu")


def test_the_cache_goes_by_content_and_keeps_to_its_size(seen, tmp_path, monkeypatch):
    folder, _ = seen
    monkeypatch.setenv("ODGCN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ODGCN_CACHE_GB", "0.0002")
    cache = GridCache(Backbone(BackboneSpec(str(folder / "backbone"), SIDE), "cpu"))
    paths = sorted((folder / "images").iterdir())[:30]
    grids = [cache.grid(path) for path in paths]
    assert sum(grid.nbytes for grid in grids) > 200_000
    assert 0 < sum(len(cache.store[key]) for key in list(cache.store)) <= 200_000
    cache.store[cache.key(paths[-2])] = b"damaged"
    assert torch.equal(cache.grid(paths[-2]), grids[-2])
    for box in np.array([[[0, 0, 0.5, 0.5]], [[0.2, 0, 1, 1]], [[0, 0, 0.5, 0.5]]]):
        assert torch.equal(cache.regions(paths[-1], box), describe(grids[-1], torch.from_numpy(box)))
    monkeypatch.setattr(cache.backbone, "grid", None)
    assert torch.equal(cache.grid(shutil.copy(paths[-1], tmp_path / "renamed.jpg")), grids[-1])


def test_the_cache_unpickles_nothing_and_names_a_damaged_index(tmp_path, monkeypatch):
    monkeypatch.setenv("ODGCN_CACHE", str(tmp_path))
    with GridCache(None).store as store:
        store["key"] = {"stored": "as a pickle"}
        assert store["key"] == b""
    (tmp_path / "features/cache.db").write_bytes(b"damaged" * 100)
    with pytest.raises(odgcn.InputError, match="Delete it"):
        GridCache(None)


@given(st.integers(0, 6), st.integers(0, 4))
def test_a_subject_is_told_from_the_background_in_its_box(left, top):
    background, thing = torch.eye(2)
    grid = background.repeat(8, 10, 1)
    grid[top + 1 : top + 3, left + 1 : left + 3] = thing  # a quarter of the box
    unit_xyxy = torch.tensor([[left, top, left + 4, top + 4]]) / torch.tensor([10, 8, 10, 8])
    subject, surroundings = describe(grid, unit_xyxy)[0, :4].float().split(2)
    assert subject @ thing > 0.9 and surroundings @ background > 0.99


@pytest.mark.parametrize(
    ("name", "features"), [("facebook/dinov2-small", 384), ("timm/resnet18.a1_in1k", 512)]
)
def test_backbones_from_the_hub(hub_model, name, features):
    grid = Backbone(BackboneSpec(hub_model(name), SIDE), "cpu").grid(Image.new("RGB", (400, 200)))
    assert grid.shape[2] == features and grid.shape[1] > grid.shape[0] and torch.isfinite(grid).all()


def test_one_class_with_boxes_in_0_to_1(seen, cli, refine, tmp_path):
    folder, _ = seen
    truth = json.loads((folder / "simulated-new-truth.json").read_text())
    truth["categories"] = [{"id": 1, "name": "thing"}]
    truth["annotations"] = [box | {"category_id": 1} for box in truth["annotations"]]
    rows = [
        row | {"category_id": 1, "bbox": np.divide(row["bbox"], (WIDTH, HEIGHT) * 2).tolist()}
        for row in json.loads((folder / "simulated-new-detections.json").read_text())
    ]
    for name, content in (("truth", truth), ("rows", rows)):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    images, model = ("--images", folder / "images"), tmp_path / "m.odgcn"
    looking = [*images, "--backbone", folder / "backbone", "--backbone-size", SIDE, "--without", "odgcn"]
    outcome = cli("train", tmp_path / "rows.json", "--gt", tmp_path / "truth.json", "-o", model, *looking)
    gained = "- Better: +" in outcome.out or "- Higher overall: +" in outcome.out
    assert outcome.status == 0 and gained and odgcn.load(model).needs_images
    assert all(max(row["bbox"]) < 2 for row in refine(rows, *images, model=model))
