"""Fusing several detectors through the CLI, beside Weighted Boxes Fusion.

python -m benchmarks.fusion [sets] [few] [transfer] [speed]

Every result is cut to its 100 best boxes an image before it is scored.
"""

import logging
import random
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import wbf
from benchmarks.data import (
    Rows,
    Truth,
    arguments,
    as_coco,
    files_of,
    header,
    image_ids,
    line,
    only,
    read,
    write,
)
from benchmarks.processes import odgcn, python
from odgcn_cli import Stated, evaluate
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures import Detections

RSNA = [f"rsna-{name}-{seed}" for name in ("frcnn", "yolo11s") for seed in (17, 42, 137)]
SETS = {
    "COCO: two SSDs, RetinaNet": ["ssd-resnet50-fpn", "ssd-mobilenet-v1-fpn", "retinanet-r50"],
    "COCO: YOLOv3, Faster R-CNN, SSD": ["yolov3", "frcnn-inception-v2", "ssd-mobilenet-v1"],
    "COCO: DETR, YOLO11n": ["detr-r50", "yolo11n"],
    "VOC: three YOLOs": ["mobilenet-yolo", "yolov2", "tiny-yolo"],
    "KAIST: three detectors": ["mbnet", "mlpd", "msds-rcnn"],
    "BCCD: two YOLOv6 runs": ["bccd", "bccd-b"],
    "RSNA: two models, three seeds": RSNA,
}
AS_IS = Stated(boxes="xywh", class_ids="id", image_ids="id")
FEW = 100
TUNED = ("WBF, tuned on these images", "Lead", "Lead over WBF tuned on other images")

logging.getLogger("odgcn_cli").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="ensemble_boxes")


def load(data: Path, names: list[str], split: str = "val") -> tuple[list[Rows], Truth]:
    def of_split(path: Path) -> Path:
        return path.with_name(path.name.replace("val-", f"{split}-"))

    loaded = [
        as_coco(of_split(files_of(data, name)[0]), of_split(files_of(data, names[0])[1])) for name in names
    ]
    return [capped(rows) for rows, *_ in loaded], loaded[0][1]


def capped(rows: Rows) -> Rows:
    by_image = defaultdict(list)
    for row in rows:
        by_image[row["image_id"]].append(row)
    return [row for each in by_image.values() for row in sorted(each, key=lambda row: -row["score"])[:100]]


def ap(folder: Path, truth: Truth, rows: Rows) -> float:
    return (
        100
        * evaluate(
            write(folder / "rows.json", capped(rows)), gt=write(folder / "gt.json", truth), stated=AS_IS
        ).before.AP
    )


def saved(folder: Path, sources: list[Rows]) -> list[Path]:
    return [write(folder / f"{n}.json", rows) for n, rows in enumerate(sources)]


def fused(folder: Path, training: tuple[list[Rows], Truth], sources: list[Rows]) -> Rows:
    model, out = folder / "m.odgcn", folder / "out.json"
    odgcn("train", *saved(folder, training[0]), "--gt", write(folder / "gt.json", training[1]), "-o", model)
    odgcn("refine", *saved(folder, sources), "--model", model, "-o", out)
    return read(out)


def held_out(data: Path, names: list[str]) -> list[float]:
    """Refining the training files gives each image its held-out result.

    The last figure is the mean lead over thirds of the images, with WBF tuned on the other two thirds.
    """
    sources, truth = load(data, names)
    with TemporaryDirectory() as scratch:
        folder, leads = Path(scratch), []
        ours = fused(folder, (sources, truth), sources)
        aligned = [read_aligned(path, folder / "gt.json", stated=AS_IS) for path in saved(folder, sources)]
        labels, rows = (
            with_groups(aligned[0].truth, None),
            Detections.stack([each.detections for each in aligned]),
        )
        for k in range(3):
            seen = labels.images.groups % 3 != k
            settings = wbf.tuned(labels[seen[labels.image]], rows[seen[rows.image]], len(names))
            ids = np.flatnonzero(~seen).tolist()
            mine, third = only(ours, truth, ids)
            theirs = wbf.fuse([only(each, truth, ids)[0] for each in sources], settings)
            leads.append(ap(folder, third, mine) - ap(folder, third, theirs))
        score, best = partial(ap, folder, truth), wbf.tuned(labels, rows, len(names))
        return [max(map(score, sources)), score(wbf.fuse(sources, best)), score(ours), float(np.mean(leads))]


def from_few(data: Path, names: list[str]) -> list[float]:
    """Trained on 100 images, or half if there are fewer than 200, and scored on at most 1,500 others."""
    sources, truth = load(data, names)
    ids = image_ids(truth)
    random.Random(0).shuffle(ids)
    count = min(FEW, len(ids) // 2)
    seen, (new, labels) = (
        ([only(rows, truth, part)[0] for rows in sources], only([], truth, part)[1])
        for part in (ids[:count], ids[count : count + 1500])
    )
    with TemporaryDirectory() as scratch:
        score = partial(ap, Path(scratch), labels)
        return [
            max(map(score, new)),
            score(wbf.fuse(new, wbf.Settings())),
            score(fused(Path(scratch), seen, new)),
        ]


def table(
    data: Path, measure: Callable[..., list[float]], titles: tuple[str, ...], options: Namespace
) -> None:
    header("Set", "Best alone", titles[0], "odgcn", *titles[1:])
    leads, sets = [], {title: names for title, names in SETS.items() if title.startswith(tuple(options.only))}
    with ProcessPoolExecutor(options.jobs) as pool:
        for title, figures in zip(sets, pool.map(partial(measure, data), sets.values()), strict=True):
            leads.append([figures[2] - figures[1], *figures[3:]])
            line(title, *(f"{figure:.2f}" for figure in figures[:3]), *leads[-1])
    line("Mean", "", "", "", *np.mean(leads, axis=0))


def transfer(data: Path) -> None:
    sources, truth = load(data, RSNA, "test")
    with TemporaryDirectory() as scratch:
        score = partial(ap, Path(scratch), truth)
        ours = score(fused(Path(scratch), load(data, RSNA), sources))
        best = max(map(score, sources))
    print(f"RSNA's test files, fitted on its validation files: {ours:.2f}; best alone {best:.2f}.")


def speed(data: Path) -> None:
    """yolo11n's rows, and two simulated copies of them with noise in the boxes and scores."""
    (rows, truth), rng = map(read, files_of(data, "yolo11n")), np.random.default_rng(0)

    def noisy() -> Rows:
        xywh = np.array([row["bbox"] for row in rows])
        xywh = (xywh + np.tile(xywh[:, 2:], 2) * rng.normal(0, 0.04, xywh.shape)).round(2).tolist()
        return [
            row | {"bbox": box, "score": round(row["score"] ** rng.uniform(0.7, 1.4), 5)}
            for row, box in zip(rows, xywh, strict=True)
        ]

    sources = [rows, noisy(), noisy()]
    with TemporaryDirectory() as scratch:
        folder, seen = Path(scratch), image_ids(truth)[:1000]
        fused(folder, ([only(each, truth, seen)[0] for each in sources], only([], truth, seen)[1]), sources)
        paths = saved(folder, sources)
        ours = odgcn("refine", *paths, "--model", folder / "m.odgcn", "-o", folder / "out.json").seconds
        theirs = python("-m", "benchmarks.wbf", *paths, folder / "out.json").seconds
    print(f"Three files of {len(rows):,} rows: ensemble-boxes {theirs:.1f} s, `odgcn refine` {ours:.1f} s.")
    print(f"That is {theirs / ours:.1f} times as fast.")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["sets", "few", "transfer", "speed"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of the sets' titles")
    options = parser.parse_args()
    parts = {
        "sets": partial(table, measure=held_out, titles=TUNED, options=options),
        "few": partial(table, measure=from_few, titles=("WBF, defaults", "Lead"), options=options),
        "transfer": transfer,
        "speed": speed,
    }
    for name in options.parts:
        parts[name](options.data)
        print()


if __name__ == "__main__":
    main()
