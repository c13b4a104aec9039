"""The program as a whole: the demo, what it imports, and its examples."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from odgcn_cli.simulated import write_simulated

EXAMPLES = Path(__file__).parents[2] / "examples"


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "odgcn_cli", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_light_commands_import_nothing_heavy(tmp_path):
    truth, detections = write_simulated(tmp_path, "few", 20, seed=0)
    helping, scoring = imported("--help"), imported("eval", detections, detections, "--gt", truth)
    assert "typer" in helping and not {"torch", "numpy"} & helping
    assert "numpy" in scoring and not {"torch", "lightgbm"} & scoring


def test_the_demo_calls_its_data_simulated(cli, tmp_path):
    outcome = cli("demo", "-o", tmp_path)
    assert (
        outcome.status == 0
        and outcome.out.count("Simulated data") == 3
        and "Weighted Boxes Fusion" in outcome.out
    )
    assert "Simulated data" in (tmp_path / "simulated-report.html").read_text(encoding="utf-8")
    assert all("simulated" in path.name for path in tmp_path.iterdir())
    model, detections = tmp_path / "simulated.odgcn", tmp_path / "simulated-new-detections.json"
    assert not {"torch", "lightgbm"} & imported(
        "refine", detections, "--model", model, "-o", tmp_path / "out.json"
    )


@pytest.mark.parametrize(
    ("name", "said"), [("train_and_evaluate", "(gain)"), ("frame_from_arrays", "row 1: cup")]
)
def test_examples(capsys, name, said):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert said in capsys.readouterr().out


def test_a_forked_child_can_evaluate_and_kernels_need_no_cache(tmp_path):
    """As under `docker --user`: numba is left no folder to write to."""
    script = f"""
import os, pathlib
from numba.core import caching
caching.CacheImpl._locator_classes = []
import odgcn_cli as odgcn
from odgcn_cli.simulated import write_simulated
truth, rows = write_simulated(pathlib.Path({str(tmp_path)!r}), "a", 20, 0)
first = odgcn.evaluate(rows, rows, gt=truth).before
if not (child := os.fork()):
    os._exit(odgcn.evaluate(rows, rows, gt=truth).before != first)
raise SystemExit(os.waitpid(child, 0)[1] != 0)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=200).returncode == 0


def test_a_missing_openmp_is_one_line(cli, tmp_path, monkeypatch):
    from odgcn_cli.simulated import write_simulated

    def find_spec(name, *_):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    truth, rows = write_simulated(tmp_path, "a", 20, 0)
    outcome = cli("train", rows, "--gt", truth, "-o", tmp_path / "m.odgcn")
    assert outcome.status == 2 and "Install OpenMP" in outcome.err
