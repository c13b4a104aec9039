"""What `train` learns from: one or more files or detectors, as one table of rows beside their labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.alignment.aligned import Aligned, align
from odgcn_cli.alignment.image_joins import RULES, join_images
from odgcn_cli.alignment.placement import Misfit
from odgcn_cli.alignment.source_order import distinct_names, signature
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.api.drift import percentiles, usual_distance
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.detectors import DetectorSettings, Overrides, is_detector
from odgcn_cli.detectors.settings import PLAIN
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.ground_truth.train_overlap import without_training_images
from odgcn_cli.formats.ids import positions
from odgcn_cli.refiner.model_file import Source
from odgcn_cli.refiner.validation.folds import FOLDS
from odgcn_cli.structures import Detections, GroundTruth, Images, Ints

if TYPE_CHECKING:
    from odgcn_cli.api.view_trial import ViewTrial

log = logging.getLogger(__name__)

MAX_SOURCES = 100


@dataclass(frozen=True)
class Input:
    name: str
    aligned: Aligned
    detector: DetectorSettings | None = None


def read_files(
    specs: Sequence[str], gt: Path, split: str | None, stated: Stated
) -> tuple[GroundTruth, dict[str, Aligned]]:
    """The labels to train on, and those of the sources that are files."""
    if not 0 < len(specs) <= MAX_SOURCES:
        raise InputError(f"Give from 1 to {MAX_SOURCES} detections files or detectors, not {len(specs)}.")
    paths = [spec for spec in dict.fromkeys(specs) if not is_detector(spec)]
    if not paths:
        return without_training_images(read_ground_truth(gt, split or "val"), gt, split or "val"), {}
    files: dict[str, Aligned] = {}
    misfits: dict[str, Misfit] = {}
    first = None
    for path in paths:
        try:
            files[path] = (
                _beside(first, path, stated) if first else read_aligned(Path(path), gt, split, stated)
            )
            first = first or files[path]
        except Misfit as error:
            misfits[path] = error
    if first is None:
        raise misfits[paths[0]]
    for path, misfit in misfits.items():  # one broken source must not stop the others
        log.warning(f"{misfit} It is read as it stands, and fusion will learn to ignore it.")
        files[path] = _beside(first, path, Stated(boxes="xywh", class_ids="id", image_ids="id"))
    truth = without_training_images(first.truth, gt, first.split)
    return truth, {path: aligned.on_images_of(truth) for path, aligned in files.items()}


def _beside(first: Aligned, path: str, stated: Stated) -> Aligned:
    return align(read_detections(Path(path)), first.whole_truth, replace(stated, covered_only=False))


def run_detectors(
    specs: Sequence[str],
    truth: GroundTruth,
    files: dict[str, Aligned],
    images: Path | None,
    overrides: Overrides,
    device: str | None,
) -> list[Input]:
    """Every source in order, with those that are not among `files` detected now."""
    return [
        Input(name, files[spec])
        if spec in files
        else Input(name, *Labelled(spec, truth, images, overrides, device).aligned())
        for spec, name in zip(specs, distinct_names(specs), strict=True)
    ]


def run_views(
    spec: str, labelled: Labelled, budget: float, reserved: float, seed: int
) -> tuple[list[Input], ViewTrial | None]:
    """One detector, and then the views of it that do best within the budget, less what is `reserved`."""
    from odgcn_cli.api.view_trial import ViewTrial  # this brings torch

    truth, [name] = labelled.truth, distinct_names([spec])
    plain = Input(name, *labelled.aligned())
    if len(np.unique(plain.aligned.detections.image)) < FOLDS or not truth.class_counts().any():
        return [plain], None  # training will say what is wrong
    trial = ViewTrial(labelled, plain.aligned.detections, budget, reserved, seed)
    first = Input(name, *labelled.aligned(trial.first)) if trial.views and trial.first != PLAIN else plain
    return [first, *(Input(f"{name}, {view}", *labelled.aligned(view)) for view in trial.views)], trial


def stacked(inputs: Sequence[Input]) -> Detections:
    """The rows of all, in the first one's coordinates."""
    first, *others = (each.aligned for each in inputs)
    moved = (first.from_pixels(other.in_pixels(other.detections)) for other in others)
    return Detections.stack([first.detections, *moved]) if others else first.detections


def described(inputs: Sequence[Input], groups: Ints) -> tuple[Source, ...]:
    """What a model keeps of each source, to read its later rows and to recognise them."""
    sources = tuple(
        Source(
            name=each.name,
            convention=each.aligned.convention,
            detector=each.detector,
            score_percentiles=percentiles(each.aligned.detections.score),
            score_spread=usual_distance(each.aligned.detections, groups),
            signature=signature(each.aligned.detections),
            image_rule="id" if each is inputs[0] else _rule_between(inputs[0].aligned, each.aligned),
        )
        for each in inputs
    )
    for source in sources:
        if source.image_rule is None:
            log.warning(
                f"{source.name} names its images unlike {sources[0].name}; `refine` needs one kind of id."
            )
    return sources


def _rule_between(first: Aligned, other: Aligned) -> str | None:
    """A rule that joins the images of two files, without ground truth, as they were joined through it."""
    (mine, my_place), (theirs, their_place) = _own_images(other), _own_images(first)
    wanted = positions(my_place.tolist(), [place if place >= 0 else None for place in their_place.tolist()])
    known = my_place >= 0
    return next((rule for rule in RULES if (join_images(mine, theirs, rule) == wanted)[known].all()), None)


def _own_images(aligned: Aligned) -> tuple[Images, Ints]:
    """The images as a source names them, and the place of each among the labelled ones."""
    if aligned.file_images is None:
        return aligned.truth.images, positions(aligned.truth.images.ids, aligned.whole_truth.images.ids)
    return aligned.file_images, np.asarray(aligned.placement.join)
