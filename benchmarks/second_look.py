"""What `train --budget` gains, and what whole frames then take beside `predict` and `augment=True`.

python -m benchmarks.second_look [coco augment few pixels steel tiles other]

A scored image plays no part in its model, nor in the choice of views. Times are on decoded frames, with all
the contenders run in turn on each. `tiles` needs `pip install sahi`. `other` is for a torchvision or Hugging
Face detector: --detector SPEC --gt GT --images DIR.
"""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

import odgcn_cli as odgcn
from benchmarks.data import (
    WITH_IMAGES,
    arguments,
    average_precision,
    coco_labels,
    header,
    image_ids,
    interval,
    line,
    only,
    read,
    write,
)
from odgcn_cli.api.budget import candidates
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.api.view_trial import trial_images
from odgcn_cli.detectors.image_files import find_images
from odgcn_cli.detectors.loading import ENVIRONMENT
from odgcn_cli.detectors.settings import View
from odgcn_cli.evaluation.summary import Summary, summarize
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.images import open_image
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.report.budget import table
from odgcn_cli.structures import Detections

COLUMNS = ("Run", "Images", "AP before", "Gain", "Gain that `train` prints", "Views")
MANY = 1_000
YOLOV8N = "models/yolov8n.pt"


def frames_of(gt: Path, images: Path | None, count: int) -> list[Path]:
    return [path for path in find_images(images, read_ground_truth(gt, "val").images).paths if path][-count:]


def bgr(path: Path) -> np.ndarray:
    return np.array(open_image(path))[..., ::-1].copy()


def relative_times(contenders: list[Callable[[Any], Any]], frames: list[Any]) -> np.ndarray:
    """Each one's time over the first's. A frame is run twice, as a video's frames all have one shape."""
    seconds = np.zeros((len(frames), len(contenders)))
    for frame, taken in zip(frames, seconds, strict=True):
        for n, contender in enumerate(contenders):
            contender(frame)
            start = time.perf_counter()
            contender(frame)
            taken[n] = time.perf_counter() - start
    print(f"<!-- the plain detector: {1e3 * np.median(seconds[:, 0]):.1f} ms on {len(frames)} frames -->")
    return np.median(seconds / seconds[:, :1], axis=0)


def held_out(
    options: Any, name: str, spec: Path | str, gt: Path, images: Path | None, few: int = 0, **more: Any
) -> tuple[odgcn.Refiner, Summary]:
    """With `few`, a model of that many images is scored on the others."""
    truth = with_groups(read_ground_truth(gt, "val"), None)
    images, every, trainings = images or truth.images.folder, np.arange(len(truth.images)), []

    def train(seen: np.ndarray) -> odgcn.Training:
        labels = write(options.scratch / "seen.json", coco_labels(truth.only_images(every[seen])))
        trainings.append(odgcn.train(spec, gt=labels, images=images, **{"pixels": False} | more))
        return trainings[-1]

    def before_and_after(part: np.ndarray) -> list[Detections]:
        labels = write(options.scratch / "unseen.json", coco_labels(truth.only_images(every[part])))
        sides = odgcn.evaluate_model(train(~part).refiner, gt=labels, images=images).sides
        return [replace(r.bare(), image=every[part][r.image]) for r in (s.scored.detections for s in sides)]

    if few:
        scored, sides = every[few:], before_and_after(every >= few)
    elif len(every) > MANY:  # its own cross-validation, less the images that chose the views
        sides = [side.scored.detections for side in train(every >= 0).summary.sides]
        scored = np.setdiff1d(every, trial_images(sides[0], seed=0))
    else:  # too few would be left, so each third gets a model, and views, from the other two
        thirds = [before_and_after(truth.images.groups % 3 == k) for k in range(3)]
        scored, sides = every, list(map(Detections.join, zip(*thirds, strict=True)))
    sides = [side[np.isin(side.image, scored)] for side in sides]
    sides = [replace(side, image=np.searchsorted(scored, side.image), image_sizes=None) for side in sides]
    summary, last = summarize(truth.only_images(scored), *sides), trainings[-1]
    printed = np.mean([100 * each.summary.gain.AP for each in trainings])
    views = dict.fromkeys(" + ".join(each.summary.budget.chosen) or "none" for each in trainings)
    line(name, summary.images, f"{100 * summary.before.AP:.2f}", gain_of(summary), printed, "; ".join(views))
    for row in table(last.summary.budget).rows:
        print("<!--", *row, "-->", sep="  ", flush=True)
    if options.keep:
        last.refiner.save(options.keep / f"{name}.odgcn")
    return last.refiner, summary


def gain_of(summary: Summary) -> str:
    return interval(summary.to_dict())


def time_yolo(refiner: odgcn.Refiner, weights: Path, paths: list[Path]) -> None:
    """It also checks that an attached model's `predict` gives the boxes of `detect`."""
    from ultralytics import YOLO

    plain, attached = (
        partial(YOLO(weights).predict, imgsz=refiner.detector.size),
        refiner.attach(YOLO(weights)),
    )
    times = relative_times([plain, attached.predict, partial(plain, augment=True)], list(map(bgr, paths)))
    line("", "", "", "", "", f"time {times[1]:.2f}; with augment=True {times[2]:.2f}")
    for path in paths[:5]:
        written = odgcn.detect(images=path, model=refiner).detections
        order, boxes = (
            np.argsort(-written.score, kind="stable"),
            attached.predict(path, conf=0)[0].boxes.cpu(),
        )
        np.testing.assert_allclose(boxes.conf, written.score[order], atol=1e-4)
        np.testing.assert_allclose(boxes.xyxy[:20], written.xyxy[order][:20], atol=1)


def yolo_run(
    options: Any, weights: Path, gt: Path, images: Path | None, budget: float, **more: Any
) -> Summary:
    name = f"{weights.stem}, budget {budget:g}" + (f", from {more['few']} images" if "few" in more else "")
    refiner, summary = held_out(options, name, weights, gt, images, budget=budget, **more)
    if options.frames:
        time_yolo(refiner, weights, frames_of(gt, images, options.frames))
    return summary


def augmented(weights: Path, gt: Path, images: Path | None) -> None:
    truth = read_ground_truth(gt, "val")
    labelled = Labelled(str(weights), truth, images, odgcn.Overrides(), None)
    summary = summarize(truth, labelled.rows(View()), labelled.rows(View(augment=True)))
    line(f"{weights.stem}, augment=True", summary.images, f"{100 * summary.before.AP:.2f}", gain_of(summary))


def part_of_coco(options: Any, count: int | None) -> tuple[Path, Path]:
    """The labels of the first images, and their folder."""
    truth = read(options.data / WITH_IMAGES)
    part = only([], truth, image_ids(truth)[: options.count or count])[1]
    return write(options.scratch / "part.json", part), options.data / "coco/images"


def coco(options: Any) -> None:
    for budget in options.budgets or (1, 2, 4):
        yolo_run(options, options.data / YOLOV8N, *part_of_coco(options, None), budget)


def augment(options: Any) -> None:
    augmented(options.data / YOLOV8N, *part_of_coco(options, None))


def few(options: Any) -> None:
    yolo_run(options, options.data / YOLOV8N, *part_of_coco(options, None), 2, few=300)


def pixels(options: Any) -> None:
    for budget in options.budgets or (16,):
        yolo_run(options, options.data / YOLOV8N, *part_of_coco(options, None), budget, pixels=None)


def steel(options: Any) -> None:
    folder = options.data / "field/steel"
    weights = Path(options.detector or folder / "best.pt")
    for budget in options.budgets or (1, 2):
        yolo_run(options, weights, folder / "data.yaml", None, budget)
    augmented(weights, folder / "data.yaml", None)


def tiles(options: Any) -> None:
    """Tiles alone are offered, as they would be to an export of a fixed size."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction
    from ultralytics import YOLO

    weights, (gt, images) = options.data / YOLOV8N, part_of_coco(options, 300)
    with patch(
        "odgcn_cli.api.view_trial.candidates",
        lambda *given: [o for o in candidates(*given) if o.view.tiles == 2],
    ):
        summary = yolo_run(options, weights, gt, images, 5, detector=odgcn.Overrides(size=320))
    truth, frames = read(gt), [open_image(path) for path in frames_of(gt, images, options.frames)]
    ids = {each["name"]: each["id"] for each in truth["categories"]}
    plain, tiled = YOLO(weights), YOLO(weights)
    model = partial(AutoDetectionModel.from_pretrained, "ultralytics", str(weights), image_size=320)
    sliced = partial(get_sliced_prediction, slice_height=320, slice_width=320, verbose=0)

    def by_sahi(picture: Any, **settings: Any) -> list[tuple]:
        found = sliced(picture, **settings).object_prediction_list
        return [(box.category.name, box.bbox.to_xywh(), box.score.value) for box in found]

    def by_ultralytics(picture: Any) -> list[tuple]:
        table = tiled.predict(picture, imgsz=320, tile=True, conf=0.001, max_det=100)[0].boxes.data.tolist()
        return [(tiled.names[int(c)], [x, y, x2 - x, y2 - y], score) for x, y, x2, y2, score, c in table]

    # SAHI at its defaults, and then with a low floor and plain NMS, which suit AP better.
    nms = {"postprocess_type": "NMS", "postprocess_match_metric": "IOU"}
    peers = {
        "SAHI": partial(by_sahi, detection_model=model(device="cpu")),
        "SAHI, floor 0.01": partial(
            by_sahi, detection_model=model(confidence_threshold=0.01, device="cpu"), **nms
        ),
        "tile=True": by_ultralytics,
    }
    for name, run in peers.items():
        rows = [
            {"image_id": image["id"], "category_id": ids[label], "bbox": xywh, "score": score}
            for image in truth["images"]
            for label, xywh, score in run(open_image(images / image["file_name"]))
        ]
        before, spent = 100 * summary.before.AP, [partial(plain.predict, imgsz=320), run]
        gain, spent = float(average_precision(truth, rows) - before), relative_times(spent, frames)[1]
        line(name, len(truth["images"]), f"{before:.2f}", gain, "", f"time {spent:.2f}")


def times(options: Any) -> None:
    """Of the YOLO models that --keep has, so that they can be timed alone on a quiet machine."""
    steel_labels = options.data / "field/steel/data.yaml"
    for path in sorted(options.keep.glob("*.odgcn")):
        refiner = odgcn.load(path)
        if refiner.detector.family == "ultralytics":
            labels = (
                part_of_coco(options, None)
                if refiner.detector.spec.endswith(YOLOV8N)
                else (steel_labels, None)
            )
            line(path.stem)
            time_yolo(refiner, Path(refiner.detector.spec), frames_of(*labels, options.frames))


def other(options: Any) -> None:
    from odgcn_cli.api.live import LiveRefiner
    from odgcn_cli.detectors.batches import detect_picture
    from odgcn_cli.detectors.loading import load_detector
    from odgcn_cli.runtime.devices import pick_device

    spec, asked = options.detector or "facebook/detr-resnet-50", odgcn.Overrides(size=options.size)
    gt, images = (options.gt, options.images) if options.gt else part_of_coco(options, 300)
    frames = [open_image(path) for path in frames_of(gt, images, options.frames)]
    for budget in options.budgets or (2,):
        name = f"{Path(spec).name}, budget {budget:g}"
        refiner = held_out(options, name, spec, gt, images, budget=budget, detector=asked)[0]
        detector = load_detector(spec, asked, pick_device(None))
        times = relative_times([partial(detect_picture, detector), LiveRefiner(refiner, [detector])], frames)
        line("", "", "", "", "", f"time {times[1]:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (coco, augment, few, pixels, steel, tiles, other, times)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1], help=", ".join(parts))
    parser.add_argument("--budgets", type=float, nargs="+")
    parser.add_argument("--frames", type=int, default=30, help="to time")
    parser.add_argument("--count", type=int, help="of COCO's images")
    parser.add_argument("--detector", help="for steel and other")
    parser.add_argument("--size", type=int, help="for other")
    for name in ("--gt", "--images", "--keep"):
        parser.add_argument(name, type=Path, help="a folder for the models" * (name == "--keep"))
    options = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    header(*COLUMNS)
    with TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
