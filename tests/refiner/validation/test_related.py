"""Finding related images, on simulated clips and a simulated fixed camera."""

import json
from dataclasses import replace

import numpy as np
import pytest

import odgcn_cli as odgcn
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.fingerprints import Fingerprints, twins
from odgcn_cli.refiner.validation.folds import assign_folds
from odgcn_cli.refiner.validation.layouts import novelty
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.simulated import simulate

FRAMES = 8


def written(folder, truth, rows):
    for name, content in (("truth", truth), ("rows", rows)):
        (folder / f"{name}.json").write_text(json.dumps(content, default=float))
    return folder / "rows.json", folder / "truth.json"


def clips(name, scenes=30, frames=FRAMES):
    """Each scene drifts by a pixel a frame."""
    truth, rows = simulate(scenes, seed=0, first_id=0)

    def repeated(items):
        return [
            item
            | {"image_id": item["image_id"] * frames + n, "bbox": np.add(item["bbox"], [n, 0, 0, 0]).tolist()}
            for item in items
            for n in range(frames)
        ]

    images = [truth["images"][0] | {"id": i, "file_name": name(i)} for i in range(scenes * frames)]
    boxes = [box | {"id": n + 1} for n, box in enumerate(repeated(truth["annotations"]))]
    return truth | {"images": images, "annotations": boxes}, repeated(rows)


def parked(seed, cars):
    """Unrelated scenes, and the same cars in every one, found with the highest scores."""
    truth, rows = simulate(100, seed)
    for image in truth["images"]:
        for n in range(cars):
            car = {"image_id": image["id"], "category_id": 5, "bbox": [60 * n + 5, 400, 50, 40]}
            truth["annotations"].append(car | {"id": len(truth["annotations"]) + 1})
            rows.append(car | {"score": 0.999})
    return truth, rows


NAMES = {
    "by clip": lambda i: f"clip{i // FRAMES}_frame{i % FRAMES:03}.jpg",
    "by folder": lambda i: f"set1/V{i // FRAMES}/I{i % FRAMES}.png",
    "by Roboflow": lambda i: f"Video{i // FRAMES}_{i % FRAMES}_jpg.rf.{i * 7919:x}.jpg",
    "in one sequence": lambda i: f"IMG_{i:04}.JPG",
    "not at all": lambda i: None,
    "at random": lambda i: f"{i * 7919 % 1009:x}q.jpg",
}


@pytest.mark.parametrize("named", NAMES)
def test_frames_are_grouped_unasked(tmp_path, named):
    both = read_aligned(*written(tmp_path, *clips(NAMES[named])))
    groups = with_groups(both.truth, None).images.groups
    assert groups.max() + 1 == 30 and (groups.reshape(30, FRAMES) == groups[::FRAMES, None]).all()
    fold = assign_folds(groups, both.detections, seed=0).reshape(30, FRAMES)
    assert (fold == fold[:, :1]).all() and np.bincount(fold[:, 0]).tolist() == [10, 10, 10]


def test_eval_groups_too_and_the_option_overrides(cli, tmp_path):
    rows, truth = written(tmp_path, *clips(NAMES["in one sequence"]))
    outcome = cli("eval", rows, rows, "--gt", truth, "--json", tmp_path / "r.json")
    assert "240 of the 240 images are frames or copies" in outcome.err
    assert json.loads((tmp_path / "r.json").read_text())["groups"] == 30
    assert odgcn.evaluate(rows, rows, gt=truth, groups=".*").groups == 240


def test_look_alikes_do_not_chain_clips(tmp_path):
    truth = read_aligned(*written(tmp_path, *clips(NAMES["by folder"]))).truth
    assert with_groups(truth, None, (np.array([0, 9]), np.array([9, 20]))).images.groups.max() + 1 == 30


def test_one_long_video_is_cut_into_stretches(tmp_path):
    rows, truth = written(tmp_path, *clips(NAMES["in one sequence"], scenes=1, frames=60))
    groups = with_groups(read_aligned(rows, truth).truth, None).images.groups
    assert groups.tolist() == np.repeat(np.arange(6), 10).tolist()


def test_copies_are_grouped_by_name_by_labels_and_by_detections(tmp_path):
    both = read_aligned(*written(tmp_path, *simulate(40, seed=0, first_id=0)))
    truth, detections = both.truth, ranked(both.detections)
    names = ("a_jpg.rf.1f.jpg", "a_jpg.rf.2e.jpg", *truth.images.file_names[2:])
    sizes = truth.images.sizes * np.where(np.arange(40) == 20, 2, 1)[:, None]
    rows = np.concatenate([np.flatnonzero(truth.image != 20), copied := np.flatnonzero(truth.image == 5)])
    truth = replace(truth[rows], images=replace(truth.images, file_names=names, sizes=sizes))
    truth.image[-len(copied) :] = 20
    truth.xywh[-len(copied) :] *= 2
    twin = detections[detections.image == 9]
    detections = ranked(
        detections.join([detections[detections.image != 30], replace(twin, image=twin.image + 21)])
    )
    groups = with_groups(truth, None, twins(detections, 40)).images.groups
    assert groups.max() + 1 == 37 and (groups[[0, 5, 9]] == groups[[1, 20, 30]]).all()


@pytest.mark.parametrize("cars", [2, 8])
def test_a_fixed_cameras_frames_are_neither_related_nor_mistaken(tmp_path, cars):
    old, new = (read_aligned(*written(tmp_path, *parked(seed, cars))) for seed in (0, 1))
    detections = ranked(old.detections)
    groups = with_groups(old.truth, None, twins(detections, 100)).images.groups
    assert groups.max() + 1 == 100
    known = Fingerprints.of(detections, groups, np.arange(100))
    assert np.array_equal(known.folds_of(detections), detections.image)
    assert (known.folds_of(ranked(new.detections)) == -1).all()


def test_frames_that_repeat_each_other_count_as_few(tmp_path):
    truth = with_groups(read_aligned(*written(tmp_path, *clips(NAMES["by clip"]))).truth, None)
    worth = novelty(truth).reshape(30, FRAMES)
    assert (worth[:, 0] == 1).all() and worth[:, 1:].mean() < 0.15
    assert (novelty(with_groups(truth, ".*")) == 1).all()
