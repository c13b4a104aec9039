"""What `train --budget` gains, and what whole frames then take beside `predict` and `augment=True`.

python -m benchmarks.second_look [coco few steel tiles other] [--detector SPEC --gt GT --images DIR]

Times are CPU time, on decoded frames, with all the contenders run in turn on each frame. Set
OMP_NUM_THREADS=1. `tiles` needs `pip install sahi`. `other` is for a torchvision or Hugging Face detector.
"""

import os
import time
from collections.abc import Callable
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
    header,
    image_ids,
    line,
    only,
    read,
    write,
)
from odgcn_cli.api.budget import Option
from odgcn_cli.detectors.image_files import find_images
from odgcn_cli.detectors.loading import ENVIRONMENT
from odgcn_cli.detectors.settings import View
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.images import open_image
from odgcn_cli.report.budget import table

COLUMNS = ("Run", "Images", "AP before", "Gain", "95% interval", "Views", "Time", "augment=True's time")


def frames_of(gt: Path, images: Path | None, count: int) -> list[Path]:
    return [path for path in find_images(images, read_ground_truth(gt, "val").images).paths if path][-count:]


def bgr(path: Path) -> np.ndarray:
    return np.array(open_image(path))[..., ::-1].copy()


def relative_times(contenders: list[Callable[[Any], Any]], frames: list[Any]) -> np.ndarray:
    """Each one's time over the first's. A frame is run twice, as a video's frames all have one shape."""
    seconds = np.zeros(len(contenders))
    for frame in frames:
        for n, contender in enumerate(contenders):
            contender(frame)
            start = time.process_time()
            contender(frame)
            seconds[n] += time.process_time() - start
    print(f"<!-- the plain detector: {1e3 * seconds[0] / len(frames):.1f} ms on {len(frames)} frames -->")
    return seconds / seconds[0]


def report(name: str, training: odgcn.Training, *times: float) -> None:
    summary = training.summary
    gain, views = summary.gain, " + ".join(summary.budget.chosen) or "none"
    interval = f"{100 * gain.low:+.2f} to {100 * gain.high:+.2f}"
    before, times = f"{100 * summary.before.AP:.2f}", [f"{t:.2f}" for t in times]
    line(name, summary.images, before, 100 * gain.AP, interval, views, *times)
    for row in table(summary.budget).rows:
        print("<!--", *row, "-->", sep="  ", flush=True)


def yolo_run(options: Any, weights: Path, gt: Path, images: Path | None, budget: float, **more: Any) -> Any:
    from ultralytics import YOLO

    training = odgcn.train(weights, gt=gt, images=images, pixels=False, budget=budget, **more)
    if options.keep:
        training.refiner.save(options.keep / f"{weights.stem}-{training.summary.images}-{budget:g}.odgcn")
    plain, attached = YOLO(weights), training.refiner.attach(YOLO(weights))
    size, paths = training.refiner.detector.size, frames_of(gt, images, options.frames)
    contenders = [
        partial(plain.predict, imgsz=size),
        attached.predict,
        partial(plain.predict, imgsz=size, augment=True),
    ]
    times = relative_times(contenders, list(map(bgr, paths)))
    report(f"{weights.name} at {size}, budget {budget:g}", training, *times[1:])
    for path in paths[:5]:
        written = odgcn.detect(images=path, model=training.refiner).detections
        order, boxes = np.argsort(-written.score, kind="stable"), attached.predict(path, conf=0)[0].boxes
        np.testing.assert_allclose(boxes.conf, written.score[order], atol=1e-4)
        np.testing.assert_allclose(boxes.xyxy[:20], written.xyxy[order][:20], atol=1)
    return training


def part_of_coco(options: Any, ids: slice, name: str) -> Path:
    truth = read(options.data / WITH_IMAGES)
    return write(options.scratch / name, only([], truth, image_ids(truth)[ids])[1])


def coco(options: Any) -> None:
    data = options.data
    for budget in options.budgets or (1, 2, 4):
        yolo_run(options, data / "models/yolov8n.pt", data / WITH_IMAGES, data / "coco/images", budget)


def few(options: Any) -> None:
    """From 300 images. The others show whether choosing views on those 300 flattered the printed gain."""
    images, gt = options.data / "coco/images", part_of_coco(options, slice(300), "few.json")
    training = yolo_run(options, options.data / "models/yolov8n.pt", gt, images, 2)
    rest = part_of_coco(options, slice(300, options.count), "rest.json")
    new = odgcn.evaluate_model(training.refiner, gt=rest, images=images)
    interval = f"{100 * new.gain.low:+.2f} to {100 * new.gain.high:+.2f}"
    line("That model, on new images", new.images, f"{100 * new.before.AP:.2f}", 100 * new.gain.AP, interval)


def steel(options: Any) -> None:
    folder = options.data / "field/steel"
    for budget in options.budgets or (1, 2):
        yolo_run(options, Path(options.detector or folder / "best.pt"), folder / "data.yaml", None, budget)


def tiles(options: Any) -> None:
    """Tiles alone are offered, as they would be to an export of a fixed size."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction
    from ultralytics import YOLO

    weights, images = options.data / "models/yolov8n.pt", options.data / "coco/images"
    gt = part_of_coco(options, slice(options.count or 300), "tiles.json")
    with patch("odgcn_cli.api.view_trial.candidates", return_value=[Option(View(tiles=2), 4)]):
        training = yolo_run(options, weights, gt, images, 5, detector=odgcn.Overrides(size=320))
    truth, frames = read(gt), [open_image(path) for path in frames_of(gt, images, options.frames)]
    ids, plain = {each["name"]: each["id"] for each in truth["categories"]}, YOLO(weights)
    model = partial(AutoDetectionModel.from_pretrained, "ultralytics", str(weights), image_size=320)
    sliced = partial(get_sliced_prediction, slice_height=320, slice_width=320, verbose=0)
    # Its defaults, and then a low floor with plain NMS, which suit AP better.
    for floor, merging in ((0.3, {}), (0.01, {"postprocess_type": "NMS", "postprocess_match_metric": "IOU"})):
        run = partial(sliced, detection_model=model(confidence_threshold=floor, device="cpu"), **merging)
        rows = [
            {
                "image_id": image["id"],
                "category_id": ids[box.category.name],
                "bbox": box.bbox.to_xywh(),
                "score": box.score.value,
            }
            for image in truth["images"]
            for box in run(open_image(images / image["file_name"])).object_prediction_list
        ]
        before, spent = 100 * training.summary.before.AP, [partial(plain.predict, imgsz=320), run]
        gain, spent = float(average_precision(truth, rows) - before), relative_times(spent, frames)[1]
        line(f"SAHI, floor {floor}", len(truth["images"]), f"{before:.2f}", gain, "", "", f"{spent:.2f}")


def other(options: Any) -> None:
    import torch

    from odgcn_cli.api.live import LiveRefiner
    from odgcn_cli.detectors.batches import detect_picture
    from odgcn_cli.detectors.loading import load_detector

    spec, asked = options.detector or "facebook/detr-resnet-50", odgcn.Overrides(size=options.size)
    gt = options.gt or part_of_coco(options, slice(options.count or 40), "other.json")
    images = options.images if options.gt else options.data / "coco/images"
    frames = [open_image(path) for path in frames_of(gt, images, options.frames)]
    for budget in options.budgets or (2,):
        training = odgcn.train(spec, gt=gt, images=images, pixels=False, budget=budget, detector=asked)
        detector = load_detector(spec, asked, torch.device("cpu"))
        contenders = [partial(detect_picture, detector), LiveRefiner(training.refiner, [detector])]
        report(f"{spec}, budget {budget:g}", training, relative_times(contenders, frames)[1])


def main() -> None:
    parts = {part.__name__: part for part in (coco, few, steel, tiles, other)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--budgets", type=float, nargs="+")
    parser.add_argument("--frames", type=int, default=30, help="to time")
    parser.add_argument("--count", type=int, help="of COCO's images, for few, tiles and other")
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
