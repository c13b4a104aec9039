"""The program as a whole: the demo, what it imports, and its examples."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from odgcn_cli.simulated import write_simulated

EXAMPLES = Path(__file__).parents[1] / "examples"


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "odgcn_cli", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_light_commands_import_nothing_heavy(tmp_path):
    truth, found = write_simulated(tmp_path, "few", 20, seed=0)
    helping, scoring = imported("--help"), imported("eval", found, found, "--gt", truth)
    assert "typer" in helping and not {"torch", "numpy"} & helping
    assert "numpy" in scoring and not {"torch", "lightgbm"} & scoring


def test_the_demo_calls_its_data_simulated(cli, tmp_path):
    outcome = cli("demo", "-o", tmp_path)
    assert outcome.status == 0 and outcome.out.count("Simulated data") == 2
    assert "Simulated data" in (tmp_path / "simulated-report.html").read_text(encoding="utf-8")
    assert all("simulated" in path.name for path in tmp_path.iterdir())
    model, found = tmp_path / "simulated.odgcn", tmp_path / "simulated-new-detections.json"
    assert not {"torch", "lightgbm"} & imported(
        "refine", found, "--model", model, "-o", tmp_path / "out.json"
    )


@pytest.mark.parametrize(
    ("name", "said"), [("train_and_evaluate", "(gain)"), ("frame_from_arrays", "row 1: cup")]
)
def test_examples(capsys, name, said):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert said in capsys.readouterr().out
