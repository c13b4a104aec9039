"""What a plain cut at an old threshold does to refined scores, on images that the model has not seen.

python -m benchmarks.thresholds [NAME ...]

Each third of the images is refined by a model that was trained on the rest. Related images stay together.
"""

import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import odgcn_cli as odgcn
from benchmarks.data import (
    COCO_FILES,
    FIELD_FILES,
    VOC_FILES,
    Rows,
    arguments,
    as_coco,
    files_of,
    header,
    line,
    only,
    read,
    write,
)

THRESHOLDS = (0.25, 0.5, 0.9)
VIDEOS = ("mbnet", "mlpd", "msds-rcnn")
FEWEST_ROWS = 500  # with fewer above a threshold, chance alone moves precision by more than a point

logging.getLogger("odgcn_cli").setLevel(logging.ERROR)


def tracked(rows: Rows, groups: np.ndarray) -> int:
    """The boxes that ByteTrack, with Ultralytics' defaults, tracks through videos, frame by frame."""
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers import BYTETracker
    from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

    settings = IterableSimpleNamespace(**YAML.load(ROOT / "cfg/trackers/bytetrack.yaml"))
    table = np.array([[*row["bbox"], row["score"], row["category_id"], row["image_id"]] for row in rows])
    table[:, 2:4] += table[:, :2]
    trackers = [BYTETracker(settings) for _ in range(groups.max() + 1)]
    frames = (Boxes(table[table[:, 6] == image, :6], (1, 1)) for image in range(len(groups)))
    return sum(len(trackers[video].update(frame)) for video, frame in zip(groups, frames, strict=True))


def changes(data: Path, name: str) -> list[str]:
    """In points of precision and of recall, at each threshold; and for videos, the boxes tracked."""
    rows, truth, groups = as_coco(*files_of(data, name))
    ids, third = np.array([image["id"] for image in truth["images"]]), groups % 3
    refined = []
    with TemporaryDirectory() as scratch:
        detections, labels, new, out = (Path(scratch, f"{n}.json") for n in range(4))
        for k in range(3):
            seen = only(rows, truth, ids[third != k].tolist())
            refiner = odgcn.train(write(detections, seen[0]), gt=write(labels, seen[1])).refiner
            refiner.refine_file(write(new, only(rows, truth, ids[third == k].tolist())[0]), out)
            refined += read(out)
        files, results = (write(detections, rows), write(out, refined)), []
        for threshold in THRESHOLDS:
            before, after = (
                odgcn.evaluate(f, gt=write(labels, truth), threshold=threshold).deployment.before
                for f in files
            )
            enough = sum(row["score"] >= threshold for row in rows) >= FEWEST_ROWS
            precision, recall = (
                (getattr(after, key) or 0) - (getattr(before, key) or 0) for key in ("precision", "recall")
            )
            results.append(f"{100 * precision:+.1f}, {100 * recall:+.1f}" if enough else "too few boxes")
    return [*results, f"{tracked(rows, groups):,} → {tracked(refined, groups):,}" if name in VIDEOS else ""]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("names", nargs="*", default=[*COCO_FILES, "detr-r50", *VOC_FILES, *FIELD_FILES])
    options = parser.parse_args()
    header("Detections", *(f"At {threshold}: precision, recall" for threshold in THRESHOLDS), "Boxes tracked")
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, results in zip(
            options.names, pool.map(partial(changes, options.data), options.names), strict=True
        ):
            line(name, *results)


if __name__ == "__main__":
    main()
