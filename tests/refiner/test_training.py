"""What `odgcn train` promises about its figures."""

import gzip
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from odgcn_cli.refiner.crossval import cross_validate
from odgcn_cli.refiner.folds import assign_folds, group_images
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import odgcn_cli as odgcn
from odgcn_cli.formats import align, read_detections, read_ground_truth
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.priors import Priors
from odgcn_cli.refiner.rescore import Rescore
from odgcn_cli.refiner.stage import Context, Lesson, Options
from odgcn_cli.simulated import simulate, write_simulated
from odgcn_cli.structures import Federated, Images


def saved(path, content):
    path.write_text(json.dumps(content))
    return path


def pycocotools_ap(truth, rows):
    labelled = COCO()
    labelled.dataset = {"info": {}} | truth
    labelled.createIndex()
    evaluation = COCOeval(labelled, labelled.loadRes(rows), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return precision[precision >= 0].mean()


def aligned(trained):
    both = align(read_detections(trained.detections), read_ground_truth(trained.truth))
    return both.truth, ranked(both.detections)


def test_the_gain_on_a_real_detector_is_what_pycocotools_finds(data, cli, refine, tmp_path):
    truth, found = data / "coco/val2017.json.gz", data / "coco/detections/ssd-mobilenet-v1.json.gz"
    outcome = cli("train", found, "--gt", truth, "-o", tmp_path / "m.odgcn", "--json", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert outcome.status == 0 and report["verdict"] == "gain"
    assert report["before"]["AP"] == pytest.approx(0.2317, abs=5e-5)
    assert report["gain"]["AP"] >= 0.008
    truth, found = (json.loads(gzip.decompress(path.read_bytes())) for path in (truth, found))
    after = pycocotools_ap(truth, refine(found, model=tmp_path / "m.odgcn"))
    assert after == pytest.approx(report["after"]["AP"], abs=1e-4)


def test_the_stages_shares_add_up(trained):
    shares = {stage.name: stage.gain for stage in trained.summary.stages}
    assert list(shares) == ["odgcn", "boxes", "rescore", "relabel", "nms"]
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


def test_a_folds_result_does_not_depend_on_its_own_labels(trained):
    truth, found = aligned(trained)
    fold = assign_folds(truth.images.groups, found, seed=0)
    wrong = (fold[truth.image] == 0) & (truth.image % 3 == 0)
    spoiled = replace(truth, label=(truth.label + wrong) % 12)
    first, second = (cross_validate(each, found, Options()).held_out for each in (truth, spoiled))
    for k, same in ((0, True), (1, False)):
        a, b = (out[fold[out.image] == k] for out in (first, second))
        assert (np.array_equal(a.score, b.score) and np.array_equal(a.xywh, b.xywh)) == same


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


def test_related_images_share_a_fold(trained):
    truth, found = aligned(trained)
    names = tuple(f"clip{i // 10}_frame{i}.jpg" for i in range(300))
    groups = group_images(replace(truth.images, file_names=names), found, "^(.*)_frame")
    fold = assign_folds(groups, found, seed=0).reshape(30, 10)
    assert (fold == fold[:, :1]).all() and np.bincount(fold[:, 0]).tolist() == [10, 10, 10]


def test_a_few_videos_give_no_verdict_however_many_frames_they_have(trained):
    summary = odgcn.train(
        trained.detections, gt=trained.truth, groups=r"(\d)\.jpg", without=["odgcn"]
    ).summary
    assert (summary.images, summary.groups, summary.verdict) == (300, 10, "too_few_images")


def test_copies_of_an_image_are_grouped_unasked(trained):
    _, found = aligned(trained)
    found = found[found.image < 4]
    twin = replace(found[found.image == 3], image=np.full(np.sum(found.image == 3), 4))
    names = ("a_jpg.rf.1f.jpg", "a_jpg.rf.2e.jpg", "b_jpg.rf.3d.jpg", "c.jpg", "d.jpg")
    images = Images(tuple(range(5)), names, np.ones((5, 2)))
    assert group_images(images, found.join([found, twin]), None).tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize("images", [3, 4, 12])
def test_a_handful_of_images_gives_no_verdict(tmp_path, images):
    truth, found = write_simulated(tmp_path, "few", images, seed=0)
    assert odgcn.train(found, gt=truth).summary.verdict in ("unchanged", "too_few_images")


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
    truth, found = aligned(trained)
    nothing = np.empty(0, int)
    lvis = replace(truth, federated=Federated(nothing, nothing, ("f",) * 12))
    unchecked = ~np.isin(truth.key(found.image, found.label), truth.key(truth.image, truth.label))

    def usual_score(labels):
        context = Context(Priors.fit(labels, np.eye(12)))
        return (
            Rescore.fit(Lesson(labels, found, context, Options()))
            .apply(found, context)
            .score[unchecked]
            .mean()
        )

    assert usual_score(lvis) > 1.5 * usual_score(truth)  # COCO's rules call those rows false
    assert len(cross_validate(lvis, found, Options(without=("odgcn",))).chain.stages) > 0
