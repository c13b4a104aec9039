import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import odgcn_cli
from odgcn_cli.commands.presenting import present
from odgcn_cli.evaluation.summary import StageShare, summarize
from odgcn_cli.report.answer import answer
from odgcn_cli.report.usage import Usage
from odgcn_cli.simulated import write_simulated
from tests.evaluation.cases import simulate

USAGE = Usage(Path("my model.odgcn"), ("new.json",), seconds=0.00123)
TRUTH, RESCORED = simulate(100)


@pytest.mark.parametrize(
    ("after", "share", "headline", "has_command"),
    [
        (RESCORED(1), 0.1, "Deploy the refiner", True),
        (RESCORED(1), None, "Do not deploy", False),  # measured, but not in the saved model
        (RESCORED(0.5), None, "Do not deploy", False),
        (RESCORED(0), -0.1, "Do not deploy", False),
        (RESCORED(0.5, 1), 0.001, "No clear reason to deploy", True),
    ],
)
@pytest.mark.parametrize("threshold", [None, 0.5])
def test_the_answer_for_a_model(after, share, headline, has_command, threshold):
    summary = summarize(TRUTH, RESCORED(0.5), after, threshold=threshold)
    given = answer(replace(summary, stages=(StageShare("rescore", share),)), usage=USAGE)
    assert (given.action.headline, bool(given.lines)) == (headline, has_command)
    assert any("1.2 ms a frame" in reason.detail for reason in given.reasons) == has_command
    assert any(reason.tone == "good" for reason in given.reasons) == (headline == "Deploy the refiner")


def test_scores_that_rank_nothing_get_no_verdict_at_a_threshold():
    flat = replace(RESCORED(1), score=np.ones(800))
    for after in (None, RESCORED(1)):
        given = answer(summarize(TRUTH, flat, after, threshold=0.5), usage=after and USAGE)
        assert given.action.headline == "Export the detector's real scores first"
        assert not any("at threshold" in reason.headline for reason in given.reasons)


@pytest.mark.parametrize("power", [0.1, 0.3, 2, 4])
def test_another_scale_is_never_better_at_a_threshold_that_loses(capsys, tmp_path, power):
    after = replace(RESCORED(1), score=RESCORED(1).score ** power)
    summary = summarize(TRUTH, RESCORED(0.5), after, threshold=0.5)
    old, new = summary.deployment.before, summary.deployment.same_threshold
    assert summary.verdict == "gain" and (new.recall < old.recall or new.precision < old.precision)
    present(summary, html=tmp_path / "out.html")
    for view in (capsys.readouterr().out, (tmp_path / "out.html").read_text("utf-8")):
        assert "Better" not in view and "equal precision" not in view


def test_files_of_one_name_are_told_apart(cli, files, tmp_path):
    paths = [tmp_path / run / "predictions.json" for run in ("old", "new")]
    for path, source in zip(paths, ("before.json", "after.json"), strict=True):
        path.parent.mkdir()
        shutil.copy(files / source, path)
    out = cli("eval", *paths, "--gt", files / "gt.json").out
    assert out.splitlines()[1] == "Switch to new/predictions.json."
    assert "Before: old/predictions.json. After: new/predictions.json." in out


def test_one_file_gets_its_best_threshold_and_no_word_of_stages(capsys, tmp_path):
    rows = replace(RESCORED(1), score=np.repeat([0.867, 0.8], 400))
    present(summarize(TRUTH, rows, threshold=0.5), html=tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text("utf-8")
    assert capsys.readouterr().out.startswith("Use threshold 0.86.")
    assert "0.86 (best F1)" in page and "0.5 (yours)" in page and "Calibration error" in page
    assert not re.search("stage|refine", page.split("<footer")[0], re.I)
    assert answer(summarize(TRUTH, rows, threshold=0.82)).action.headline == "Keep threshold 0.82"


def test_live_detectors_and_images_change_the_lines():
    live = replace(USAGE, files=("a.pt", "b.pt"), live=True, needs_images=True)
    (_, command), (_, python) = live.lines()
    assert command == "odgcn detect IMAGES --model 'my model.odgcn' -o refined.json"
    assert python.endswith("refiner(frame1, frame2, image=image)") and "its 2 sources" in live.cost()
    assert replace(live, live=False).lines()[0][1].endswith("--images IMAGES")


def test_the_lines_that_train_prints_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, detections = write_simulated(Path(), "train", 100, seed=0)
    out = cli("train", detections, "--gt", truth, "-o", "my model.odgcn").out
    assert float(re.search(r"took ([\d.]+) ms a frame", out)[1]) > 0
    command, *python = re.findall(r"^  ((?:odgcn|refine[rd] =) .*)", out, re.M)
    assert cli(*shlex.split(command)[1:]).status == 0 and Path(shlex.split(command)[-1]).exists()
    names = {"odgcn_cli": odgcn_cli, "frame": odgcn_cli.Frame([[10, 10, 60, 80]], [0.9], [1])}
    exec("\n".join(python), names)
    assert len(names["refined"].scores) >= 1
