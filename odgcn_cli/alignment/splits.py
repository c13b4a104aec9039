"""Reading a detections file together with its ground truth, on the split that it is for."""

import logging
from dataclasses import replace
from pathlib import Path

from odgcn_cli.alignment.aligned import NOTHING_STATED, Aligned, align
from odgcn_cli.alignment.placement import Misfit, Placement, place
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import find_data_yaml, read_ground_truth
from odgcn_cli.structures import GroundTruth

log = logging.getLogger(__name__)

SPLITS = ("val", "test", "train")  # in the order that they are tried


def read_aligned(
    detections: Path, gt: Path, split: str | None = None, stated: Stated = NOTHING_STATED
) -> Aligned:
    """Without a `split`, that of a data.yaml which the detections fit. The result's `split` names it."""
    if split is not None or not find_data_yaml(gt):
        split = split or SPLITS[0]
        file = read_detections(detections)
        return replace(align(file, read_ground_truth(gt, split), stated), split=split)
    file = read_detections(detections)
    split, truth, placement = _fitting_split(file, gt, stated)
    if split != SPLITS[0]:
        log.info(f"{detections} is for the {split} split of {gt}, so that is used (--split {split}).")
    return replace(align(file, truth, stated, placement=placement), split=split)


def _fitting_split(
    file: DetectionFile, gt: Path, stated: Stated
) -> tuple[str, GroundTruth, Placement | None]:
    doubtful: list[tuple[str, GroundTruth, Placement | None]] = []
    errors: list[tuple[int, InputError]] = []  # the lower the number, the more it tells
    for split in SPLITS:
        try:
            truth = read_ground_truth(gt, split)
        except InputError as error:  # a data.yaml often lists a split that was never copied
            errors.append((1 if split == SPLITS[0] else 3, error))
            continue
        if not (len(truth) and len(file)):
            doubtful += [(split, truth, None)] if split == SPLITS[0] else []
            continue
        try:
            placement = place(file, truth, stated, None)
        except InputError as error:
            errors.append((2 if isinstance(error, Misfit) else 0, error))
            continue
        shared = 2 * len(placement.covered) >= min(len(file.image_ids), len(truth.images))
        if shared and not placement.doubtful:
            return split, truth, placement
        doubtful.append((split, truth, placement))
    if doubtful:
        return doubtful[0]
    raise min(errors, key=lambda each: each[0])[1]
