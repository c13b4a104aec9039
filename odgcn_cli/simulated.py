"""A simulated data set and detector, for the demo and the tests. It supports no claim about accuracy.

The detector has the faults that the stages look for: it draws some classes too large, repeats boxes, mixes
up classes that look alike, and sees things that do not belong in the scene.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.runtime.outputs import replacing

WIDTH, HEIGHT = 640, 480
SCENES = (
    ("cup", "bowl", "bottle", "dining table"),
    ("car", "bicycle", "traffic light", "fire hydrant"),
    ("dog", "frisbee", "bench", "kite"),
)
NAMES = tuple(name for scene in SCENES for name in scene)
SIDES = np.array(  # a class's usual width and height
    [
        *((45, 50), (70, 45), (30, 90), (300, 150)),
        *((170, 90), (110, 90), (30, 75), (45, 80)),
        *((120, 95), (60, 40), (220, 110), (70, 60)),
    ]
)
LOOKS_LIKE = (7, 9, 6, 10, 10, 8, 2, 0, 5, 1, 3, 1)

Row = dict[str, Any]


def simulate(images: int, seed: int, first_id: int = 1, second: bool = False) -> tuple[Row, list[Row]]:
    """COCO ground truth and COCO results. A `second` detector sees the same objects, with its own errors."""
    rng, second_rng = np.random.default_rng(seed), np.random.default_rng([seed, 2])
    ids = range(first_id, first_id + images)
    objects: list[Row] = []
    detections: list[Row] = []
    for image in ids:
        scene = rng.integers(len(SCENES))
        for label in (4 * scene + rng.integers(4, size=rng.integers(2, 7))).tolist():
            xywh = _place(label, rng)
            objects.append(_row(image, label, xywh, id=len(objects) + 1, area=xywh[2] * xywh[3], iscrowd=0))
            detections += [_see(image, label, xywh, each) for each in (rng, second_rng)][second]
        detections += [_imagine(image, each) for each in (rng, second_rng)][second]
    truth = {
        "info": {"description": "Simulated by odgcn"},
        "images": [{"id": i, "file_name": f"{i:06}.jpg", "width": WIDTH, "height": HEIGHT} for i in ids],
        "categories": [{"id": c, "name": name} for c, name in enumerate(NAMES, 1)],
        "annotations": objects,
    }
    return truth, detections


def write_simulated(
    folder: Path, name: str, images: int, seed: int, first_id: int = 1, second: bool = False
) -> tuple[Path, Path]:
    """Returns the paths of the ground truth and of the detections."""
    paths = (
        folder / f"simulated-{name}-truth.json",
        folder / f"simulated-{name}-{'second' if second else 'detections'}.json",
    )
    for path, content in zip(paths, simulate(images, seed, first_id, second), strict=True):
        with replacing(path) as scratch:
            scratch.write_bytes(msgspec.json.encode(content, enc_hook=float))
    return paths


def _row(image: int, label: int, xywh: Any, **more: object) -> Row:
    return {"image_id": image, "category_id": label + 1, "bbox": np.round(xywh, 2).tolist(), **more}


def _detection(image: int, label: int, xywh: Any, log_odds: float) -> Row:
    return _row(image, label, xywh, score=round(float(1 / (1 + np.exp(-log_odds))), 5))


def _see(image: int, label: int, xywh: Any, rng: np.random.Generator) -> list[Row]:
    if rng.random() >= 0.9:
        return []
    seen_as = LOOKS_LIKE[label] if rng.random() < 0.12 else label
    ease = rng.normal()
    log_odds = ease + rng.normal(1.0 if seen_as == label else 0.3, 0.6)
    rows = [_detection(image, seen_as, _misdrawn(xywh, label, 0.04 * np.exp(-0.3 * ease), rng), log_odds)]
    if rng.random() < 0.25:
        rows.append(
            _detection(image, seen_as, _misdrawn(xywh, label, 0.13, rng), log_odds - rng.exponential(0.8))
        )
    return rows


def _imagine(image: int, rng: np.random.Generator) -> list[Row]:
    labels = rng.integers(len(NAMES), size=rng.poisson(2.5)).tolist()
    return [
        _detection(image, c, _place(rng.integers(len(NAMES)), rng), rng.normal(-1.2, 1.2)) for c in labels
    ]


def _place(label: Any, rng: np.random.Generator) -> Any:
    sides = np.minimum(SIDES[label] * rng.lognormal(0, 0.25) * rng.lognormal(0, 0.1, 2), (WIDTH, HEIGHT))
    return np.concatenate([rng.random(2) * ((WIDTH, HEIGHT) - sides), sides])


def _misdrawn(xywh: Any, label: int, noise: float, rng: np.random.Generator) -> Any:
    centre = xywh[:2] + xywh[2:] * (0.5 + rng.normal(0, noise, 2))
    sides = xywh[2:] * rng.lognormal(0.05 * (label % 3 == 0), noise, 2)
    return np.concatenate([centre - sides / 2, sides])
