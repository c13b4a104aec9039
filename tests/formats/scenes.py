"""A simulated detector on simulated scenes, and its rows in each format that is read."""

import csv
import io
import json
from functools import cache

import numpy as np

from tests.formats.samples import in_layout, save

SIZES = ((640, 480), (500, 375), (427, 640), (1280, 720), (800, 800))
NAMES = ("cat", "dog", "bird")


@cache
def scenes(images=60, sizes=SIZES, objects=4):
    """Ground truth and rows. Shared between tests, so never changed in place."""
    rng = np.random.default_rng(0)
    truth = {
        "images": [],
        "annotations": [],
        "categories": [{"id": c, "name": n} for c, n in enumerate(NAMES)],
    }
    rows = []
    for place in range(images):
        id_, size = 7 * place + 3, np.array(sizes[place % len(sizes)])
        truth["images"].append(
            {"id": id_, "file_name": f"{id_:012d}.jpg", "width": int(size[0]), "height": int(size[1])}
        )
        for number in range(objects + 2):
            extent = rng.uniform(0.2, 0.7, 2) * size / objects**0.5
            box = np.concatenate([rng.uniform(0.05, 0.95, 2) * (size - extent), extent])
            row = {"image_id": id_, "category_id": int(rng.integers(3)), "bbox": box.round(2).tolist()}
            if real := number < objects:
                truth["annotations"].append(row)
            seen = (box + rng.normal(0, 0.04, 4) * np.tile(extent, 2)).round(2).tolist()
            rows.append({**row, "bbox": seen, "score": round(rng.uniform(0.02, 0.6) + 0.39 * real, 4)})
    return truth, rows


def by_image(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row["image_id"], []).append(row)
    return groups


def corners(row):
    x, y, w, h = row["bbox"]
    return [x, y, x + w, y + h]


def lists(rows, keys=("boxes", "scores", "labels")):
    columns = ([corners(r) for r in rows], [r["score"] for r in rows], [r["category_id"] for r in rows])
    return dict(zip(keys, columns, strict=True))


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def as_csv(folder, truth, rows):
    cells = [[row["image_id"], row["category_id"], *corners(row), row["score"]] for row in rows]
    return save(folder / "dets.csv", table([["image", "class", "x1", "y1", "x2", "y2", "score"], *cells]))


def as_records(folder, truth, rows):
    records = [{"image_id": id_, **lists(group)} for id_, group in by_image(rows).items()]
    return save(folder / "dets.json", records)


def as_text_files(folder, truth, rows):
    for id_, group in by_image(in_layout(truth, rows, "cxcywh", normalised=True)).items():
        lines = (" ".join(map(str, [row["category_id"], *row["bbox"], row["score"]])) for row in group)
        save(folder / "labels" / f"{id_:012d}.txt", "\n".join(lines))
    return folder / "labels"


FORMATS = {
    "json": lambda folder, truth, rows: save(folder / "dets.json", rows),
    "lines": lambda folder, truth, rows: save(folder / "dets.jsonl", "\n".join(map(json.dumps, rows))),
    "csv": as_csv,
    "by image": as_records,
    "yolo": as_text_files,
}
