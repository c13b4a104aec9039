"""Train, refine and evaluate on simulated data, with nothing but a plain install. `make floors` runs it."""

import json
import os
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from odgcn_cli import load
from odgcn_cli.commands.app import main
from odgcn_cli.simulated import write_simulated

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.models import paint, save_timm


def odgcn(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        if stop.code:
            raise


with TemporaryDirectory() as scratch:
    folder = Path(scratch)
    os.environ["ODGCN_CACHE"] = str(folder / "cache")
    truth, detections = write_simulated(folder, "train", 150, seed=0)
    new_truth, new = write_simulated(folder, "new", 60, seed=1, first_id=201)
    images, backbone, model, refined, report = (
        folder / name for name in ("images", "backbone", "m.odgcn", "refined.json", "report.json")
    )
    paint(truth, images)
    paint(new_truth, images)
    save_timm(backbone, "vit_small_patch14_dinov2", embed_dim=16, depth=1, num_heads=1, patch_size=8)

    for command in ([], ["train"], ["detect"], ["graph", "build"], ["hkrm", "train"]):
        with redirect_stdout(StringIO()):
            odgcn(*command, "--help")
    pixels = ["--images", images, "--backbone", backbone, "--backbone-size", 224]
    odgcn("train", detections, "--gt", truth, *pixels, "-o", model, "--html", folder / "report.html")
    assert "hkrm" in load(model).stages
    odgcn("refine", new, "--model", model, "--images", images, "-o", refined)
    odgcn("eval", new, refined, "--gt", new_truth, "--json", report)
    assert json.loads(report.read_text())["gain"]["AP"] > 0
