"""The test split, written as COCO or LVIS JSON for `odgcn detect --gt` and `odgcn eval`."""

from pathlib import Path
from typing import Any

import msgspec

from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import GroundTruth

HELD_OUT_FILE = "held-out.json"


def write_held_out(folder: Path, truth: GroundTruth) -> None:
    image_ids, class_ids = truth.images.ids, truth.classes.ids
    images: list[dict[str, Any]] = [
        {"id": id_, "file_name": name, "width": width, "height": height}
        for id_, name, (width, height) in zip(
            image_ids, truth.images.file_names, truth.images.sizes.tolist(), strict=True
        )
    ]
    categories = [{"id": id_, "name": name} for id_, name in zip(class_ids, truth.classes.names, strict=True)]
    columns = (truth.image, truth.label, truth.xywh, truth.area, truth.crowd.astype(int))
    annotations = [
        {
            "id": n,
            "image_id": image_ids[i],
            "category_id": class_ids[c],
            "bbox": xywh,
            "area": area,
            "iscrowd": crowd,
        }
        for n, (i, c, xywh, area, crowd) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True), 1
        )
    ]
    if lvis := truth.federated:
        for field, keys in (
            ("neg_category_ids", lvis.negative),
            ("not_exhaustive_category_ids", lvis.not_exhaustive),
        ):
            for image in images:
                image[field] = []
            for key in keys.tolist():
                images[key // len(class_ids)][field].append(class_ids[key % len(class_ids)])
        for category, frequency in zip(categories, lvis.frequency, strict=True):
            category["frequency"] = frequency
    with replacing(folder / HELD_OUT_FILE) as scratch:
        scratch.write_bytes(
            msgspec.json.encode({"images": images, "categories": categories, "annotations": annotations})
        )
