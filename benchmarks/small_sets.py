"""Whether the verdict from a small training set holds: on all the other images, and under other seeds.

python -m benchmarks.small_sets [draws] [seeds] [field] [--draws 3]
"""

import logging
import random
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import odgcn_cli as odgcn
from benchmarks.data import FIELD_FILES, arguments, files_of, header, image_ids, line, only, read, write

NAMES = ("yolo11n", "retinanet-r50", "ssd-mobilenet-v1", "frcnn-inception-v2", "yolov3", "mobilenet-yolo")
SIZES = (100, 300, 1000)
SEEDED = ("ppe", "blood", "bccd", "yolo11n")
SEEDED_IMAGES = 400  # of yolo11n

cached_read = cache(read)
logging.getLogger("odgcn_cli").setLevel(logging.ERROR)


def draw(data: Path, name: str, size: int, seed: int) -> tuple[odgcn.Summary, float]:
    """What `train` prints for some images, and the gain in points that its model brings to all the others."""
    rows, truth = map(cached_read, files_of(data, name))
    seen = set(random.Random(f"{name} {size} {seed}").sample(image_ids(truth), size))
    parts = (*only(rows, truth, seen), *only(rows, truth, set(image_ids(truth)) - seen))
    with TemporaryDirectory() as scratch:
        detections, labels, new, new_labels = (
            write(Path(scratch, f"{n}.json"), x) for n, x in enumerate(parts)
        )
        training, out = odgcn.train(detections, gt=labels), Path(scratch, "out.json")
        training.refiner.refine_file(new, out)
        before, after = (odgcn.evaluate(path, gt=new_labels).before.AP for path in (new, out))
    return training.summary, 100 * (after - before)


def draws(data: Path, pool: ProcessPoolExecutor, count: int) -> None:
    header("Detections", *(f"{size:,} images: mean (worst)" for size in SIZES))
    results = []
    for name in NAMES:
        cases = list(product(SIZES, range(count)))
        results += list(pool.map(partial(draw, data, name), *zip(*cases, strict=True)))
        gains = np.array([gain for _, gain in results[-len(cases) :]]).reshape(len(SIZES), count)
        line(name, *(f"{each.mean():+.2f} ({each.min():+.2f})" for each in gains))
    held = sum(100 * summary.gain.low <= gain <= 100 * summary.gain.high for summary, gain in results)
    better = [gain for summary, gain in results if summary.verdict == "gain"]
    print(f"\nThe printed interval holds the gain on the other images in {held} of {len(results)} draws.")
    print(f'"Better" is printed {len(better)} times, {sum(gain < 0 for gain in better)} of them for a loss.')


def seeds(data: Path) -> None:
    header("Detections", *(f"Seed {seed}" for seed in range(4)), "Range")
    for name in SEEDED:
        with TemporaryDirectory() as scratch:
            detections, labels = files_of(data, name)
            if name == "yolo11n":
                truth = read(labels)
                parts = only(read(detections), truth, image_ids(truth)[:SEEDED_IMAGES])
                detections, labels = (write(Path(scratch, f"{n}.json"), x) for n, x in enumerate(parts))
            gains = [100 * odgcn.train(detections, gt=labels, seed=seed).summary.gain.AP for seed in range(4)]
        line(name, *gains, f"{np.ptp(gains):.2f}")


def field(data: Path) -> None:
    """`train`'s own held-out figures on other people's projects."""
    header("Detections", "Images (groups)", "AP", "Gain (95% interval)", "Verdict")
    for name in FIELD_FILES:
        detections, labels = files_of(data, name)
        summary = odgcn.train(detections, gt=labels).summary
        gain = "{:+.2f} ({:+.2f} to {:+.2f})".format(
            *(100 * getattr(summary.gain, key) for key in ("AP", "low", "high"))
        )
        line(
            name,
            f"{summary.images:,} ({summary.groups:,})",
            f"{100 * summary.before.AP:.2f}",
            gain,
            summary.verdict,
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["draws", "seeds", "field"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    if "draws" in options.parts:
        with ProcessPoolExecutor(options.jobs) as pool:
            draws(options.data, pool, options.draws)
    if "seeds" in options.parts:
        seeds(options.data)
    if "field" in options.parts:
        field(options.data)


if __name__ == "__main__":
    main()
