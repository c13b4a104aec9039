"""The test split, written as COCO or LVIS JSON for `odgcn detect --gt` and `odgcn eval`."""

from pathlib import Path
from typing import Any

import msgspec

from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import GroundTruth

HELD_OUT_FILE = "held-out.json"


def write_held_out(folder: Path, truth: GroundTruth) -> None:
    class_ids, (widths, heights) = truth.classes.ids, truth.images.sizes.T.tolist()
    images = _records(id=truth.images.ids, file_name=truth.images.file_names, width=widths, height=heights)
    categories = _records(id=class_ids, name=truth.classes.names)
    annotations = _records(
        id=range(1, len(truth) + 1),
        image_id=[truth.images.ids[image] for image in truth.image],
        category_id=[class_ids[label] for label in truth.label],
        bbox=truth.xywh.tolist(),
        area=truth.area.tolist(),
        iscrowd=truth.crowd.astype(int).tolist(),
    )
    if lvis := truth.federated:
        lists = {"neg_category_ids": lvis.negative, "not_exhaustive_category_ids": lvis.not_exhaustive}
        for field, keys in lists.items():
            for image in images:
                image[field] = []
            for key in keys.tolist():
                images[key // len(class_ids)][field].append(class_ids[key % len(class_ids)])
        for category, frequency in zip(categories, lvis.frequency, strict=True):
            category["frequency"] = frequency
    content = {"images": images, "categories": categories, "annotations": annotations}
    with replacing(folder / HELD_OUT_FILE) as scratch:
        scratch.write_bytes(msgspec.json.encode(content))


def _records(**columns: Any) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
