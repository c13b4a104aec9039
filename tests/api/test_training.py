"""What `odgcn train` promises about its figures."""

import gzip
import json
import random
from dataclasses import replace

import numpy as np
import pytest

import odgcn_cli as odgcn
from benchmarks.data import average_precision
from odgcn_cli.alignment.aligned import align
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.pipeline import Pipeline
from odgcn_cli.refiner.stage import Context, Step, TrainSet
from odgcn_cli.refiner.stages.boxes import Boxes
from odgcn_cli.refiner.stages.relabel import Relabel
from odgcn_cli.refiner.stages.rescore import Rescore
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.simulated import simulate, write_simulated
from odgcn_cli.structures import Federated


def saved(path, content):
    path.write_text(json.dumps(content, default=float))
    return path


def pycocotools_ap(truth, rows):
    return average_precision(truth, rows) / 100


def aligned(trained):
    both = align(read_detections(trained.detections), read_ground_truth(trained.truth))
    return both.truth, ranked(both.detections)


def test_the_gain_on_a_real_detector_is_what_pycocotools_finds(data, cli, refine, tmp_path):
    truth, detections = data / "coco/val2017.json.gz", data / "coco/detections/ssd-mobilenet-v1.json.gz"
    outcome = cli(
        "train", detections, "--gt", truth, "-o", tmp_path / "m.odgcn", "--json", tmp_path / "r.json"
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert outcome.status == 0 and report["verdict"] == "gain"
    assert report["before"]["AP"] == pytest.approx(0.2317, abs=5e-5)
    assert report["gain"]["AP"] >= 0.008
    truth, detections = (json.loads(gzip.decompress(path.read_bytes())) for path in (truth, detections))
    after = pycocotools_ap(truth, refine(detections, model=tmp_path / "m.odgcn"))
    assert after == pytest.approx(report["after"]["AP"], abs=1e-4)


def test_the_stages_shares_add_up(trained):
    shares = {stage.name: stage.gain for stage in trained.summary.stages}
    assert list(shares) == ["boxes", "rescore", "nms", "relabel"]
    assert all(shares[name] > 0 for name in ("boxes", "rescore", "relabel"))
    assert sum(filter(None, shares.values())) == pytest.approx(trained.summary.gain.AP, abs=1e-4)


def renamed(rows):
    return [row | {"image_id": row["image_id"] + 5000} for row in rows]


def rounded(rows):
    return [
        row | {"bbox": np.round(row["bbox"], 1).tolist(), "score": round(row["score"], 2)} for row in rows
    ]


@pytest.mark.parametrize("change", [list, renamed, rounded, lambda rows: rows[::-1]])
def test_training_images_get_their_held_out_result(trained, refine, change):
    rows = refine(change(json.loads(trained.detections.read_text())))
    assert "300 of the 300 images were in the model's training set" in refine.err
    rows = [row | {"image_id": row["image_id"] % 5000} for row in rows]
    after = pycocotools_ap(json.loads(trained.truth.read_text()), rows)
    assert after == pytest.approx(trained.summary.after.AP, abs=0.01 if change is rounded else 1e-4)


def test_other_images_with_the_same_ids_are_new(refine, new_rows):
    refine(new_rows)
    assert "training set" not in refine.err


def assert_no_leak(truth, detections, steps, pixels=lambda truth: None):
    """Spoil one fold's labels: its own held-out rows must stay as they are, and the others' must not."""

    def repeat(labels):
        return CrossValidator(labels, detections, steps, pixels=pixels(labels)).run(repeats=1).repeat

    first = repeat(truth)
    wrong = (first.fold[truth.image] == 0) & (truth.image % 3 == 0)
    second = repeat(replace(truth, label=(truth.label + wrong) % 12))
    assert [type(stage) for stage in first.chains[0].stages] == [step.kind for step in steps]
    for k, same in ((0, True), (1, False)):
        a, b = (each.held_out[first.fold[each.held_out.image] == k] for each in (first, second))
        assert (np.array_equal(a.score, b.score) and np.array_equal(a.xywh, b.xywh)) == same


def test_a_folds_result_does_not_depend_on_its_own_labels(trained):
    assert_no_leak(*aligned(trained), list(map(Step, (Boxes, Rescore, Relabel))))


def test_a_measured_loss_is_reported_and_the_model_changes_nothing(
    trained, monkeypatch, new_rows, refine, tmp_path
):
    monkeypatch.setattr(
        Rescore, "apply", lambda self, detections, context: replace(detections, score=1 - detections.score)
    )
    training = odgcn.train(trained.detections, gt=trained.truth, scores_only=True)
    report = training.summary.to_dict()
    assert report["gain"]["high"] < -0.01 and report["verdict"] == "loss"
    assert training.refiner.stages == () and report["stages"] == [
        {"name": "rescore", "gain": None, "purpose": Rescore.purpose}
    ]
    training.refiner.save(tmp_path / "m.odgcn")
    assert refine(new_rows, model=tmp_path / "m.odgcn") == new_rows


def test_the_report_names_the_saved_stages(trained):
    named = tuple(stage.name for stage in trained.summary.stages if stage.gain is not None)
    assert named == odgcn.load(trained.model).stages


def test_a_class_without_labels_passes_through(cli, refine, tmp_path, new_rows):
    truth, rows = simulate(100, seed=0)
    truth["annotations"] = [box for box in truth["annotations"] if box["category_id"] != 5]
    files = saved(tmp_path / "d.json", rows), "--gt", saved(tmp_path / "t.json", truth)
    assert "stay as they are: 'car'" in cli("train", *files, "-o", tmp_path / "m.odgcn").err
    out = refine(new_rows, model=tmp_path / "m.odgcn")
    before, after = ([row for row in each if row["category_id"] == 5] for each in (new_rows, out))
    assert before == after and out != new_rows


@pytest.mark.parametrize("scores", ["equal", "shuffled"])
def test_scores_that_rank_nothing_are_called_so(cli, tmp_path, scores, refine):
    truth, rows = simulate(150, seed=0)
    given = (
        [1.0] * len(rows)
        if scores == "equal"
        else random.Random(0).sample([r["score"] for r in rows], len(rows))
    )
    rows = [row | {"score": score} for row, score in zip(rows, given, strict=True)]
    files = saved(tmp_path / "d.json", rows), "--gt", saved(tmp_path / "t.json", truth)
    outcome = cli("train", *files, "-o", tmp_path / "m.odgcn", "--json", tmp_path / "r.json")
    assert "ranked nothing" in outcome.out and "Better" not in outcome.out
    after = pycocotools_ap(truth, refine(rows, model=tmp_path / "m.odgcn"))
    assert after == pytest.approx(json.loads((tmp_path / "r.json").read_text())["after"]["AP"], abs=1e-4)


def test_one_class_of_equal_weights(tmp_path):
    truth, rows = simulate(60, seed=0)
    truth["annotations"] = [box | {"category_id": 1} for box in truth["annotations"]]
    rows = [
        {**box, "bbox": np.add(box["bbox"], [0, 0, 4, 4]).tolist(), "score": 0.9}
        for box in truth["annotations"]
    ]
    training = odgcn.train(saved(tmp_path / "d.json", rows), gt=saved(tmp_path / "t.json", truth))
    assert "boxes" in training.refiner.stages and training.summary.gain.AP > 0.05


def shelves(seed):
    """Simulated: 200 objects of one class in each image, each found once, and 40 wrong rows."""
    rng, boxes, rows = np.random.default_rng(seed), [], []
    for image in range(12):
        for n in range(240):
            xywh = np.array([50.0 * (n % 16), 50.0 * (n // 16), 30, 30]) + rng.uniform(0, 9, 4)
            row = {"image_id": image, "category_id": 1}
            boxes += [row | {"bbox": xywh.tolist(), "id": len(boxes) + 1}] * (n < 200)
            score = rng.uniform(0.3, 1) if n < 200 else rng.uniform(0, 0.5)
            rows.append(row | {"bbox": (xywh + rng.normal(1, 1, 4)).tolist(), "score": score})
    images, classes = [{"id": i} for i in range(12)], [{"id": 1, "name": "tin"}]
    return {"images": images, "categories": classes, "annotations": boxes}, rows


def test_dense_scenes_keep_their_recall(tmp_path):
    (truth, rows), (new_truth, new_rows) = shelves(0), shelves(1)
    training = odgcn.train(
        saved(tmp_path / "d.json", rows), gt=saved(tmp_path / "t.json", truth), threshold=0.25
    )
    printed = training.summary.deployment
    assert training.summary.max_dets == 300 and printed.before.recall == 1
    training.refiner.refine_file(
        saved(tmp_path / "new.json", new_rows), tmp_path / "out.json", threshold=0.25
    )
    got = odgcn.evaluate(tmp_path / "out.json", gt=saved(tmp_path / "t.json", new_truth), threshold=0)
    assert got.deployment.before.recall == pytest.approx(printed.equal_precision.recall, abs=0.01)
    assert got.deployment.before.recall > 0.99


def test_many_classes_with_few_rows_make_a_small_model(tmp_path):
    truth, rows = simulate(120, seed=0)
    truth["categories"] = [{"id": c, "name": f"thing {c}"} for c in range(1, 4901)]
    for row in (*truth["annotations"], *rows):
        row["category_id"] += 12 * (row["image_id"] % 400)
    training = odgcn.train(saved(tmp_path / "d.json", rows), gt=saved(tmp_path / "t.json", truth))
    training.refiner.save(tmp_path / "m.odgcn")
    assert len(training.refiner.classes) == 4900 and (tmp_path / "m.odgcn").stat().st_size < 4e6


def test_a_perfect_detector_is_left_alone(cli, refine, tmp_path):
    truth, _ = simulate(60, seed=0)
    rng, keys = random.Random(0), ("image_id", "category_id", "bbox")
    truth = json.loads(json.dumps(truth, default=float))
    rows = [{key: box[key] for key in keys} | {"score": rng.random()} for box in truth["annotations"]]
    files = saved(tmp_path / "d.json", rows), "--gt", saved(tmp_path / "t.json", truth)
    outcome = cli("train", *files, "-o", tmp_path / "m.odgcn")
    assert outcome.status == 0 and "No stage helped" in outcome.out
    assert refine(rows, model=tmp_path / "m.odgcn") == rows and "changes nothing" in refine.err


def test_the_seed_decides_the_model(trained, tmp_path):
    for seed in (0, 1):
        odgcn.train(trained.detections, gt=trained.truth, seed=seed).refiner.save(tmp_path / "m.odgcn")
        assert ((tmp_path / "m.odgcn").read_bytes() == trained.model.read_bytes()) == (seed == 0)


def test_scores_only_keeps_every_row_in_order(trained, refine, new_rows, tmp_path):
    odgcn.train(trained.detections, gt=trained.truth, scores_only=True).refiner.save(tmp_path / "m.odgcn")
    random.Random(0).shuffle(new_rows)
    out = refine(new_rows, model=tmp_path / "m.odgcn")
    assert [row | {"score": 0} for row in out] == [row | {"score": 0} for row in new_rows] and out != new_rows


def test_stages_can_be_left_out(trained):
    training = odgcn.train(trained.detections, gt=trained.truth, without=["odgcn", "relabel", "boxes", "nms"])
    assert training.refiner.stages == ("rescore",)


def test_a_few_videos_give_no_verdict_however_many_frames_they_have(trained):
    summary = odgcn.train(
        trained.detections, gt=trained.truth, groups=r"(\d)\.jpg", without=["odgcn"]
    ).summary
    assert (summary.images, summary.groups, summary.verdict) == (300, 10, "too_few_images")


@pytest.mark.parametrize("images", [3, 4, 12])
def test_a_handful_of_images_gives_no_verdict(tmp_path, images):
    truth, detections = write_simulated(tmp_path, "few", images, seed=0)
    assert odgcn.train(detections, gt=truth).summary.verdict in ("unchanged", "too_few_images")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--groups", "("], "not a regular expression"),
        (["--groups", "video"], "matches no image"),
        (["--groups", "jpg"], "at least 3 unrelated"),
        (["--without", "boxs"], "--without takes"),
        (["--nms-iou", "nan"], "from 0 to 1"),
        (["--floor", "0.1"], "not a detector"),
        (["--pixels"], "images"),
    ],
)
def test_bad_options_are_refused(cli, trained, tmp_path, flags, message):
    outcome = cli("train", trained.detections, "--gt", trained.truth, "-o", tmp_path / "m.odgcn", *flags)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "m.odgcn").exists()


def test_lvis_teaches_nothing_from_classes_that_nobody_checked(trained):
    truth, detections = aligned(trained)
    nothing = np.empty(0, int)
    lvis = replace(truth, federated=Federated(nothing, nothing, ("f",) * 12))
    unchecked = ~np.isin(truth.key(detections.image, detections.label), truth.key(truth.image, truth.label))

    def usual_score(labels):
        context = Context(Priors.fit(labels, np.eye(12)))
        return (
            Rescore.fit(TrainSet(labels, detections, context))
            .apply(detections, context)
            .score[unchecked]
            .mean()
        )

    assert usual_score(lvis) > 1.5 * usual_score(truth)  # COCO's rules call those rows false
    assert len(CrossValidator(lvis, detections, Pipeline().steps()).run(1).chain.stages) == 3
