"""The gain from detections alone: fit on two thirds of the images, and score the rest with pycocotools.

python -m benchmarks.accuracy [NAME ...]
"""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data import (
    COCO_FILES,
    VOC_FILES,
    Rows,
    arguments,
    average_precision,
    files_of,
    header,
    line,
    read,
    thirds,
)
from benchmarks.processes import refined
from odgcn_cli.structures.boxes import iou

RUNS = (("--method", "odgcn"), ("--scores-only",), ("--without", "relabel"), ())


def soft_nms(rows: Rows, sigma: float = 0.5) -> Rows:
    """Gaussian Soft-NMS within each class (Bodla et al., 2017)."""
    groups, out = defaultdict(list), []
    for row in rows:
        groups[row["image_id"], row["category_id"]].append(row)
    for group in groups.values():
        xywh, score = (np.array([row[key] for row in group], float) for key in ("bbox", "score"))
        decay = np.exp(-(iou(xywh[:, None], xywh) ** 2) / sigma)
        left = np.arange(len(group))
        while len(left):
            best = left[score[left].argmax()]
            out.append(group[best] | {"score": float(score[best])})
            left = left[left != best]
            score[left] *= decay[best, left]
    return out


def one_row_per_class_score(rows: Rows) -> Rows:
    """With the 100 best kept for each image, as `refine` would keep."""
    by_image = defaultdict(list)
    for row in rows:
        for class_id, score in ({str(row["category_id"]): row["score"]} | row["class_scores"]).items():
            by_image[row["image_id"]].append(row | {"category_id": int(class_id), "score": score})
    return [row for each in by_image.values() for row in sorted(each, key=lambda row: -row["score"])[:100]]


def measure(data: Path, name: str) -> list[float]:
    """The baseline, each method's gain, and for a file with class scores the untrained gain from them."""
    training, (rows, truth) = thirds(*map(read, files_of(data, name)))
    outputs = [soft_nms(rows), *(refined(training, rows, *flags) for flags in RUNS)]
    if "class_scores" in rows[0]:
        outputs.append(one_row_per_class_score(rows))
    baseline = average_precision(truth, rows)
    return [baseline, *(average_precision(truth, output) - baseline for output in outputs)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("names", nargs="*", default=[*COCO_FILES, *VOC_FILES, "detr-r50"])
    options, results = parser.parse_args(), {}
    header("Detections", "AP", "Soft-NMS", "`--method odgcn`", "`--scores-only`", "No added rows", "Default")
    with ProcessPoolExecutor(options.jobs) as pool:
        figures = pool.map(partial(measure, options.data), options.names)
        for name, (baseline, *gains) in zip(options.names, figures, strict=True):
            results[name] = gains
            line(name, f"{baseline:.2f}", *gains[:5])
    for title, names in (("eight COCO files", COCO_FILES), ("eleven", COCO_FILES + VOC_FILES)):
        if results.keys() >= set(names):
            line(f"Mean of the {title}", "", *np.mean([results[name] for name in names], axis=0))
    for name, gains in results.items():
        if gains[5:]:
            print(f"\n{name}, untrained, one row for each entry of class_scores: {gains[5]:+.2f}")


if __name__ == "__main__":
    main()
