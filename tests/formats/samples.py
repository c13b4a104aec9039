"""The two-image fixture, and the alterations that users' tools make to a clean file."""

import gzip
import json
import random
from functools import cache

from odgcn_cli.alignment.aligned import align
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth


def fixture_truth():
    return {
        "info": {},
        "images": [
            {"id": i, "file_name": f"{name}.jpg", "width": 100, "height": 100}
            for i, name in ((1, "a"), (2, "b"))
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 30, 40], "area": 1200, "iscrowd": 0},
            {"id": 2, "image_id": 2, "category_id": 2, "bbox": [50, 20, 20, 20], "area": 400, "iscrowd": 0},
        ],
    }


def fixture_rows():
    return [
        {"image_id": 1, "category_id": 1, "bbox": [10, 10, 30, 40], "score": 0.9},
        {"image_id": 2, "category_id": 2, "bbox": [50, 20, 20, 20], "score": 0.8},
    ]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@cache
def load(path):
    """Shared between tests, so never changed in place."""
    return json.loads(gzip.decompress(path.read_bytes()))


def part(truth, rows, count, seed=None):
    """The first `count` images, or a random few, with their boxes and rows."""
    images = truth["images"][:count] if seed is None else random.Random(seed).sample(truth["images"], count)
    ids = {image["id"] for image in images}
    boxes = [box for box in truth["annotations"] if box["image_id"] in ids]
    return {**truth, "images": images, "annotations": boxes}, [row for row in rows if row["image_id"] in ids]


def aligned(folder, truth, rows, **stated):
    file = read_detections(save(folder / "dets.json", rows))
    return align(file, read_ground_truth(save(folder / "gt.json", truth)), Stated(**stated))


def changed(rows, **fields):
    """The rows, with each field set to a function of the row."""
    return [{**row, **{name: value(row) for name, value in fields.items()}} for row in rows]


def renumbered(rows, ids):
    return changed(rows, category_id=lambda row: ids.get(row["category_id"], row["category_id"]))


def ranks(truth, first=0):
    return {each["id"]: rank for rank, each in enumerate(truth["categories"], first)}


def shuffled_ids(truth):
    ids = [each["id"] for each in truth["categories"]]
    return dict(zip(ids, random.Random(1).sample(ids, len(ids)), strict=True))


def alphabetical_ids(truth):
    by_name = sorted(truth["categories"], key=lambda each: each["name"])
    return {each["id"]: rank for rank, each in enumerate(by_name)}


def in_layout(truth, rows, layout, normalised=False):
    sizes = {image["id"]: (image["width"], image["height"]) for image in truth["images"]}

    def box(row):
        width, height = sizes[row["image_id"]] if normalised else (1, 1)
        x, y, w, h = (value / size for value, size in zip(row["bbox"], (width, height) * 2, strict=True))
        return {
            "xywh": [x, y, w, h],
            "xyxy": [x, y, x + w, y + h],
            "cxcywh": [x + w / 2, y + h / 2, w, h],
            "yxyx": [y, x, y + h, x + w],
        }[layout]

    return changed(rows, bbox=box)


def with_truth_classes(truth, ids, extra=()):
    categories = [*extra, *({**each, "id": ids[each["id"]]} for each in truth["categories"])]
    return {**truth, "categories": categories, "annotations": renumbered(truth["annotations"], ids)}


def with_own_image_ids(truth):
    """The ground truth numbers its images 1..N, as labelling tools do."""
    ids = {
        image["id"]: place for place, image in enumerate(sorted(truth["images"], key=lambda i: i["id"]), 1)
    }
    return {
        **truth,
        "images": changed(truth["images"], id=lambda image: ids[image["id"]]),
        "annotations": changed(truth["annotations"], image_id=lambda box: ids[box["image_id"]]),
    }


def spelt(rows, pattern):
    return changed(rows, image_id=lambda row: pattern.format(row["image_id"]))


def with_names(truth, rows, ids):
    names = {each["id"]: each["name"] for each in truth["categories"]}
    return renumbered(changed(rows, category_name=lambda row: names[row["category_id"]]), ids)


PARENT = {"id": 0, "name": "objects", "supercategory": "none"}

# Each takes the clean ground truth and rows, and gives the altered ones.
ALTERATIONS = {
    "classes from 0": lambda truth, rows: (truth, renumbered(rows, ranks(truth))),
    "classes from 1": lambda truth, rows: (truth, renumbered(rows, ranks(truth, 1))),
    "classes one too low": lambda truth, rows: (
        truth,
        changed(rows, category_id=lambda r: r["category_id"] - 1),
    ),
    "classes one too high": lambda truth, rows: (
        truth,
        changed(rows, category_id=lambda r: r["category_id"] + 1),
    ),
    "empty parent class": lambda truth, rows: (
        with_truth_classes(truth, ranks(truth, 1), [PARENT]),
        renumbered(rows, ranks(truth)),
    ),
    "right names, own ids": lambda truth, rows: (truth, with_names(truth, rows, ranks(truth))),
    "file stems": lambda truth, rows: (with_own_image_ids(truth), spelt(rows, "{:012d}")),
    "numeric stems": lambda truth, rows: (with_own_image_ids(truth), rows),
    "file names": lambda truth, rows: (with_own_image_ids(truth), spelt(rows, "{:012d}.jpg")),
    "corners": lambda truth, rows: (truth, in_layout(truth, rows, "xyxy")),
    "normalised": lambda truth, rows: (truth, in_layout(truth, rows, "xywh", normalised=True)),
    "percent": lambda truth, rows: (truth, changed(rows, score=lambda row: row["score"] * 100)),
    "all at once": lambda truth, rows: (
        with_own_image_ids(truth),
        changed(
            spelt(
                renumbered(in_layout(truth, rows, "yxyx", normalised=True), ranks(truth)),
                "D:\\val\\{:012d}.JPG",
            ),
            score=lambda row: row["score"] * 100,
        ),
    ),
}
