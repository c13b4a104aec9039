"""The docs' `sh` and `python` blocks run, and their links lead somewhere."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import odgcn_cli as odgcn
from odgcn_cli.refiner.pixels import backbone, encoders
from odgcn_cli.simulated import HEIGHT, NAMES, WIDTH, write_simulated
from tests.models import paint, tiny_backbone

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny):
    """The files that the docs speak of, all simulated."""
    folder = tmp_path_factory.mktemp("docs")
    truth, detections = write_simulated(folder, "train", 40, seed=0)
    truth, detections = truth.rename(folder / "instances.json"), detections.rename(folder / "detections.json")
    shutil.copy(detections, folder / "new.json")
    write_simulated(folder, "train", 40, seed=0, second=True)[1].rename(folder / "second.json")
    shutil.copy(tiny, folder / "best.pt")
    paint(truth, folder / "images")
    (folder / "labels").mkdir()
    for box in json.loads(truth.read_text())["annotations"]:
        x, y, w, h = (value / side for value, side in zip(box["bbox"], (WIDTH, HEIGHT) * 2, strict=True))
        with (folder / f"labels/{box['image_id']:06}.txt").open("a") as file:
            print(box["category_id"] - 1, x + w / 2, y + h / 2, w, h, file=file)
    (folder / "data.yaml").write_text(yaml.safe_dump({"val": "images", "names": list(NAMES)}))
    odgcn.train(detections, gt=truth).refiner.refine_file(detections, folder / "refined.json")
    tiny_backbone(folder / "backbone", seed=0)
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_blocks_run(page, files, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setattr(backbone, "load_encoder", lambda _: encoders.load_encoder("backbone"))
    variables = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "odgcn":
                outcome = cli(*arguments)
                assert outcome.status == 0, f"{line}\n{outcome.err}"
            else:
                subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
