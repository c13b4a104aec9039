"""Fusing several sources, on simulated detectors."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import odgcn_cli as odgcn
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.features.clusters import weighted_boxes_fusion
from odgcn_cli.refiner.stage import Step
from odgcn_cli.refiner.stages.fuse import Fuse
from odgcn_cli.refiner.stages.rescore import Rescore
from odgcn_cli.simulated import HEIGHT, NAMES, WIDTH, simulate
from odgcn_cli.structures import Detections
from tests.api.test_frames import arrays
from tests.api.test_training import assert_no_leak, pycocotools_ap, saved


def timid(rows):
    return [row | {"score": row["score"] ** 3} for row in rows]


def in_another_convention(rows):
    """File names, classes from 0, normalised corners and percentages."""
    return [
        {
            "image_id": f"{row['image_id']:06}.jpg",
            "category_id": row["category_id"] - 1,
            "bbox": (np.add(row["bbox"], [0, 0, *row["bbox"][:2]]) / ((WIDTH, HEIGHT) * 2)).tolist(),
            "score": 100 * row["score"],
        }
        for row in rows
    ]


def two_detectors(images, seed):
    truth, first = simulate(images, seed)
    return truth, first, timid(simulate(images, seed, second=True)[1])


OLD, NEW = two_detectors(120, 0), two_detectors(100, 1)


def files(folder, *contents, names="abcdefghijklmnopqrstuvwxyz"):
    folder.mkdir(exist_ok=True)
    return [saved(folder / f"{name}.json", rows) for name, rows in zip(names, contents, strict=False)]


def train(folder, *sources, truth=OLD[0], **options):
    return odgcn.train(files(folder / "old", *sources), gt=saved(folder / "truth.json", truth), **options)


def fuse(refiner, folder, *sources, **options):
    refiner.refine_file(files(folder / "new", *sources, names=range(99)), folder / "out.json", **options)
    return json.loads((folder / "out.json").read_text())


@dataclass
class Fused:
    training: odgcn.Training
    model: Path
    rows: list
    ap: float


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fusion")
    training = train(folder, *OLD[1:])
    training.refiner.save(folder / "m.odgcn")
    rows = fuse(odgcn.load(folder / "m.odgcn"), folder, *NEW[1:])
    return Fused(training, folder / "m.odgcn", rows, pycocotools_ap(NEW[0], rows))


def test_the_report_sets_the_result_beside_each_source_and_wbf(fused):
    report = fused.training.summary.to_dict()
    sources, alone = report["fusion"]["sources"], [pycocotools_ap(OLD[0], rows) for rows in OLD[1:]]
    assert [each["name"] for each in sources] == ["a.json", "b.json"]
    assert [each["AP"] for each in sources] == pytest.approx(alone)
    assert report["before"]["AP"] == pytest.approx(max(alone)) and sources[np.argmax(alone)]["best"]
    assert report["after"]["AP"] > report["fusion"]["wbf"] + 0.02 and all(
        each["worth"] > 0.05 for each in sources
    )


def test_new_images_gain_within_the_cap_and_on_the_best_sources_scale(fused):
    assert fused.ap > max(pycocotools_ap(NEW[0], rows) for rows in NEW[1:]) + 0.1
    assert max(Counter(row["image_id"] for row in fused.rows).values()) <= 100
    best = NEW[1 + fused.training.refiner.stored.model.main_source]
    before, after = (sum(row["score"] >= 0.5 for row in rows) for rows in (best, fused.rows))
    assert after == pytest.approx(before, abs=2 * before**0.5)


def test_training_images_get_their_held_out_result(fused, tmp_path):
    rows = fuse(fused.training.refiner, tmp_path, *OLD[1:])
    assert pycocotools_ap(OLD[0], rows) == pytest.approx(fused.training.summary.after.AP, abs=1e-4)


def test_a_folds_fusion_does_not_depend_on_its_own_labels(tmp_path):
    both = [read_aligned(path, saved(tmp_path / "t.json", OLD[0])) for path in files(tmp_path, *OLD[1:])]
    assert_no_leak(
        both[0].truth,
        ranked(Detections.stack([each.detections for each in both])),
        [Step(Fuse, sources=2), Step(Rescore)],
    )


def test_files_in_another_order_are_put_right_and_too_few_are_refused(fused, cli, tmp_path):
    x, y = files(tmp_path, NEW[2], NEW[1], names="xy")
    command = ["--model", fused.model, "-o", tmp_path / "out.json"]
    outcome = cli("refine", x, y, *command)
    assert "another order" in outcome.err and json.loads((tmp_path / "out.json").read_text()) == fused.rows
    assert "another order" not in cli("refine", y, x, *command).err
    for paths, message in (([x], "fuses 2 sources"), ([x, y, y], "not 3"), ([x, x], "given twice")):
        outcome = cli("refine", *paths, *command)
        assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize("position", [0, 1])
def test_each_file_has_its_own_convention_and_the_first_ones_is_written(fused, tmp_path, position):
    def altered(sources):
        return [in_another_convention(rows) if n == position else rows for n, rows in enumerate(sources)]

    rows = fuse(train(tmp_path, *altered(OLD[1:])).refiner, tmp_path, *altered(NEW[1:]))
    summary = odgcn.evaluate(tmp_path / "out.json", gt=saved(tmp_path / "t.json", NEW[0]))
    assert pytest.approx(fused.ap, abs=0.01) == summary.before.AP
    assert (isinstance(rows[0]["image_id"], str), max(row["score"] for row in rows) > 1) == (
        position == 0,
    ) * 2


def test_mixed_coordinates_on_images_of_several_sizes_need_the_images(tmp_path):
    truth = OLD[0] | {"images": [OLD[0]["images"][0] | {"width": WIDTH + 1}, *OLD[0]["images"][1:]]}
    refiner = train(tmp_path, OLD[1], in_another_convention(OLD[2]), truth=truth, without=["boxes"]).refiner
    sources = [[row for row in rows if row["image_id"] < 9] for rows in NEW[1:]]
    with pytest.raises(odgcn.InputError, match="--images"):
        fuse(refiner, tmp_path, sources[0], in_another_convention(sources[1]))
    for n in range(1, 9):
        Image.new("L", (WIDTH, HEIGHT)).save(tmp_path / f"{n:06}.jpg")
    rows = fuse(refiner, tmp_path, sources[0], in_another_convention(sources[1]), images=tmp_path)
    assert pycocotools_ap(NEW[0], rows) > pycocotools_ap(NEW[0], sources[0])


def test_a_source_may_lack_images_and_classes(fused, tmp_path):
    def partial(rows):
        return [row for row in rows if row["image_id"] % 3 and row["category_id"] != 2]

    rows = fuse(train(tmp_path, partial(OLD[1]), OLD[2]).refiner, tmp_path, partial(NEW[1]), NEW[2])
    assert pycocotools_ap(NEW[0], rows) > pycocotools_ap(NEW[0], NEW[2]) + 0.05
    assert len({row["image_id"] for row in rows}) == 100 and any(row["category_id"] == 2 for row in rows)


def junk(rows):
    rng = np.random.default_rng(0)
    return [row | {"bbox": rng.uniform(0, 200, 4).tolist()} for row in rows]


def weak(rows):
    rng = np.random.default_rng(0)
    blur = [np.tile(row["bbox"][2:], 2) * rng.normal(0, 0.15, 4) for row in rows]
    return [
        row | {"bbox": (row["bbox"] + b).tolist(), "score": rng.random()}
        for row, b in zip(rows, blur, strict=True)
    ]


@pytest.mark.parametrize("spoil", [list, junk, weak, lambda rows: []], ids=["copy", "junk", "weak", "empty"])
def test_a_useless_source_does_no_harm(fused, tmp_path, spoil):
    training = train(tmp_path, *OLD[1:], spoil(OLD[2]))
    assert pycocotools_ap(NEW[0], fuse(training.refiner, tmp_path, *NEW[1:], spoil(NEW[2]))) > fused.ap - 0.01
    assert training.summary.fusion.sources[2].worth < 0.01


def test_twenty_sources_from_fifty_images(tmp_path):
    def twenty(truth, seed):
        rng, keys = np.random.default_rng(seed), ("image_id", "category_id")
        return [
            [
                {key: box[key] for key in keys}
                | {"bbox": (box["bbox"] + rng.normal(0, 3, 4)).tolist(), "score": rng.random()}
                for box in truth["annotations"]
                if rng.random() < 0.8
            ]
            for _ in range(20)
        ]

    truth = simulate(50, seed=2)[0]
    refiner = train(tmp_path, *twenty(truth, 0), truth=truth).refiner
    assert pycocotools_ap(NEW[0], fuse(refiner, tmp_path, *twenty(NEW[0], 1))) > 0.85


@pytest.mark.parametrize("kind", ["arrays", "dict", "results"])
def test_frames_are_fused_as_files_are(fused, kind):
    from ultralytics.engine.results import Results

    def frame(xyxy, scores, labels):
        if kind == "results":
            data = torch.tensor(np.column_stack([xyxy, scores, labels - 1]))
            return Results(np.zeros((900, 900, 3), np.uint8), "a.jpg", dict(enumerate(NAMES)), data)
        columns = dict(
            zip(("boxes", "scores", "labels"), map(torch.tensor, (xyxy, scores, labels)), strict=True)
        )
        return odgcn.Frame(xyxy, scores, labels) if kind == "arrays" else columns

    refiner, frames = odgcn.load(fused.model), [frame(*arrays(rows, 3)) for rows in NEW[1:]]
    out = refiner(*frames)
    assert type(out) is type(frames[0])
    columns = (out.boxes.xyxy, out.boxes.conf, out.boxes.cls + 1) if kind == "results" else out
    for got, wanted in zip(
        columns.values() if kind == "dict" else columns, arrays(fused.rows, 3), strict=False
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    with pytest.raises(odgcn.InputError, match="fuses 2"):
        refiner(frames[0])


def test_explain_says_which_sources_saw_a_box(fused, cli, tmp_path):
    outcome = cli("explain", *files(tmp_path, *NEW[1:]), "--model", fused.model, "--image-id", 3)
    assert (
        outcome.status == 0 and "seen by sources 1 (0." in outcome.out and "seen by source 2 (" in outcome.out
    )


@given(st.integers(0, 10_000).map(np.random.default_rng))
def test_plain_wbf_is_the_packages(rng):
    from ensemble_boxes import weighted_boxes_fusion as reference

    xywh, score, label = (
        rng.uniform(0, 0.15, (3, 8, 4)) + np.array([0, 0, 0.3, 0.3]),
        rng.random((3, 8)),
        rng.integers(2, size=(3, 8)),
    )
    sources = [Detections.of(np.zeros(8), *columns) for columns in zip(label, xywh, score, strict=True)]
    boxes, scores, _ = reference([each.xyxy for each in sources], score, label)
    fused = ranked(weighted_boxes_fusion(Detections.stack(sources), 3))
    np.testing.assert_allclose(
        np.column_stack([fused.xyxy, fused.score]), np.column_stack([boxes, scores]), atol=1e-5
    )
