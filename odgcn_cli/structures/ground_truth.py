"""Labelled boxes, with the tables of images and classes that they point into.

I: images. C: classes. G: boxes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from odgcn_cli.structures.arrays import Bools, Floats, Ints, check_shape

Id = int | str
IouType = Literal["bbox", "segm"]
Metric = Literal["AP", "AP50", "AP75"]
LVIS_CAP = 300
CAPS = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000)  # the first is COCO's
HEADROOM = 1.5  # rows for each object, as wrong rows take places too


@dataclass(frozen=True)
class Images:
    """In order of id, as pycocotools takes them: that order breaks ties between equal scores."""

    ids: tuple[Id, ...]
    file_names: tuple[str | None, ...]
    sizes: Floats  # (I, 2) width and height, NaN where unknown
    folder: Path | None = None  # where file_names lie, for a format that says so
    grouping: Ints | None = None  # (I,) from 0; frames of one video, or copies of one picture, share a number

    def __post_init__(self) -> None:
        check_shape("sizes", self.sizes, (len(self.ids), 2))

    @classmethod
    def unsized(cls, ids: tuple[Id, ...], file_names: tuple[str | None, ...]) -> Self:
        return cls(ids, file_names, np.full((len(ids), 2), np.nan))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def groups(self) -> Ints:
        """(I,) the units that folds and resamplings take whole."""
        return np.arange(len(self)) if self.grouping is None else self.grouping


@dataclass(frozen=True)
class Classes:
    ids: tuple[Id, ...]
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Federated:
    """LVIS's record of what was checked in each image. A key is `image * C + label`."""

    negative: Ints  # keys of classes known to be absent
    not_exhaustive: Ints  # keys of classes of which only some objects are labelled
    frequency: tuple[str, ...]  # (C,) "r", "c" or "f"


@dataclass(frozen=True)
class GroundTruth:
    images: Images
    classes: Classes
    image: Ints  # (G,)
    label: Ints  # (G,)
    xywh: Floats  # (G, 4)
    area: Floats  # (G,) in pixels; decides small, medium or large
    crowd: Bools  # (G,) a region that is neither found nor missed
    federated: Federated | None = None
    from_data_yaml: bool = False  # its user will compare figures with `yolo val`'s
    cap: int | None = None  # fixes `max_dets`
    iou_type: IouType = "bbox"  # whether rows match by their boxes or by their masks
    metric: Metric = "AP"  # the figure that stages are fitted to, and that gains are measured in
    coco_file: Path | None = None  # masks are large, so they stay there until they are needed
    annotation: Ints | None = None  # (G,) each box's place in that file

    def __post_init__(self) -> None:
        for name in ("label", "area", "crowd"):
            check_shape(name, getattr(self, name), self.image.shape)
        check_shape("xywh", self.xywh, (len(self.image), 4))

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, boxes: Ints | Bools) -> Self:
        """Some of the boxes, with the same tables and protocol."""
        columns = ["image", "label", "xywh", "area", "crowd"] + ["annotation"] * (self.annotation is not None)
        return replace(self, cap=self.max_dets, **{name: getattr(self, name)[boxes] for name in columns})

    def only_images(self, kept: Ints) -> Self:
        """The ground truth of some images, given as sorted positions."""
        images, classes = self.images, len(self.classes)
        ids, names = (tuple(column[i] for i in kept.tolist()) for column in (images.ids, images.file_names))

        def keys(old: Ints) -> Ints:
            old = old[np.isin(old // classes, kept)]
            return np.searchsorted(kept, old // classes) * classes + old % classes

        federated = self.federated and replace(
            self.federated,
            negative=keys(self.federated.negative),
            not_exhaustive=keys(self.federated.not_exhaustive),
        )
        truth = self[np.isin(self.image, kept)]
        images = Images(ids, names, images.sizes[kept], images.folder)
        return replace(truth, images=images, image=np.searchsorted(kept, truth.image), federated=federated)

    def key(self, image: Ints, label: Ints) -> Ints:
        """One number for each (image, class) pair."""
        return image * len(self.classes) + label

    def class_counts(self) -> Ints:
        """(C,) the objects that there are to find."""
        return np.bincount(self.label[~self.crowd], minlength=len(self.classes))

    @cached_property
    def max_dets(self) -> int:
        """The rows that count: for each class of an image, or with LVIS for each image."""
        if self.cap or self.federated:
            return self.cap or LVIS_CAP
        return _cap_for(self.key(self.image, self.label)[~self.crowd])

    @property
    def max_boxes(self) -> int:
        """The boxes that a detector should keep for each image."""
        return _cap_for(self.image[~self.crowd])


def _cap_for(keys: Ints) -> int:
    """The smallest usual cap with room for the most objects that share a key."""
    most = np.unique(keys, return_counts=True)[1].max(initial=0)
    return next((cap for cap in CAPS if cap >= HEADROOM * most), CAPS[-1])
