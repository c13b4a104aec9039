import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import odgcn_cli as odgcn
from odgcn_cli.simulated import write_simulated


@dataclass
class Trained:
    truth: Path
    detections: Path
    new_truth: Path
    new_detections: Path
    model: Path
    summary: odgcn.Summary


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A default model on simulated data. The new images reuse the training images' ids."""
    folder = tmp_path_factory.mktemp("trained")
    truth, detections = write_simulated(folder, "train", 300, seed=0)
    training = odgcn.train(detections, gt=truth)
    training.refiner.save(folder / "m.odgcn")
    new = write_simulated(folder, "new", 150, seed=1)
    return Trained(truth, detections, *new, folder / "m.odgcn", training.summary)


@pytest.fixture
def new_rows(trained):
    return json.loads(trained.new_detections.read_text())


@pytest.fixture
def refine(cli, trained, tmp_path):
    """Run `odgcn refine` on rows. Gives the new rows, and leaves what it said in `refine.err`."""

    def run(rows, *flags, model=trained.model):
        (tmp_path / "in.json").write_text(json.dumps(rows))
        outcome = cli("refine", tmp_path / "in.json", "--model", model, "-o", tmp_path / "out.json", *flags)
        assert (outcome.status, outcome.out) == (0, ""), outcome.err
        run.err = outcome.err
        return json.loads((tmp_path / "out.json").read_text())

    return run
