"""`odgcn detect` beside Ultralytics' own `predict`, and beside DETR's reference detections.

python -m benchmarks.detect [--images 200] [--detr-images 5] [--data ../shared/data]
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.data import WITH_IMAGES, arguments, average_precision, only, read, write
from benchmarks.processes import odgcn, python
from odgcn_cli.structures.boxes import iou

# What a user would write to get the same file without odgcn, less the class scores.
PREDICT = """
import json, sys
from pathlib import Path
from ultralytics import YOLO
from ultralytics.data.converter import coco80_to_coco91_class

weights, images, output = sys.argv[1:]
ids, rows = coco80_to_coco91_class(), []
for result in YOLO(weights).predict(images, conf=0.001, max_det=100, stream=True, verbose=False):
    image = int(Path(result.path).stem)
    for x1, y1, x2, y2, score, label in result.boxes.data.tolist():
        box = [x1, y1, x2 - x1, y2 - y1]
        rows.append({"image_id": image, "category_id": ids[int(label)], "bbox": box, "score": score})
Path(output).write_text(json.dumps(rows))
"""


def first_images(data: Path, count: int, scratch: Path) -> tuple[Path, Path]:
    """A folder of the first images, and their ground truth."""
    folder = scratch / f"first-{count}"
    folder.mkdir(exist_ok=True)
    paths = sorted((data / "coco/images").resolve().glob("*.jpg"))[:count]
    for path in paths:
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    _, truth = only([], read(data / WITH_IMAGES), [int(path.stem) for path in paths])
    return folder, write(folder.with_suffix(".json"), truth)


def yolo(data: Path, count: int, scratch: Path) -> None:
    (images, truth), weights = first_images(data, count, scratch), data / "models/yolov8n.pt"
    theirs, ours = scratch / "predict.json", scratch / "detect.json"
    peer = python("-c", PREDICT, weights, images, theirs)
    own = odgcn("detect", weights, images, "--gt", truth, "-o", ours)
    print(f"| yolov8n, {count} images | AP | Seconds | Time / `predict` | CPU time / `predict` |")
    print("|---|---|---|---|---|")
    for name, output, cost in (("Ultralytics `predict`", theirs, peer), ("`odgcn detect`", ours, own)):
        score = average_precision(read(truth), read(output))
        ratios = f"{cost.seconds / peer.seconds:.2f} | {cost.cpu_seconds / peer.cpu_seconds:.2f}"
        print(f"| {name} | {score:.2f} | {cost.seconds:.1f} | {ratios} |")


def detr(data: Path, count: int, scratch: Path) -> None:
    (images, truth), output = first_images(data, count, scratch), scratch / "detr.json"
    odgcn("detect", "facebook/detr-resnet-50", images, "--gt", truth, "-o", output)
    detections, ids = read(output), {image["id"] for image in read(truth)["images"]}
    reference = read(data / "coco/detections/detr-r50.json.gz")
    print(f"| DETR, {count} images | Reference boxes | Found at IoU 0.9 | Least IoU | Median score gap |")
    print("|---|---|---|---|---|")
    for least in (0.9, 0.5):
        confident = [row for row in reference if row["image_id"] in ids and row["score"] >= least]
        overlap, gap = np.transpose([nearest(row, detections) for row in confident])
        figures = f"{len(confident)} | {np.sum(overlap >= 0.9)} | {overlap.min():.3f} | {np.median(gap):.4f}"
        print(f"| Score of {least} or more | {figures} |")


def nearest(row: dict[str, Any], detections: list[dict[str, Any]]) -> tuple[float, float]:
    """The IoU and the gap in score to the closest box of the same image and class."""
    alike = [each for each in detections if all(each[key] == row[key] for key in ("image_id", "category_id"))]
    overlap = iou(np.array(row["bbox"]), np.array([each["bbox"] for each in alike]))
    return overlap.max(), abs(alike[overlap.argmax()]["score"] - row["score"])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--detr-images", type=int, default=5)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        yolo(options.data, options.images, Path(scratch))
        print()
        detr(options.data, options.detr_images, Path(scratch))


if __name__ == "__main__":
    main()
