"""The development data, and pycocotools as the judge of every accuracy figure."""

import argparse
import gzip
import io
from collections.abc import Collection
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from odgcn_cli.alignment.aligned import align
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures import GroundTruth

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
COCO_FILES = (
    *("ssd-mobilenet-v1", "ssd-mobilenet-v1-fpn", "ssd-resnet50-fpn", "frcnn-inception-v2"),
    *("frcnn-resnet50", "yolov3", "retinanet-r50", "yolo11n"),
)
VOC_FILES = ("mobilenet-yolo", "yolov2", "tiny-yolo")
FIELD_FILES = {
    "ppe": ("ppe/yolov8m.json.gz", "ppe/data.yaml"),
    "blood": ("blood/yolov8n.json.gz", "blood/data.yaml"),
    "bccd": ("bccd/yolov6-a.json.gz", "bccd/gt.json.gz"),
    "bccd-b": ("bccd/yolov6-b.json.gz", "bccd/gt.json.gz"),
    "elevator": ("elevator/cascade-mask-rcnn.json.gz", "elevator/gt.json.gz"),
    **{name: (f"kaist/{name}.json.gz", "kaist/gt.json.gz") for name in ("mbnet", "mlpd", "msds-rcnn")},
    **{
        f"rsna-{name}-{seed}": (f"rsna/val-{name}-{seed}.json.gz", "rsna/val-gt.json.gz")
        for name in ("frcnn", "yolo11s")
        for seed in (17, 42, 137)
    },
}
WITH_IMAGES = "coco/val2017-2899.json.gz"
BOX_KEYS = ("image_id", "category_id", "bbox")

Rows = list[dict[str, Any]]
Truth = dict[str, Any]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=DATA)
    return parser


def files_of(data: Path, name: str) -> tuple[Path, Path]:
    """A detector's results and their ground truth."""
    if name in FIELD_FILES:
        return data / "field" / FIELD_FILES[name][0], data / "field" / FIELD_FILES[name][1]
    if name in VOC_FILES:
        return data / f"voc/detections/{name}.json.gz", data / "voc/test2007.json.gz"
    truths = {"yolo11n": WITH_IMAGES, "detr-r50": "coco/val2017-800.json.gz"}
    return data / f"coco/detections/{name}.json.gz", data / truths.get(name, "coco/val2017.json.gz")


def as_coco(detections: Path, gt: Path) -> tuple[Rows, Truth, np.ndarray]:
    """Files of any format as plain COCO results and labels, with each image's group of related images."""
    aligned = align(read_detections(detections), read_ground_truth(gt))
    truth, rows = with_groups(aligned.truth, None), aligned.in_pixels(aligned.detections)
    results = _table((*BOX_KEYS, "score"), rows.image, rows.label, rows.xywh, rows.score)
    return results, coco_labels(truth), truth.images.groups


def coco_labels(truth: GroundTruth) -> Truth:
    """With positions for ids."""
    images = (np.arange(len(truth.images)), np.array(truth.images.file_names), *truth.images.sizes.T)
    boxes = (truth.image, truth.label, truth.xywh, truth.area, truth.crowd * 1, np.arange(len(truth)) + 1)
    return {
        "images": _table(("id", "file_name", "width", "height"), *images),
        "categories": [{"id": c, "name": name} for c, name in enumerate(truth.classes.names)],
        "annotations": _table((*BOX_KEYS, "area", "iscrowd", "id"), *boxes),
    }


def _table(names: tuple[str, ...], *columns: np.ndarray) -> Rows:
    return [dict(zip(names, row, strict=True)) for row in zip(*(c.tolist() for c in columns), strict=True)]


def read(path: Path) -> Any:
    return msgspec.json.decode(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    )


def write(path: Path, content: Any) -> Path:
    path.write_bytes(msgspec.json.encode(content))
    return path


def image_ids(truth: Truth) -> list[int]:
    return sorted(image["id"] for image in truth["images"])


def only(rows: Rows, truth: Truth, ids: Collection[int]) -> tuple[Rows, Truth]:
    wanted = set(ids)
    images = [image for image in truth["images"] if image["id"] in wanted]
    boxes = [box for box in truth["annotations"] if box["image_id"] in wanted]
    return [row for row in rows if row["image_id"] in wanted], truth | {
        "images": images,
        "annotations": boxes,
    }


def thirds(rows: Rows, truth: Truth) -> tuple[tuple[Rows, Truth], tuple[Rows, Truth]]:
    """Two thirds to fit on, and every third image, in order of id, to score on."""
    ids = image_ids(truth)
    return only(rows, truth, set(ids) - set(ids[::3])), only(rows, truth, ids[::3])


def average_precision(truth: Truth, rows: Rows) -> float:
    """In points."""
    with redirect_stdout(io.StringIO()):
        labelled = COCO()
        labelled.dataset = {"info": {}} | truth
        labelled.createIndex()
        evaluation = COCOeval(labelled, labelled.loadRes([dict(row) for row in rows]), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return 100 * precision[precision >= 0].mean()


def interval(report: dict) -> str:
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(
        *(100 * report["gain"][key] for key in ("AP", "low", "high"))
    )


def header(*titles: str) -> None:
    line(*titles)
    print("|" + "---|" * len(titles))


def line(*cells: object) -> None:
    """A row of a Markdown table. Numbers are gains."""
    print("|", " | ".join(f"{c:+.2f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)
