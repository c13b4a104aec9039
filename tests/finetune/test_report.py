"""The before and after: on images that neither side has trained on, against a detector worth beating."""

import json
import shutil

import pytest

from odgcn_cli.detectors.adapters.finetuned import read_finetuned


def test_before_and_after_are_what_detect_and_eval_give(cli, arguments, shapes, trained, tmp_path):
    folder, truth, report = tmp_path / "hkrm", shapes / "val.json", tmp_path / "report.json"
    options = ("--from", trained, "--modules", "spatial", "--steps", 2, "--lr", 0.001, "--val-gt", truth)
    outcome = cli(*arguments(folder, *options, "--json", report, "--html", tmp_path / "report.html"))
    assert "Step 1 of 2: held-out AP" in outcome.err and "training for longer" in outcome.out

    files = [tmp_path / "before.json", tmp_path / "after.json"]
    for detector, file in zip((trained, folder), files, strict=True):
        cli("detect", detector, shapes / "images", "--gt", truth, "-o", file)
    cli("eval", *files, "--gt", truth, "--json", tmp_path / "eval.json")
    ours, theirs = (json.loads(path.read_text()) for path in (report, tmp_path / "eval.json"))
    assert 0 < ours["before"]["AP"] != ours["after"]["AP"]
    assert ours["names"] == {"before": str(trained), "after": str(folder)}
    for side in ("before", "after"):
        assert ours[side] == pytest.approx(theirs[side], abs=1e-6)


def test_untrained_heads_are_no_baseline(cli, arguments, shapes, trained, tmp_path):
    report = tmp_path / "report.json"
    words = arguments(tmp_path, "--modules", "none", "--val-gt", shapes / "val.json", "--json", report)
    assert "none is reported" in cli(*words).out
    assert not json.loads(report.read_text()).get("gain")

    assert "1 of its 1 steps" in cli(*words, "--baseline", trained).err
    assert json.loads(report.read_text())["gain"]["AP"] < 0


def test_held_out_images_are_not_trained_on_under_any_name(cli, arguments, shapes, tmp_path):
    content = json.loads((shapes / "val.json").read_text())
    for image in content["images"]:
        shutil.copy(shapes / "images" / image["file_name"], tmp_path / f"copy-{image['file_name']}")
        image["file_name"] = f"copy-{image['file_name']}"
    (tmp_path / "val.json").write_text(json.dumps(content))
    held_out = ("--val-gt", tmp_path / "val.json", "--val-images", tmp_path)
    outcome = cli(*arguments(tmp_path / "out", "--gt", shapes / "all.json", *held_out, "--modules", "none"))
    assert "2 training images are also in --val-gt" in outcome.err
    assert len(read_finetuned(tmp_path / "out")[0].seen) == 4


def test_images_that_the_start_trained_on_are_not_held_out(cli, arguments, shapes, trained, tmp_path):
    swapped = ("--gt", shapes / "val.json", "--val-gt", shapes / "train.json")
    for role in ("--from", "--baseline"):
        outcome = cli(*arguments(tmp_path, role, trained, *swapped))
        assert outcome.status == 2 and "trained on every held-out image" in outcome.err


def test_a_test_split_is_seeded_and_saved(cli, arguments, shapes, tmp_path):
    options = ("--gt", shapes / "all.json", "--test-images", 2, "--modules", "none")
    splits = []
    for number, seed in enumerate((1, 1, 2)):
        assert (
            "4 images, 3 classes, 2 held out"
            in cli(*arguments(tmp_path / str(number), *options, "--seed", seed)).err
        )
        splits.append(json.loads((tmp_path / str(number) / "held-out.json").read_text()))
    assert splits[0] == splits[1] != splits[2]
    ids = {image["id"] for image in splits[0]["images"]}
    boxes = [
        box for box in json.loads((shapes / "all.json").read_text())["annotations"] if box["image_id"] in ids
    ]
    assert [(b["category_id"], b["bbox"]) for b in splits[0]["annotations"]] == [
        (b["category_id"], b["bbox"]) for b in boxes
    ]
