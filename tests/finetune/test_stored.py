"""A checkpoint that a release wrote must open, and detect as it did, in every later one.

stored/ keeps each one's metadata, the names and shapes of its tensors, and its output. The weights would
take megabytes, so they come from a seed. Never write a file there again: add one for a new version.
"""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from odgcn_cli.detectors.adapters.finetuned import FILE_NAME, load_finetuned


def detect(stored, folder):
    random, tensors = np.random.RandomState(0), {}  # unlike default_rng, its stream never changes
    for name, shape in stored["shapes"].items():
        values = np.array(random.uniform(-1, 1, shape) * (3 / np.prod(shape[1:])) ** 0.5, np.float32)
        if len(shape) == 1:
            values = 0.1 * values + name.endswith(("running_var", "weight"))
        tensors[name] = values
    save_file(tensors, folder / FILE_NAME, stored["metadata"])
    model, classes = load_finetuned(folder)
    with torch.no_grad():
        (output,) = model([torch.from_numpy(random.rand(3, 64, 96)).float()])
    return list(classes.names), torch.column_stack([output[key] for key in ("boxes", "labels", "scores")])[:5]


def test_a_version_1_checkpoint_detects_as_it_did(tmp_path):
    stored = json.loads((Path(__file__).parent / "stored/v1.json").read_text())
    names, detections = detect(stored, tmp_path)
    assert names == ["apple", "banana", "broccoli"]
    np.testing.assert_allclose(detections, stored["detections"], rtol=1e-3, atol=1e-3)
