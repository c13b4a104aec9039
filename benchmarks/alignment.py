"""What share of `odgcn eval` goes on working out how to read a file.

python -m benchmarks.alignment
"""

import gzip
import json
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.data import arguments, files_of, read
from benchmarks.processes import odgcn

RUNS = 3


def seconds_to_align(detections: Path, gt: Path) -> float:
    from odgcn_cli.alignment.aligned import align
    from odgcn_cli.formats.detections.reader import read_detections
    from odgcn_cli.formats.ground_truth.reader import read_ground_truth

    file, truth = read_detections(detections), read_ground_truth(gt)
    start = time.perf_counter()
    align(file, truth)
    return time.perf_counter() - start


def alter(detections: Path, output: Path) -> Path:
    """The same rows with corner boxes, class ids one too low, and file names for image ids."""
    rows = read(detections)
    for row in rows:
        x, y, w, h = row["bbox"]
        row["bbox"] = [x, y, round(x + w, 2), round(y + h, 2)]
        row["category_id"] -= 1
        row["image_id"] = f"{row['image_id']:012d}.jpg"
    output.write_bytes(gzip.compress(json.dumps(rows).encode(), 1))
    return output


def main() -> None:
    clean, gt = files_of(arguments(__doc__).parse_args().data, "yolo11n")
    print("| yolo11n, 251,000 rows | `odgcn eval` | alignment | share |\n|---|---|---|---|")
    # A new process for each run, so that alignment pays for its first use as it does in the command.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        files = {
            "clean": clean,
            "corners, shifted classes, file names": alter(clean, Path(scratch, "a.json.gz")),
        }
        for name, file in files.items():
            whole = statistics.median(odgcn("eval", file, "--gt", gt).seconds for _ in range(RUNS))
            part = statistics.median(pool.submit(seconds_to_align, file, gt).result() for _ in range(RUNS))
            print(f"| {name} | {whole:.2f} s | {part:.3f} s | {part / whole:.1%} |")


if __name__ == "__main__":
    main()
