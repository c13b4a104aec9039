import json

import pytest
from PIL import Image

from tests.evaluation.cases import as_coco, as_results, simulate

AWKWARD_NAMES = ("<img src=x onerror=alert(1)>", "=1+1", "[bold]猫[/red] & co", "\x1b[2Jdog")


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """gt.json, before.json, a better after.json, and images/."""
    folder = tmp_path_factory.mktemp("eval")
    truth, rescored = simulate(40, AWKWARD_NAMES)
    (folder / "gt.json").write_text(json.dumps(as_coco(truth)))
    (folder / "before.json").write_text(json.dumps(as_results(truth, rescored(0.5))))
    (folder / "after.json").write_text(json.dumps(as_results(truth, rescored(1.1, noise_seed=1))))
    (folder / "images").mkdir()
    for name in truth.images.file_names:
        Image.new("RGB", (400, 400), "grey").save(folder / "images" / name)
    return folder


@pytest.fixture
def compare(cli, files):
    return lambda *more: cli(
        "eval", files / "before.json", files / "after.json", "--gt", files / "gt.json", *more
    )
