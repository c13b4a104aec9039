import csv
import json
import shutil
import subprocess
import sys

import pytest

from tests.evaluation.cases import TWELVE


def test_a_pair(compare, tmp_path):
    outcome = compare("--json", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    assert outcome.status == 0 and outcome.err == ""
    assert list(written["before"]) == list(written["after"]) == TWELVE
    assert 0 < written["gain"]["low"] < written["gain"]["AP"] < written["gain"]["high"]
    assert f"Better: {100 * written['gain']['AP']:+.2f} AP" in outcome.out
    assert "Rows: 320 before, 320 after." in outcome.out


def test_one_file_without_large_objects(cli, tmp_path):
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 30, 40]}
    truth = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [box | {"id": 1}],
    }
    (tmp_path / "gt.json").write_text(json.dumps(truth))
    for rows, ap in (([box | {"score": 0.9}], 1), ([], 0)):
        (tmp_path / "found.json").write_text(json.dumps(rows))
        outputs = ("--json", tmp_path / "out.json", "--html", tmp_path / "out.html", "--threshold", 0.5)
        outcome = cli("eval", tmp_path / "found.json", "--gt", tmp_path / "gt.json", *outputs)
        written = json.loads((tmp_path / "out.json").read_text())
        assert written["before"]["AP"] == pytest.approx(ap) and written["before"]["APl"] is None
        assert "after" not in written and "gain" not in written
        assert ["APl", "n/a"] in [line.split() for line in outcome.out.splitlines()]


def test_min_gain_is_in_points_and_sets_the_status(compare, tmp_path):
    failed = compare("--min-gain", 90, "--json", tmp_path / "out.json")
    assert failed.status == 1 and "below --min-gain 90" in failed.err
    points = 100 * json.loads((tmp_path / "out.json").read_text())["gain"]["AP"]
    assert [compare("--min-gain", points + step).status for step in (-0.01, 0, 0.01)] == [0, 0, 1]


def test_a_loss_is_a_success_unless_a_gain_is_required(cli, files):
    swapped = ("eval", files / "after.json", files / "before.json", "--gt", files / "gt.json")
    outcome = cli(*swapped)
    assert outcome.status == 0 and "Worse: -" in outcome.out
    assert cli(*swapped, "--min-gain", 0).status == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--threshold", "25"], "from 0 to 1"),
        (["--threshold", "nan"], "from 0 to 1"),
        (["--max-dets", "0"], "--max-dets"),
        (["--min-gain", "1"], "two files"),
        (["--images", "."], "--html"),
        (["--images", "absent", "--html", "out.html"], "not a folder"),
        (["absent.json"], "absent.json"),
        (["before.json", "--min-gain", "nan"], "AP points"),
        (["--csv", "gt.json"], "also an input"),
    ],
)
def test_mistakes_leave_outputs_alone(cli, files, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("gt.json", "before.json"):
        shutil.copy(files / name, name)
    (tmp_path / "out.json").write_text("old")
    outcome = cli("eval", "before.json", *options, "--gt", "gt.json", "--json", "out.json")
    assert outcome.status == 2 and cause in outcome.err and outcome.out == ""
    assert (tmp_path / "out.json").read_text() == "old"


def test_the_csv_holds_the_json_figures_and_no_formula(compare, tmp_path):
    compare("--json", tmp_path / "out.json", "--csv", tmp_path / "out.csv")
    classes = json.loads((tmp_path / "out.json").read_text("utf-8"))["classes"]
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["AP_gain"]) for row in rows] == [entry["gain"] for entry in classes]
    assert [row["class"] for row in rows] == [entry["name"].replace("=1+1", "'=1+1") for entry in classes]


def test_names_stay_text_in_the_terminal(compare):
    out = compare().out
    assert "[bold]猫[/red] & co" in out and r"\x1b[2Jdog" in out and "\x1b" not in out


def test_eval_loads_nothing_that_it_does_not_need(files):
    script = (
        "import sys\nfrom odgcn_cli.commands.app import main\n"
        "try: main()\nfinally: print({'torch', 'lightgbm', 'PIL', 'jinja2'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, "eval", "before.json", "after.json", "--gt", "gt.json"]
    out = subprocess.run(command, cwd=files, capture_output=True, text=True, check=True).stdout
    assert "Better" in out and out.endswith("set()\n")
