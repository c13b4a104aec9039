import json
import logging

import numpy as np
import pytest

from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.alignment.stated import Stated
from tests.formats.samples import load, part, save
from tests.formats.scenes import scenes


@pytest.fixture(scope="session")
def coco(data):
    """val2017 and ssd-mobilenet-v1's rows."""
    return load(data / "coco/val2017.json.gz"), load(data / "coco/detections/ssd-mobilenet-v1.json.gz")


@pytest.fixture(scope="session")
def coco600(coco):
    return part(*coco, 600)


@pytest.fixture
def notes(caplog, monkeypatch):
    """What the library logs, even after the command line has given the logger its own handler."""
    log = logging.getLogger("odgcn_cli")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, "odgcn_cli")
    return caplog


@pytest.fixture
def evaluate(cli, tmp_path):
    """Run `odgcn eval` on contents or paths. The outcome's `figures` is the JSON's "before"."""

    def run(truth, rows, *flags):
        truth, rows = (
            each if hasattr(each, "exists") else save(tmp_path / name, each)
            for each, name in ((truth, "gt.json"), (rows, "dets.json"))
        )
        report = tmp_path / "report.json"
        outcome = cli("eval", rows, "--gt", truth, "--json", report, *flags)
        outcome.figures = json.loads(report.read_text())["before"] if outcome.status == 0 else None
        return outcome

    return run


@pytest.fixture
def refusal(evaluate):
    """The one line with which `odgcn eval` refuses."""

    def run(truth, rows, *flags):
        outcome = evaluate(truth, rows, *flags)
        assert outcome.status == 2, outcome
        assert outcome.err.startswith("error: ") and outcome.err.count("\n") == 1, outcome.err
        return outcome.err

    return run


@pytest.fixture
def reads_as_clean(tmp_path):
    """Assert that a file gives the rows of the simulated scenes, or other `rows`. Returns the alignment."""

    def check(path, truth=None, rows=None, **stated):
        truth, rows = truth or scenes()[0], rows or scenes()[1]
        result = read_aligned(path, save(tmp_path / "gt.json", truth), stated=Stated(**stated))
        got = result.in_pixels(result.detections)
        got = got[np.argsort(got.image, kind="stable")]
        assert [result.truth.images.ids[image] for image in got.image] == [row["image_id"] for row in rows]
        assert got.label.tolist() == [row["category_id"] for row in rows]
        np.testing.assert_allclose(got.xywh, [row["bbox"] for row in rows], atol=1e-6)
        np.testing.assert_allclose(got.score, [row["score"] for row in rows])
        return result

    return check
