"""One split of a YOLO data.yaml as ground truth: the images and boxes that Ultralytics' loader gives."""

import logging
import math
import os
import re
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.conventions import to_xywh
from odgcn_cli.formats.detections.yolo_lines import BOX
from odgcn_cli.formats.detections.yolo_text import NO_BOX, cxcywh_around, read_lines
from odgcn_cli.formats.file_names import as_text
from odgcn_cli.formats.ground_truth.per_image import LabelledImage, assemble
from odgcn_cli.formats.ground_truth.yolo_splits import DataYaml, ImageFolder, existing
from odgcn_cli.formats.ids import ids_from_stems
from odgcn_cli.formats.images import image_size
from odgcn_cli.formats.limits import check_class_count
from odgcn_cli.structures import Classes, GroundTruth

log = logging.getLogger(__name__)

SLACK = 0.01  # how far outside 0..1 Ultralytics lets a number lie
SMALLEST_SIDE = 10  # Ultralytics takes a smaller image for corrupt

Row = tuple[float, ...]


def read_yolo_dataset(path: Path, split: str) -> GroundTruth:
    data = DataYaml(path)
    classes, contents = _classes(data), data.split(split)
    pictures = contents.images()
    if not pictures:
        raise InputError(f"{path}: the {split} split ({', '.join(data.entries(split))}) holds no images.")
    if contents.relocated:
        log.info("%s: %s", path, contents.relocated[0])
    folders = [folder for folder in contents.folders if folder.names]
    root = Path(os.path.commonpath([folder.path for folder in folders]))
    label_files = {
        folder.path / name: file for folder in folders for name, file in _label_files(folder).items()
    }
    if not label_files:
        expected = _label_folder(folders[0].path) / Path(folders[0].names[0]).with_suffix(".txt")
        log.warning("The %s split has no label files, such as %s.", split, expected)
    if odd := [file for image, file in label_files.items() if file.name != f"{image.stem}.txt"]:
        log.info("Label files such as %s are matched to images in any case, as on Windows.", odd[0].name)

    reader = _LabelReader(classes, data.config.kpt_shape)
    images, faults = {}, []
    for id_, picture in zip(ids_from_stems(pictures, root), pictures, strict=True):
        try:
            size = _size(picture)
            labels, cxcywh = reader.read(label_files[picture]) if picture in label_files else ([], [])
        except InputError as error:
            faults.append(error)
            continue
        xywh = to_xywh(np.array(cxcywh).reshape(-1, 4), "cxcywh") * (*size, *size)
        name = as_text(picture.relative_to(root).as_posix())
        images[id_] = LabelledImage(name, size, labels, xywh, [False] * len(labels))
    if faults and not any(image.labels for image in images.values()):
        raise faults[0]
    if faults:
        log.warning(
            "Left out %d of the %d images, as Ultralytics does. %s", len(faults), len(pictures), faults[0]
        )
    if reader.repeats:
        log.info("%d label lines repeat another, and count once, as in Ultralytics.", reader.repeats)
    return replace(assemble(images, classes, root), from_data_yaml=True)


def _classes(data: DataYaml) -> Classes:
    config = data.config
    check_class_count(data.path, len(config.names or ()) or config.nc or 0)
    names = config.names or [f"class_{id_}" for id_ in range(config.nc or 0)]
    if not names:
        raise InputError(f"{data.path} has no `names`, the list of its classes.")
    ids, texts = zip(*(sorted(names.items()) if isinstance(names, dict) else enumerate(names)), strict=True)
    return Classes(ids, texts)


def _size(picture: Path) -> tuple[int, int]:
    size = image_size(picture)
    if min(size) < SMALLEST_SIDE:
        raise InputError(f"{picture} is under {SMALLEST_SIDE} pixels on a side.")
    return size


def _label_folder(images: Path, flags: int = 0) -> Path:
    """Where the last `images` in the path becomes `labels`; the same folder if there is none."""
    return Path(re.sub(r"^(.*)/images/", r"\1/labels/", f"{images.as_posix()}/", flags=flags))


def _label_files(folder: ImageFolder) -> dict[str, Path]:
    """By image name. From where Ultralytics looks, or else from the first likely place that has any."""
    wanted = {name: name.rpartition(".")[0] + ".txt" for name in folder.names}
    places = [
        _label_folder(each, flags) for flags in (0, re.IGNORECASE) for each in (folder.resolved, folder.path)
    ]
    for place in filter(None, map(existing, dict.fromkeys([*places, folder.path]))):
        names = set(os.listdir(place)) if place.is_dir() else set()  # noqa: PTH208, no Path for each
        # 1.TXT is 1.txt on Windows and Macs, but a.txt is not A.jpg's if there is an a.jpg too.
        spare = {name.casefold(): name for name in names.difference(wanted.values())}
        spelt = {
            image: name if name in names else spare.get(name.casefold()) for image, name in wanted.items()
        }
        if files := {image: place / name for image, name in spelt.items() if name}:
            return files
    return {}


class _LabelReader:
    """Refuses the files that Ultralytics' `verify_image_label` does."""

    def __init__(self, classes: Classes, kpt_shape: list[int] | None) -> None:
        self.label_of: dict[object, int] = {id_: label for label, id_ in enumerate(classes.ids)}
        self.pose_width = BOX + math.prod(kpt_shape) if kpt_shape else None
        self.point_width = kpt_shape[-1] if kpt_shape else 2
        self.repeats = 0

    def read(self, file: Path) -> tuple[list[int], list[Row]]:
        """Each object's label and normalised cxcywh."""
        lines, boxes = list(read_lines(file)), dict[Row, Row]()
        for number, line, values in lines:
            try:
                boxes[tuple(values)] = self._box(tuple(values))
            except ValueError as error:
                raise InputError(f"{file}: line {number}, {line[:80]!r}, {error}.") from None
        if not self.pose_width and len({len(row) == BOX for row in boxes}) > 1:
            raise InputError(f"{file} mixes boxes and polygons.")
        self.repeats += len(lines) - len(boxes)
        return [self.label_of[row[0]] for row in boxes], list(boxes.values())

    def _box(self, row: Row) -> Row:
        if len(row) < BOX:
            raise ValueError(NO_BOX)
        if not math.isfinite(sum(row)):
            raise ValueError("has a number that is not finite")
        if row[0] not in self.label_of:
            raise ValueError(f"has class {row[0]:g}, but `names` lists {len(self.label_of)} classes, from 0")
        if len(row) == BOX:
            box = checked = row[1:]
        elif len(row) == self.pose_width:
            box = row[1:BOX]
            points = batched(row[BOX:], self.point_width, strict=True)
            labelled = [*point[:2] for point in points if all(point[2:])]  # the others may lie anywhere
            checked = (*box, *labelled)
        elif self.pose_width:
            raise ValueError(f"has {len(row)} numbers, where `kpt_shape` asks for {self.pose_width}")
        elif len(row) % 2:
            box = checked = tuple(cxcywh_around(row[1:]))
        else:
            raise ValueError(
                "is neither a box nor a polygon. If its last number is a confidence, these are detections, "
                "not labels"
            )
        if max(checked) > 1 + SLACK or min(checked) < -SLACK:
            raise ValueError("is not normalised; YOLO labels lie in 0..1")
        if box[2] < 0 or box[3] < 0:
            raise ValueError("has a negative size")
        return box
