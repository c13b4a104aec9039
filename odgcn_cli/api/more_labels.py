"""Which labelled images without detections the `hkrm` stage learns from."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ground_truth.reader import find_data_yaml, read_ground_truth
from odgcn_cli.formats.ground_truth.train_overlap import identical
from odgcn_cli.formats.ground_truth.yolo_splits import DataYaml
from odgcn_cli.formats.ids import positions, some
from odgcn_cli.formats.images import locate_table, open_image
from odgcn_cli.refiner.pixels.fitting import MOST_IMAGES
from odgcn_cli.refiner.pixels.more_labels import joined
from odgcn_cli.refiner.validation.related import find_groups
from odgcn_cli.structures import Classes, GroundTruth, Images, Ints

log = logging.getLogger(__name__)

FOR_EACH_IMAGE, LEAST_CAP = 6, 500  # so that the time stays in proportion to the images with detections
LEAST_IMAGES, MOST_OBJECTS = 20, 60_000


def read_more_labels(
    given: str | Path | None, gt: Path, truth: GroundTruth, folder: Path, pattern: str | None
) -> GroundTruth | None:
    """`given`, or else the train split of `gt`. `truth` is held out, and its images are in `folder`.

    The result has `truth`'s classes, is in pixels, and names its images by their paths.
    """
    if given is not None:
        return None if given == "none" else _usable(Path(given), truth, folder, pattern)
    data_yaml = find_data_yaml(gt)
    if len(truth.images) >= MOST_IMAGES or not (data_yaml and DataYaml(data_yaml).available_images("train")):
        return None
    try:
        return _usable(data_yaml, truth, folder, pattern)
    except InputError as error:  # nobody asked for this split, so it must not stop the run
        log.warning(f"The train split is not learned from. {error}")
        return None


def with_classes(truth: GroundTruth, classes: Classes) -> GroundTruth:
    """By name. Boxes of other classes go."""
    label = truth.label
    if truth.classes != classes:
        names, wanted = ([name.casefold() for name in each.names] for each in (truth.classes, classes))
        label = positions(names, wanted)[label]
    return replace(truth, classes=classes, label=label, federated=None)[label >= 0]


def _usable(path: Path, held_out: GroundTruth, folder: Path, pattern: str | None) -> GroundTruth | None:
    read = read_ground_truth(path, "train" if find_data_yaml(path) else "val")
    more = with_classes(read, held_out.classes)
    if not more.class_counts().any():
        raise InputError(
            f"{path} has no box of the ground truth's classes ({some(held_out.classes.names)}); its own are "
            f"{some(read.classes.names)}."
        )
    paths = _locate(path, more.images, folder)
    labelled = np.unique(more.image[~more.crowd])
    present = labelled[[paths[i] is not None for i in labelled]]
    groups = find_groups(joined(held_out, more), pattern)
    related = np.isin(groups[len(held_out.images) :], groups[: len(held_out.images)])
    copies = identical(list(filter(None, paths)), list(filter(None, locate_table(folder, held_out.images))))
    unrelated = present[~related[present] & np.array([paths[i] not in copies for i in present], bool)]
    count = len(held_out.images)
    chosen = _rarest_first(more, unrelated, min(max(FOR_EACH_IMAGE * count, LEAST_CAP), MOST_IMAGES - count))
    usable = _opened(more.only_images(chosen), [Path(paths[i] or "") for i in chosen], folder)
    used = len(usable.images)
    left_out = {
        "are not there": len(labelled) - len(present),
        "are copies of, or frames beside, images that are held out": len(present) - len(unrelated),
        "are more than are worth the time": len(unrelated) - len(chosen),
        "cannot be read": len(chosen) - used,
    }
    reasons = "".join(f"; {images:,} {why}" for why, images in left_out.items() if images)
    if used < LEAST_IMAGES:
        log.info(f"{path} has {used} more labelled images, which are too few to learn from{reasons}.")
        return None
    log.info(
        f"The hkrm stage also learns from {used:,} labelled images of {path}{reasons}. "
        "--more-labels none turns this off."
    )
    return usable


def _locate(path: Path, images: Images, folder: Path) -> list[Path | None]:
    """Where the labels say, else beside them as Roboflow exports them, else among the other images."""
    beside = [path.parent / name if name else None for name in images.file_names]
    if not images.folder and any(file and file.is_file() for file in beside):
        return [file if file and file.is_file() else None for file in beside]
    paths = locate_table(images.folder or folder, images)
    if not any(paths):
        names = some([name or id_ for id_, name in zip(images.ids, images.file_names, strict=True)])
        raise InputError(
            f"None of the images of {path} ({names}) is beside it or in {folder}. Give an --images folder "
            "that holds both sets; they may be in folders below it."
        )
    return paths


def _rarest_first(truth: GroundTruth, images: Ints, most: int) -> Ints:
    """A draw of at most `most` of the images, which favours those that have a rare class."""
    objects, rarity = truth[~truth.crowd], np.zeros(len(truth.images))
    np.maximum.at(rarity, objects.image, truth.class_counts()[objects.label] ** -0.5)
    wait = np.random.default_rng(0).exponential(size=len(images)) / rarity[images]
    drawn = images[np.argsort(wait)][: max(most, 0)]
    return np.sort(drawn[np.cumsum(np.bincount(objects.image)[drawn]) <= MOST_OBJECTS])


def _opened(truth: GroundTruth, paths: Sequence[Path], folder: Path) -> GroundTruth:
    """Without the images that cannot be decoded, and with the size of each."""
    sizes = np.full((len(paths), 2), np.nan)
    for i, path in enumerate(paths):
        try:
            sizes[i] = open_image(path).size
        except InputError as error:
            log.debug(error)
    readable = np.flatnonzero(sizes[:, 0] > 0)
    sizes = np.where(truth.images.sizes > 0, truth.images.sizes, sizes)  # they may label a resized copy
    xywh = truth.xywh * np.tile(sizes, 2)[truth.image] if truth.xywh.max(initial=0) <= 2 else truth.xywh
    images = Images(truth.images.ids, tuple(str(path.absolute()) for path in paths), sizes, folder)
    return replace(truth, images=images, xywh=xywh).only_images(readable)
