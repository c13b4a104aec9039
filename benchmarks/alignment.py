"""What share of `odgcn eval` goes on working out how to read a file.

python -m benchmarks.alignment [DATA]
"""

import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RUNS = 3


def seconds_to_align(detections: Path, gt: Path) -> float:
    from odgcn_cli.formats import align, read_detections, read_ground_truth

    file, truth = read_detections(detections), read_ground_truth(gt)
    start = time.perf_counter()
    align(file, truth)
    return time.perf_counter() - start


def seconds_to_eval(detections: Path, gt: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "odgcn_cli", "eval", str(detections), "--gt", str(gt)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def alter(detections: Path, output: Path) -> Path:
    """The same rows with corner boxes, class ids one too low, and file names for image ids."""
    rows = json.loads(gzip.decompress(detections.read_bytes()))
    for row in rows:
        x, y, w, h = row["bbox"]
        row["bbox"] = [x, y, round(x + w, 2), round(y + h, 2)]
        row["category_id"] -= 1
        row["image_id"] = f"{row['image_id']:012d}.jpg"
    output.write_bytes(gzip.compress(json.dumps(rows).encode(), 1))
    return output


def main() -> None:
    coco = (Path(sys.argv[1]) if sys.argv[1:] else DATA) / "coco"
    clean, gt = coco / "detections/yolo11n.json.gz", coco / "val2017-2899.json.gz"
    print("| yolo11n, 251,000 rows | `odgcn eval` | alignment | share |\n|---|---|---|---|")
    # A new process for each run, so that alignment pays for its first use as it does in the command.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        files = {
            "clean": clean,
            "corners, shifted classes, file names": alter(clean, Path(scratch, "a.json.gz")),
        }
        for name, file in files.items():
            whole = statistics.median(seconds_to_eval(file, gt) for _ in range(RUNS))
            part = statistics.median(pool.submit(seconds_to_align, file, gt).result() for _ in range(RUNS))
            print(f"| {name} | {whole:.2f} s | {part:.3f} s | {part / whole:.1%} |")


if __name__ == "__main__":
    main()
