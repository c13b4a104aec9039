import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.models import picture

SIZES = [(96, 64), (64, 96), (96, 64), (80, 80), (96, 62), (96, 64)]


@pytest.fixture
def pictures(tmp_path):
    """A folder of six small images of four sizes, 1.png to 6.png."""
    folder = tmp_path / "images"
    folder.mkdir()
    for number, size in enumerate(SIZES, 1):
        picture(number, size).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def detect(cli, tmp_path):
    """Run `odgcn detect`, which must succeed. Gives the rows, and leaves what it said in `detect.err`."""

    def run(*arguments):
        outcome = cli("detect", *arguments, "-o", tmp_path / "out.json")
        assert (outcome.status, outcome.out) == (0, ""), outcome.err
        run.err = outcome.err
        return json.loads((tmp_path / "out.json").read_text())

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Run `odgcn detect`, which must refuse and write nothing. Gives the error."""

    def run(*arguments):
        outcome = cli("detect", *arguments, "-o", tmp_path / "refused.json")
        assert outcome.status == 2 and not (tmp_path / "refused.json").exists()
        return outcome.err.splitlines()[-1]

    return run


@pytest.fixture(scope="session")
def torchrun():
    """Run a job, which must succeed, in two CPU processes on the loopback interface."""

    def run(*job):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        outcome = subprocess.run(
            [sys.executable, *launcher, f"--master-port={port}", *job, "--device=cpu"],
            env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert outcome.returncode == 0, outcome.stderr
        return outcome

    return run


@pytest.fixture(scope="session")
def assert_rows():
    """Check one image's rows against tensors of corners, scores, labels and (N, C) scores by label."""

    def check(rows, xyxy, score, label, class_scores=None):
        assert len(rows) == len(score) > 0
        order = np.lexsort((label.numpy(), -score.numpy()))
        rows = sorted(rows, key=lambda row: (-row["score"], row["category_id"]))
        assert [row["category_id"] for row in rows] == label[order].tolist()
        np.testing.assert_allclose([row["score"] for row in rows], score[order], rtol=2e-3)
        corners = [[x, y, x + w, y + h] for x, y, w, h in (row["bbox"] for row in rows)]
        np.testing.assert_allclose(corners, xyxy[order], atol=0.05)
        for row, vector in zip(rows, [] if class_scores is None else class_scores[order], strict=False):
            top = sorted(enumerate(vector.tolist()), key=lambda pair: -pair[1])[:5]
            expected = {str(place): value for place, value in top if value >= 0.001}
            assert row["class_scores"] == pytest.approx(expected, rel=2e-3)

    return check
