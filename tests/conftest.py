import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from odgcn_cli.detectors.loading import ENVIRONMENT, cap_hub_timeout

pytest_plugins = ["tests.models", "tests.formats.fixtures", "tests.refiner.fixtures", "tests.report.fixtures"]

os.environ.update(ENVIRONMENT)  # before any test imports these libraries itself
cap_hub_timeout()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ODGCN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    """The folder of real data that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(autouse=True)
def usual_threads():
    """Ultralytics sets torch's threads for the whole process, which changes later tests' rounding."""
    if (torch := sys.modules.get("torch")) and (count := os.environ.get("OMP_NUM_THREADS")):
        torch.set_num_threads(int(count))


@pytest.fixture(scope="session")
def hub_model():
    """Call with a model's name: skips the test unless the hub, or its local cache, has the model."""

    def fetch(name):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(name, "config.json")
        except Exception as error:
            pytest.skip(f"the model hub does not serve {name}: {type(error).__name__}")
        return name

    return fetch


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run `odgcn ARGS` in this process."""
    from odgcn_cli.commands.app import main

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
