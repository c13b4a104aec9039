"""Keeping the images that the detector was trained on out of a refiner's training set."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import compress
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.file_names import ROBOFLOW
from odgcn_cli.formats.ground_truth.reader import find_data_yaml, warn_if_memorised
from odgcn_cli.structures import Floats, GroundTruth

log = logging.getLogger(__name__)

SAMPLE_BYTES = 4096
THUMBNAIL_SIDE = 32
SAME_PICTURE = 0.97  # least correlation of two thumbnails

Group = tuple[list[Path], list[Path]]  # images of the split, and images of `train`, that may be the same


def without_training_images(truth: GroundTruth, path: Path, split: str) -> GroundTruth:
    """`truth`, as read from this path and split, less the images that its data.yaml's `train` also has."""
    warn_if_memorised(path, split)
    data_yaml, folder = find_data_yaml(path), truth.images.folder
    if split == "train" or not data_yaml or not folder:
        return truth
    from odgcn_cli.formats.ground_truth.yolo_splits import DataYaml

    images = [folder / str(name) for name in truth.images.file_names]
    train = DataYaml(data_yaml).available_images("train")
    shared = identical(images, train)
    shared |= _roboflow_copies([image for image in images if image not in shared], train)
    if len(shared) == len(images):
        raise InputError(
            f"{data_yaml}: every image of the {split} split is also in `train`, so the detector has "
            "memorised it. Give images that it has not seen. If it was not in fact trained on these, take "
            "`train` out of the file."
        )
    if not shared:
        return truth
    log.warning(
        "Left out %d of the %d %s images, such as %s: they are also in `train`, so the detector has "
        "memorised them.",
        *(len(shared), len(images), split, min(shared).name),
    )
    return truth.only_images(np.flatnonzero([image not in shared for image in images]))


def identical(images: list[Path], train: list[Path]) -> set[Path]:
    """The same files, links and byte copies. Each test runs only on what the cheaper ones left."""
    groups = _split_by(lambda path: path.stat().st_size, [(images, train)])
    shared = {image for own, _ in _split_by(_inode, groups) for image in own}
    groups = [
        (rest, others) for own, others in groups if (rest := [path for path in own if path not in shared])
    ]
    return shared | {image for own, _ in _split_by(_digest, _split_by(_middle, groups)) for image in own}


def _roboflow_copies(images: list[Path], train: list[Path]) -> set[Path]:
    """Exports of one source picture. Merged projects reuse names, so the pixels must agree too."""
    exported = [image for image in images if _source_name(image)]
    shared: set[Path] = set()
    for own, others in _split_by(_source_name, [(exported, train)] if exported else []):
        thumbnails = np.array([_thumbnail(path) for path in own])
        turned = [np.rot90(side, k, (1, 2)) for side in (thumbnails, thumbnails[:, ::-1]) for k in range(4)]
        correlation = np.tensordot(turned, [_thumbnail(path) for path in others], ((2, 3), (1, 2)))
        shared.update(compress(own, correlation.max(axis=(0, 2)) >= SAME_PICTURE))
    return shared


def _split_by(key: Callable[[Path], Hashable], groups: Iterable[Group]) -> list[Group]:
    """Smaller groups that agree on the key, and still have images on both sides."""
    parts: dict[Hashable, Group] = defaultdict(lambda: ([], []))
    for index, group in enumerate(groups):
        for side, paths in enumerate(group):
            for path in paths:
                try:
                    value = index, key(path)
                except OSError:  # a list may name images that are not on this machine
                    continue
                if side == 0 or value in parts:
                    parts[value][side].append(path)
    return [group for group in parts.values() if all(group)]


def _inode(path: Path) -> Hashable:
    status = path.stat()
    return status.st_dev, status.st_ino or path


def _middle(path: Path) -> int:
    """Uncompressed images all have one size, and one header."""
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return hash(file.read(SAMPLE_BYTES))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _source_name(path: Path) -> str | None:
    match = ROBOFLOW.search(path.stem)
    return path.stem[: match.start()] if match else None


def _thumbnail(path: Path) -> Floats:
    """Grey, with a mean of 0 and a norm of 1, so that changes of exposure and colour do not count."""
    from odgcn_cli.formats.images import open_image

    try:
        grey = np.asarray(open_image(path).convert("L").resize((THUMBNAIL_SIDE,) * 2), float)
    except InputError:
        return np.zeros((THUMBNAIL_SIDE,) * 2)
    return (grey - grey.mean()) / max(float(np.linalg.norm(grey - grey.mean())), 1)
