"""Ground truth in any format, and the checks that all formats share."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ground_truth.coco import read_coco
from odgcn_cli.formats.limits import check_box_count, check_class_count
from odgcn_cli.structures import GroundTruth

log = logging.getLogger(__name__)


def read_ground_truth(path: Path, split: str = "val") -> GroundTruth:
    """Read COCO or LVIS JSON, a folder of VOC XML, or one split of a YOLO data.yaml."""
    truth = _read(path, split)
    check_class_count(path, len(truth.classes))
    if not len(truth.images):
        raise InputError(f"{path} lists no images.")
    if len(truth):
        _check_boxes(path, truth)
    # A name that was pasted may hold a no-break space, and would then match no other file's.
    classes = zip(truth.classes.ids, truth.classes.names, strict=True)
    names = tuple(" ".join(name.split()) or str(id_) for id_, name in classes)
    return replace(truth, classes=replace(truth.classes, names=names))


def warn_if_memorised(path: Path, split: str) -> None:
    """For commands that fit or judge a refiner on this split."""
    if split == "train" and find_data_yaml(path):
        log.warning(
            "The detector has memorised the images of the train split, so a refiner learns little that is "
            "true from them, and figures on them flatter. Use --split val or --split test."
        )


def find_data_yaml(path: Path) -> Path | None:
    if path.is_dir():
        if usual := [file for file in (path / "data.yaml", path / "dataset.yaml") if file.is_file()]:
            return usual[0]
        others = [file for file in path.glob("[!.]*.y*ml") if file.suffix in (".yaml", ".yml")]
        voc_files = chain(path.glob("*.[xX][mM][lL]"), path.glob("[Aa]nnotations/*.[xX][mM][lL]"))
        return others[0] if len(others) == 1 and not any(voc_files) else None
    return path if path.suffix.lower() in (".yaml", ".yml") else None


def _read(path: Path, split: str) -> GroundTruth:
    # The other readers need YAML, XML and image libraries, which most runs can do without.
    if data_yaml := find_data_yaml(path):
        from odgcn_cli.formats.ground_truth.yolo_dataset import read_yolo_dataset

        return read_yolo_dataset(data_yaml, split)
    if split != "val":
        log.warning("--split applies to a YOLO data.yaml only; all of %s is used.", path)
    if path.is_dir():
        from odgcn_cli.formats.ground_truth.voc import read_voc

        return read_voc(path)
    return read_coco(path)


def _check_boxes(path: Path, truth: GroundTruth) -> None:
    counts = np.bincount(truth.image)
    check_box_count(path, truth.images.ids[counts.argmax()], int(counts.max()))
    bad = ~np.isfinite(truth.xywh).all(axis=1) | (truth.xywh[:, 2:] < 0).any(axis=1)
    if bad.any():
        box = bad.argmax()
        raise InputError(
            f"{path}: image {truth.images.ids[truth.image[box]]!r} has a box that is not finite or has a "
            f"negative size: {truth.xywh[box].tolist()} as [x, y, width, height]."
        )
    if truth.crowd.all():
        raise InputError(
            f"{path}: every box is marked as crowd (iscrowd, ignore or difficult), so there is nothing to "
            "find. CVAT exports masks that way: set iscrowd to 0."
        )
