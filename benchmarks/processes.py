"""Running whole processes, and what they cost."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.data import Rows, Truth, read, write

# What a user would run to score a file without odgcn. Its time on yolo11n is the unit P.
PYCOCOTOOLS = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

truth = COCO(sys.argv[2])
truth.dataset.setdefault("info", {})
evaluation = COCOeval(truth, truth.loadRes(sys.argv[1]), "bbox")
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
"""

# A child's peak memory starts at its parent's, so this small process stands between.
STOPWATCH = """
import resource, subprocess, sys, time

start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000])
sys.exit(status)
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak


def python(*arguments: object) -> Cost:
    command = [sys.executable, "-c", STOPWATCH, sys.executable, *map(str, arguments)]
    environment = os.environ | {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*json.loads(done.stdout))


def odgcn(*arguments: object) -> Cost:
    return python("-m", "odgcn_cli", *arguments)


def refined(training: tuple[Rows, Truth], rows: Rows, *flags: object) -> Rows:
    """`rows` after `odgcn train` with these flags, and `odgcn refine`."""
    with TemporaryDirectory() as scratch:
        seen, truth, new, model, out = (Path(scratch, f"{n}.json") for n in range(5))
        odgcn("train", write(seen, training[0]), "--gt", write(truth, training[1]), "-o", model, *flags)
        odgcn("refine", write(new, rows), "--model", model, "-o", out)
        return read(out)
