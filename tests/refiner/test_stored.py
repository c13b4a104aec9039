"""A model that a release wrote must open, and refine as it did, in every later one.

Each file in stored/ was trained on simulated data, with small forests and every kind of stage.
Never write one again: add a new pair for a new version.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import odgcn_cli as odgcn
from odgcn_cli.refiner.model_file import VERSION
from odgcn_cli.refiner.pixels.backbone import Backbone

STORED = Path(__file__).parent / "stored"


def refined(path, frame):
    refiner = odgcn.load(path)
    grid = torch.sin(torch.arange(21 * 28 * 16.0).double() ** 1.3).view(21, 28, 16).half()
    refiner._backbone = backbone = object.__new__(Backbone)
    backbone.device, backbone.grid = torch.device("cpu"), lambda _: grid
    out = refiner(odgcn.Frame(*map(np.array, frame)), image=np.zeros((480, 640, 3), np.uint8))
    return refiner, np.column_stack(out[:3])


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_model_refines_as_it_did(version):
    then = json.loads((STORED / f"v{version}.json").read_text())
    refiner, now = refined(STORED / f"v{version}.odgcn", then["frame"])
    assert list(refiner.stages) == then["stages"] and refiner.threshold(0.5) == pytest.approx(
        then["threshold"]
    )
    assert refiner.stored.backbone.fused_attention == (version == 1)
    np.testing.assert_allclose(now, then["refined"], rtol=2e-3)
