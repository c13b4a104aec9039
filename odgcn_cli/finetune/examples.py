"""Labelled images on disk, and the order in which training meets them."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, count, islice
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from odgcn_cli.errors import InputError
from odgcn_cli.formats.images import image_size, locate, open_image
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Bools, GroundTruth, Ints
from odgcn_cli.structures.boxes import xywh_to_xyxy

log = logging.getLogger(__name__)
Example = tuple[Tensor, dict[str, Tensor]]  # (3, H, W) bytes, and torchvision's boxes and labels


@dataclass(frozen=True)
class Examples(Dataset[Example]):
    truth: GroundTruth
    paths: tuple[Path, ...]  # one for each of the truth's images
    fingerprints: Ints  # likewise: equal for copies of a file, whatever their names

    def __len__(self) -> int:
        return len(self.paths)

    def only(self, keep: Bools) -> Self:
        truth, paths = self.truth.only_images(np.flatnonzero(keep)), tuple(compress(self.paths, keep))
        return replace(self, truth=truth, paths=paths, fingerprints=self.fingerprints[keep])

    @cached_property
    def _boxes_of_image(self) -> list[Ints]:
        order = np.flatnonzero(~self.truth.crowd)
        order = order[np.argsort(self.truth.image[order], kind="stable")]
        return np.split(order, np.searchsorted(self.truth.image[order], np.arange(1, len(self))))

    def __getitem__(self, draw: tuple[int, bool]) -> Example:
        return self.load(*draw)

    def load(self, image: int, flip: bool = False) -> Example:
        boxes = self._boxes_of_image[image]
        try:
            pixels = pil_to_tensor(open_image(self.paths[image]))
        except InputError as error:  # a file cut short has a sound header, and must not end a long run
            log.warning("%s. It counts as a blank image.", error)
            pixels, boxes = torch.zeros(3, 64, 64, dtype=torch.uint8), boxes[:0]
        height, width = pixels.shape[1:]
        xyxy = xywh_to_xyxy(self.truth.xywh[boxes]).clip(0, [width, height, width, height])
        if flip:
            pixels, xyxy = pixels.flip(2), xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
        valid = (xyxy[:, 2:] - xyxy[:, :2] >= 1).all(1)  # torchvision refuses an empty box
        labels = torch.tensor(self.truth.label[boxes][valid] + 1, dtype=torch.int64)
        return pixels, {"boxes": torch.tensor(xyxy[valid], dtype=torch.float32), "labels": labels}


def only_classes(truth: GroundTruth, keep: Bools) -> GroundTruth:
    return ClassSubset(len(keep), np.flatnonzero(keep)).select_truth(truth)


def find_examples(truth: GroundTruth, folder: Path) -> Examples:
    """The truth's images under `folder`. Any that is missing, unreadable or of another size is left out."""
    images = truth.images
    names = [name or id_ for name, id_ in zip(images.file_names, images.ids, strict=True)]

    def examine(name: str | int, path: Path | None, stated: Sequence[float]) -> int | InputError:
        if path is None:
            return InputError(f"{name} is not in {folder}, or is there twice")
        try:
            size = image_size(path)
        except InputError as error:
            return error
        if (abs(np.subtract(size, stated)) > 1).any():  # the boxes would miss their objects
            return InputError(
                f"{path} is {size[0]} x {size[1]}, but labelled as {stated[0]:g} x {stated[1]:g}"
            )
        return _fingerprint(path)

    paths = locate(folder, names)
    results = []
    with progress("Checking images", len(images)) as advance, ThreadPoolExecutor(8) as pool:
        for result in pool.map(examine, names, paths, images.sizes):
            results.append(result)
            advance(1, "")
    faults = [result for result in results if isinstance(result, InputError)]
    if len(faults) == len(images):
        raise InputError(f"None of the {len(images):,} labelled images can be used: {faults[0]}.")
    if faults:
        log.warning(
            "%d of %d labelled images are left out. The first: %s.", len(faults), len(images), faults[0]
        )
    usable = [image for image, result in enumerate(results) if isinstance(result, int)]
    truth = replace(truth, images=replace(images, folder=folder)).only_images(np.array(usable))
    fingerprints = np.array([results[image] for image in usable])
    return Examples(truth, tuple(filter(None, (paths[image] for image in usable))), fingerprints)


def _fingerprint(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8], signed=True)


def draws(images: int, seed: int, first: int) -> Iterator[tuple[int, bool]]:
    """An endless stream of (image, flip), shuffled anew each epoch, from its `first` item on."""
    for epoch in count(first // images):
        random = np.random.default_rng([seed, epoch])
        order, flips = random.permutation(images), random.random(images) < 0.5
        pairs = zip(order.tolist(), flips.tolist(), strict=True)
        yield from islice(pairs, max(0, first - epoch * images), None)
