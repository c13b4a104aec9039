"""Labelled images without detections: which are used, and what they teach. The pictures are simulated."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import odgcn_cli as odgcn
from odgcn_cli.api import more_labels
from odgcn_cli.api.more_labels import read_more_labels
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.refiner.pixels import fitting
from odgcn_cli.simulated import HEIGHT, NAMES, WIDTH, write_simulated
from tests.models import paint, tiny_backbone


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more")
    for name, images, first_id in (("val", 30, 1), ("more", 40, 101)):
        paint(write_simulated(folder, name, images, seed=first_id, first_id=first_id)[0], folder / "images")
    return folder


@pytest.fixture
def folder(project, tmp_path):
    return shutil.copytree(project, tmp_path / "project")


def labels(folder, name):
    return json.loads((folder / f"simulated-{name}-truth.json").read_text())


def read(folder, content, pattern=None):
    gt, path = folder / "simulated-val-truth.json", folder / "more.json"
    path.write_text(json.dumps(content))
    return read_more_labels(path, gt, read_ground_truth(gt), folder / "images", pattern)


def labelled_ids(content):
    return {box["image_id"] for box in content["annotations"] if not box.get("iscrowd")}


def test_held_out_images_are_dropped_under_any_name(folder, caplog):
    val, more = labels(folder, "val"), labels(folder, "more")
    expected = labelled_ids(more) - {101, 102, 103}
    shutil.copy(folder / "images/000001.jpg", folder / "images/000101.jpg")  # a copy, labelled otherwise
    (folder / "images/000102.jpg").write_bytes(b"cut short")
    busiest = np.bincount([box["image_id"] for box in val["annotations"]]).argmax()
    more["annotations"] = [box for box in more["annotations"] if box["image_id"] != 103] + [
        box | {"image_id": 103, "id": 10_000 + box["id"]}  # the next frame: other pixels, the same boxes
        for box in val["annotations"]
        if box["image_id"] == busiest
    ]
    with caplog.at_level(logging.INFO, "odgcn_cli"):
        assert set(read(folder, more).images.ids) == expected
    assert "2 are copies" in caplog.text and "1 cannot be read" in caplog.text
    assert read(folder, val) is None


def test_groups_that_the_user_states_are_kept_out(folder, monkeypatch):
    monkeypatch.setattr(more_labels, "LEAST_IMAGES", 1)
    more = labels(folder, "more")
    kept = read(folder, more, pattern=r"(\d\d)\.jpg").images.ids  # 000130 goes with 000030
    assert set(kept) == {id_ for id_ in labelled_ids(more) if id_ > 130}


def test_classes_go_by_name(folder):
    more = labels(folder, "more")
    expected = read(folder, more)
    more["categories"] = [{"id": 50 - c["id"], "name": c["name"].upper()} for c in more["categories"]]
    more["annotations"] = [box | {"category_id": 50 - box["category_id"]} for box in more["annotations"]]
    assert np.array_equal(read(folder, more).label, expected.label)
    more["categories"] = [c | {"name": f"other {c['id']}"} for c in more["categories"]]
    with pytest.raises(odgcn.InputError, match="no box of the ground truth's classes"):
        read(folder, more)


def test_their_number_is_capped_and_absent_images_are_named(folder, monkeypatch):
    monkeypatch.setattr(more_labels, "FOR_EACH_IMAGE", 0)
    monkeypatch.setattr(more_labels, "LEAST_CAP", 23)
    assert len(read(folder, labels(folder, "more")).images) == 23
    for path in folder.glob("images/0001*"):
        path.unlink()
    with pytest.raises(odgcn.InputError, match="None of the images"):
        read(folder, labels(folder, "more"))


def test_a_train_split_is_used_unasked(folder):
    for split, name in (("val", "val"), ("train", "more")):
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True)
        for box in labels(folder, name)["annotations"]:
            x, y, w, h = np.divide(box["bbox"], (WIDTH, HEIGHT) * 2)
            shutil.copy(folder / f"images/{box['image_id']:06}.jpg", folder / split / "images")
            with (folder / split / f"labels/{box['image_id']:06}.txt").open("a") as file:
                print(box["category_id"] - 1, x + w / 2, y + h / 2, w, h, file=file)
    gt = folder / "data.yaml"
    gt.write_text(yaml.safe_dump({"train": "train/images", "val": "val/images", "names": list(NAMES)}))
    truth = read_ground_truth(gt)
    more = read_more_labels(None, gt, truth, truth.images.folder, None)
    assert set(map(Path, more.images.file_names)) == set(folder.glob("train/images/*"))
    assert read_more_labels("none", gt, truth, truth.images.folder, None) is None
    shutil.rmtree(folder / "train")
    assert read_more_labels(None, gt, truth, truth.images.folder, None) is None


def test_they_reach_the_model(folder, cli, monkeypatch):
    for schedule in (fitting.PROBE, fitting.EDGES, fitting.REASONER):
        monkeypatch.setitem(schedule, "steps", 100)
    gt, more, model = (
        folder / name for name in ("simulated-val-truth.json", "simulated-more-truth.json", "m")
    )
    command = ["train", folder / "simulated-val-detections.json", "--gt", gt, "--more-labels", more]
    outcome = cli(*command, "-o", model)
    assert outcome.status == 2 and "--images" in outcome.err
    command += ["--images", folder / "images", "--backbone", tiny_backbone(folder / "backbone", seed=0)]
    assert cli(*command, "-o", more).status == 2
    assert cli(*command, "--backbone-size", 224, "-o", model).status == 0
    counts = [read_ground_truth(path).class_counts().sum() for path in (gt, more)]
    assert odgcn.load(model).stored.model.chain.priors.count.sum() == sum(counts)
