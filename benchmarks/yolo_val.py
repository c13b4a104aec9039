"""Why `yolo val` prints another AP than odgcn, one cause at a time, by the installed Ultralytics' own code.

python -m benchmarks.yolo_val [--metric-only] [--data ../shared/data]
"""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

import odgcn_cli as odgcn
from benchmarks.data import arguments, header, line
from odgcn_cli.alignment.aligned import align
from odgcn_cli.detectors.loading import ENVIRONMENT
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.structures.boxes import xywh_to_xyxy

SAVED = {"ppe": "yolov8m.json.gz", "blood": "yolov8n.json.gz"}
NO_CAP = 1000


def our_ap(detections: Path, config: Path, max_dets: int = 100) -> float:
    return 100 * odgcn.evaluate(detections, gt=config, max_dets=max_dets).before.AP


def their_ap(detections: Path, config: Path) -> float:
    """Ultralytics' matching and scoring of these boxes."""
    import torch
    from ultralytics.models.yolo.detect import DetectionValidator
    from ultralytics.utils import metrics

    aligned = align(read_detections(detections), read_ground_truth(config))
    truth, rows = aligned.truth, aligned.in_pixels(aligned.detections)
    rows = rows[np.argsort(-rows.score, kind="stable")]
    validator = DetectionValidator.__new__(DetectionValidator)
    validator.iouv = torch.linspace(0.5, 0.95, 10)
    correct = np.zeros((len(rows), 10), bool)
    for image in np.intersect1d(rows.image, truth.image):
        objects, own = truth[truth.image == image], rows[rows.image == image]
        overlap = metrics.box_iou(*(torch.tensor(xywh_to_xyxy(each.xywh)) for each in (objects, own)))
        labels = torch.tensor(own.label), torch.tensor(objects.label)
        correct[rows.image == image] = validator.match_predictions(*labels, overlap).numpy()
    return 100 * metrics.ap_per_class(correct, rows.score, rows.label, truth.label)[5].mean()


def metric_line(name: str, detections: Path, config: Path) -> None:
    steps = [our_ap(detections, config), our_ap(detections, config, NO_CAP), their_ap(detections, config)]
    line(name, f"{steps[0]:.2f}", *(f"{step:+.2f}" for step in np.diff(steps)), f"{steps[-1]:.2f}")


def validate(weights: Path, config: Path, name: str, **settings: Any) -> tuple[Path, float]:
    """The boxes that `yolo val` saves, and the AP that it prints."""
    from ultralytics import YOLO

    result = YOLO(weights).val(
        data=config, save_json=True, plots=False, project=config.parent, name=name, **settings
    )
    return config.parent / name / "predictions.json", 100 * result.box.map


def inference_lines(weights: Path, config: Path, saved: Path, printed: float) -> None:
    """From the boxes of `yolo val` to those of `predict`, which `odgcn detect` gives."""
    from ultralytics.utils import nms, ops

    def best_class_only(*args: Any, **kwargs: Any) -> Any:
        return suppress(*args, **kwargs | {"multi_label": False})

    suppress, scores = nms.non_max_suppression, {"`yolo val`, as printed": printed}
    with patch.object(ops, "clip_boxes", lambda boxes, _: boxes):
        scores["by COCO's rules"] = our_ap(validate(weights, config, "unclipped")[0], config)
    scores["and clipped to the image, as its saved boxes are"] = our_ap(saved, config)
    with patch.object(nms, "non_max_suppression", best_class_only):
        for index, (name, settings) in enumerate(
            {
                "and one class a box": {},
                "and no border of padding (`rect=False`)": {"rect": False},
                "and 100 boxes an image, not 300": {"rect": False, "max_det": 100},
                "and NMS at IoU 0.5, not 0.7": {"rect": False, "max_det": 100, "iou": 0.5},
            }.items()
        ):
            scores[name] = our_ap(validate(weights, config, f"step{index}", **settings)[0], config)
    header("steel", "AP")
    for name, score in scores.items():
        line(name, f"{score:.2f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--metric-only", action="store_true", help="Run no detector.")
    options = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    from ultralytics import __version__

    field = options.data / "field"
    header(f"Ultralytics {__version__}", "odgcn", "No cap", "Its own rules", "Ultralytics")
    for name, file in SAVED.items():
        metric_line(name, field / name / file, field / name / "data.yaml")
    if options.metric_only:
        return
    with TemporaryDirectory() as scratch:  # Ultralytics writes a cache beside the labels
        shutil.copytree(field / "steel/valid", Path(scratch, "valid"), copy_function=shutil.copyfile)
        Path(scratch, "valid").chmod(0o700)
        config = Path(shutil.copyfile(field / "steel/data.yaml", Path(scratch, "data.yaml")))
        saved, printed = validate(field / "steel/best.pt", config, "default")
        metric_line("steel", saved, config)
        print()
        inference_lines(field / "steel/best.pt", config, saved, printed)


if __name__ == "__main__":
    main()
