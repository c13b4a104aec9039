"""Building ground truth from formats that keep one file of labels an image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odgcn_cli.formats.ids import in_order
from odgcn_cli.structures import Classes, Floats, GroundTruth, Id, Images


@dataclass(frozen=True)
class LabelledImage:
    file_name: str
    size: tuple[float, float]
    labels: list[int]
    xywh: Floats  # (boxes, 4) in pixels
    crowd: list[bool]


def assemble(by_id: dict[Id, LabelledImage], classes: Classes, folder: Path | None) -> GroundTruth:
    ids = in_order(by_id)
    images = [by_id[id_] for id_ in ids]
    sizes = np.array([image.size for image in images], float).reshape(-1, 2)
    xywh = np.concatenate([np.empty((0, 4)), *(image.xywh for image in images)])
    return GroundTruth(
        images=Images(tuple(ids), tuple(image.file_name for image in images), sizes, folder),
        classes=classes,
        image=np.repeat(np.arange(len(images)), [len(image.labels) for image in images]),
        label=np.array([label for image in images for label in image.labels], np.int64),
        xywh=xywh,
        area=xywh[:, 2] * xywh[:, 3],
        crowd=np.array([crowd for image in images for crowd in image.crowd], bool),
    )
