"""Whole commands beside pycocotools, and how their cost grows.

python -m benchmarks.speed [ratios] [growth] [shapes] [largest]
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.data import Rows, Truth, arguments, files_of, header, image_ids, line, only, read, write
from benchmarks.processes import PYCOCOTOOLS, Cost, odgcn, python

COMMANDS = ("train", "refine", "eval")
GOALS = ("1", "0.0625", "0.0625")
ID_STEP = 1_000_000


def costs(rows: Rows, truth: Truth, scratch: Path, repeats: int = 1) -> list[Cost]:
    """Of `train`, `refine`, and `eval` of the pair. The two quick ones give the median of `repeats`."""
    detections, labels = write(scratch / "detections.json", rows), write(scratch / "truth.json", truth)
    model, out = scratch / "model.odgcn", scratch / "refined.json"
    quick = (("refine", detections, "--model", model, "-o", out), ("eval", detections, out, "--gt", labels))
    training = odgcn("train", detections, "--gt", labels, "-o", model)
    return [training, *(sorted(odgcn(*each) for _ in range(repeats))[repeats // 2] for each in quick)]


def cells(each: list[Cost]) -> list[str]:
    return [f"{cost.seconds:.1f} s, {cost.megabytes:,.0f} MB" for cost in each]


def copies(rows: Rows, times: int) -> Iterator[dict]:
    """Each copy is on images of its own, and is shifted so that it is not taken for the original."""
    for copy in range(times):
        for row in rows:
            x, y, w, h = row["bbox"]
            box = [round(x + 9 * copy, 2), round(y + 9 * copy, 2), w, h]
            yield row | {"image_id": row["image_id"] + ID_STEP * copy, "bbox": box}


def tiled(rows: Rows, truth: Truth, times: int) -> tuple[Rows, Truth]:
    images = [
        {"id": image["id"] + ID_STEP * k, "width": image["width"] + 9 * k, "height": image["height"] + 9 * k}
        for k in range(times)
        for image in truth["images"]
    ]
    boxes = [box | {"id": n} for n, box in enumerate(copies(truth["annotations"], times), 1)]
    return list(copies(rows, times)), truth | {"images": images, "annotations": boxes}


def with_1200_classes(rows: Rows, truth: Truth) -> tuple[Rows, Truth]:
    """Every class is split in fifteen, by image."""

    def split(boxes: Rows) -> Rows:
        return [box | {"category_id": 15 * box["category_id"] + box["image_id"] % 15} for box in boxes]

    classes = [
        {"id": 15 * each["id"] + k, "name": f"{each['name']} {k}"}
        for each in truth["categories"]
        for k in range(15)
    ]
    return split(rows), truth | {"categories": classes, "annotations": split(truth["annotations"])}


def with_a_crowded_image(rows: Rows, truth: Truth) -> tuple[Rows, Truth]:
    first = rows[0]["image_id"]
    others = [row for row in rows if row["image_id"] != first]
    return [row | {"image_id": first} for row in random.Random(0).sample(others, 3000)] + others, truth


def with_4900_classes(rows: Rows, truth: Truth) -> tuple[Rows, Truth]:
    def split(boxes: Rows) -> Rows:
        return [box | {"category_id": 54 * box["category_id"] + box["image_id"] % 54} for box in boxes]

    classes = [{"id": c, "name": f"class {c}"} for c in range(54, 4954)]
    return split(rows), truth | {"categories": classes, "annotations": split(truth["annotations"])}


def dense() -> tuple[Rows, Truth]:
    """Simulated: five images with 5,000 objects each."""
    rng = random.Random(0)
    boxes = [
        {
            "id": n + 1,
            "image_id": n % 5,
            "category_id": 1,
            "bbox": [rng.uniform(0, 4000), rng.uniform(0, 4000), 30, 30],
        }
        for n in range(25_000)
    ]
    rows = [
        box | {"bbox": [v + rng.gauss(0, 2) for v in box["bbox"]], "score": rng.random()} for box in boxes
    ]
    images = [{"id": n, "width": 4040, "height": 4040} for n in range(5)]
    return rows, {"images": images, "categories": [{"id": 1, "name": "cell"}], "annotations": boxes}


def ratios(rows: Rows, truth: Truth, scratch: Path) -> None:
    own = costs(rows, truth, scratch, repeats=5)
    p = python("-c", PYCOCOTOOLS, scratch / "detections.json", scratch / "truth.json")
    header(f"yolo11n, {len(rows):,} rows", "Seconds", "In P", "Goal", "Peak MB")
    for name, cost, goal in zip(("pycocotools", *COMMANDS), (p, *own), ("", *GOALS), strict=True):
        line(name, f"{cost.seconds:.2f}", f"{cost.seconds / p.seconds:.3f}", goal, f"{cost.megabytes:,.0f}")


def growth(rows: Rows, truth: Truth, scratch: Path) -> None:
    small, large = costs(rows, truth, scratch), costs(*tiled(rows, truth, 10), scratch)
    header("Rows", *COMMANDS)
    line(f"{len(rows):,}", *cells(small))
    line(f"{10 * len(rows):,}", *cells(large))
    pairs = zip(small, large, strict=True)
    line("Growth", *(f"{b.seconds / a.seconds:.1f}, {b.megabytes / a.megabytes:.1f}" for a, b in pairs))


def shapes(rows: Rows, truth: Truth, scratch: Path) -> None:
    few, some = (only(rows, truth, image_ids(truth)[:count]) for count in (50, 1000))
    header("Input", *COMMANDS)
    for name, case in (
        ("50 images", few),
        ("1,000 images", some),
        ("1,000 images, one with 3,000 boxes", with_a_crowded_image(*some)),
        ("1,000 images, 1,200 classes", with_1200_classes(*some)),
        ("50 images, 4,900 classes", with_4900_classes(*few)),
        ("5 simulated images of 5,000 objects", dense()),
    ):
        line(name, *cells(costs(*case, scratch)))


def largest(rows: Rows, truth: Truth, scratch: Path) -> None:
    model, big, times = scratch / "model.odgcn", scratch / "big.json", -(-12_000_000 // len(rows))
    odgcn(
        "train",
        write(scratch / "detections.json", rows),
        "--gt",
        write(scratch / "truth.json", truth),
        "-o",
        model,
    )
    with big.open("w") as file:
        file.writelines(("," if n else "[") + json.dumps(row) for n, row in enumerate(copies(rows, times)))
        file.write("]")
    cost = odgcn("refine", big, "--model", model, "-o", scratch / "refined.json")
    print(f"refine, {times * len(rows):,} rows:", *cells([cost]))


def main() -> None:
    parts = {part.__name__: part for part in (ratios, growth, shapes, largest)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    rows, truth = map(read, files_of(options.data, "yolo11n"))
    with TemporaryDirectory() as scratch:
        odgcn("demo", "-o", scratch)  # the first run after installing compiles the kernels
        for name in options.parts:
            parts[name](rows, truth, Path(scratch))
            print()


if __name__ == "__main__":
    main()
