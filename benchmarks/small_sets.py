"""What a refiner does to all the other images when it is trained on only a few.

python -m benchmarks.small_sets [--draws 3]
"""

import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.data import arguments, average_precision, files_of, header, image_ids, line, only, read
from benchmarks.processes import refined

NAMES = ("ssd-mobilenet-v1", "retinanet-r50", "yolov3")
SIZES = (60, 300)


def gain(data: Path, name: str, size: int, seed: int) -> float:
    rows, truth = map(read, files_of(data, name))
    seen = random.Random(seed).sample(image_ids(truth), size)
    other_rows, other_truth = only(rows, truth, set(image_ids(truth)) - set(seen))
    after = refined(only(rows, truth, seen), other_rows)
    if after == other_rows:
        return 0.0
    return average_precision(other_truth, after) - average_precision(other_truth, other_rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    header("Detections", *(f"{size} images" for size in SIZES))
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in NAMES:
            gains = [pool.map(partial(gain, options.data, name, n), range(options.draws)) for n in SIZES]
            line(name, *(", ".join(f"{value:+.2f}" for value in each) for each in gains))


if __name__ == "__main__":
    main()
