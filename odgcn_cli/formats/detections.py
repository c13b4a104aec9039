"""Detections in any format, and the checks that all formats share."""

from pathlib import Path

import numpy as np

from odgcn_cli.formats.coco_results import read_coco_results
from odgcn_cli.formats.detection_file import DetectionFile
from odgcn_cli.formats.yolo_text import read_yolo_results

MAX_COORDINATE = 1e12  # areas of such boxes still fit a float32


def read_detections(path: Path) -> DetectionFile:
    """Read COCO results, JSON Lines or a COCO data set with scores (gzip too), or a folder of YOLO text."""
    file = read_yolo_results(path) if path.is_dir() else read_coco_results(path)
    if not -MAX_COORDINATE < file.boxes.min(initial=0) <= file.boxes.max(initial=0) < MAX_COORDINATE:
        wild = ~np.all(np.abs(file.boxes) < MAX_COORDINATE, axis=1)
        file.refuse_rows(wild, "has a box that is NaN, infinite or absurdly large: {box}.")
    file.refuse_rows(~np.isfinite(file.score), "has a score that is not finite: {score}.")
    file.refuse_rows(~np.all(np.isfinite(file.alt_score), axis=1), "has a class score that is not finite.")
    return file
