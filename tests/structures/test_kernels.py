"""The kernels' cache uses private names of numba's."""

import subprocess
import sys

import odgcn_cli as odgcn
from odgcn_cli.simulated import write_simulated

SCRIPT = """
import sys

import odgcn_cli as odgcn
from odgcn_cli.evaluation.average_precision import _sweep

assert odgcn.evaluate(sys.argv[1], gt=sys.argv[2]).before.AP > 0
print(len(_sweep.stats.cache_hits), "scipy.linalg" in sys.modules)
"""


def test_a_later_process_runs_the_stored_code_without_loading_the_compiler(tmp_path):
    truth, detections = write_simulated(tmp_path, "val", 20, seed=0)
    odgcn.evaluate(detections, gt=truth)
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, detections, truth], text=True)
    assert printed.split() == ["1", "False"], "numba's cache has changed: see structures/kernels.py"
