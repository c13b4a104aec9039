import subprocess
import sys
from importlib.util import find_spec

import pytest

LOADS_TRITON = """
from odgcn_cli.commands.collector import no_cycle_collection

with no_cycle_collection():
    import triton
"""


@pytest.mark.skipif(not find_spec("triton"), reason="This build of torch has no Triton.")
def test_a_command_that_loads_triton_exits_quietly():
    done = subprocess.run([sys.executable, "-c", LOADS_TRITON], capture_output=True, text=True, check=True)
    assert done.stderr == ""
