"""The region descriptors of a set of detections: pooled once, and kept in a scratch file, not in memory.

N: source rows. G: labelled objects. I: images. W: a descriptor's width.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from PIL.Image import Image

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.resizing import Coordinates, Resize
from odgcn_cli.formats.ids import some
from odgcn_cli.formats.images import image_size, locate_table
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.cache import GridCache
from odgcn_cli.runtime.folders import cache_folder
from odgcn_cli.runtime.prefetching import prefetched
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Detections, Floats, GroundTruth, Images, Ints
from odgcn_cli.structures.arrays import run_starts
from odgcn_cli.structures.boxes import xywh_to_xyxy

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.more_labels import MoreLabels

log = logging.getLogger(__name__)

TIMED_IMAGES, LONG_RUN_SECONDS = 8, 90
FEEDERS = 4  # threads that decode and cache beside a GPU


@dataclass(frozen=True)
class Pixels:
    """On the CPU, as is all that reads it."""

    sizes: Floats  # (I, 2) in the boxes' own coordinates
    regions: Floats  # (N + G, W) float16: by source row, and then the objects'
    objects: GroundTruth | None = None  # in training
    more: MoreLabels | None = None  # what images without detections taught

    @classmethod
    def of_picture(
        cls,
        backbone: Backbone,
        picture: Image,
        detections: Detections,
        unit_boxes: bool,
        resize: Resize | None = None,
    ) -> Self:
        bounds = Coordinates.of(picture.size, unit_boxes, resize).bounds
        regions = backbone.regions(backbone.grid(picture), _within(bounds[0], detections.xyxy))
        return cls(bounds[:, 2:], regions.numpy())

    @classmethod
    def of_files(
        cls,
        backbone: Backbone,
        folder: Path,
        images: Images,
        detections: Detections,
        unit_boxes: bool,
        objects: GroundTruth | None = None,
        resize: Resize | None = None,
        forecast: Forecast | None = None,
    ) -> Self:
        """`objects`, in the same coordinates as `detections`, are pooled too on the images that have rows."""
        image, xywh, place = detections.image, detections.xywh, detections.row
        if objects is not None:
            objects = objects[~objects.crowd & np.isin(objects.image, image)]
            image, xywh = np.concatenate([image, objects.image]), np.concatenate([xywh, objects.xywh])
            place = np.concatenate([place, place.max() + 1 + np.arange(len(objects))])
        order = np.argsort(image, kind="stable")
        groups = np.split(order, run_starts(image[order])[1:-1])
        paths = _paths(folder, images, np.unique(image))
        sizes, cache = np.ones((len(images), 2)), GridCache(backbone)

        def pool(n: int) -> tuple[Ints, Floats]:
            rows, path, i = groups[n], paths[n], image[groups[n][0]]
            # Labels on a resized copy still say how large the picture was that the boxes are for.
            size = images.sizes[i] if np.all(images.sizes[i] > 0) else image_size(path)
            bounds = Coordinates.of(size, unit_boxes, resize).bounds[0]
            sizes[i] = bounds[2:]
            return rows, cache.regions(path, _within(bounds, xywh_to_xyxy(xywh[rows]))).numpy()

        regions, forecast = None, forecast or Forecast(len(paths))
        # Shuffled, so that the pace is steady when an earlier run has cached the first images.
        shuffled = np.random.default_rng(0).permutation(len(paths)).tolist()
        on_cpu = backbone.device.type == "cpu"  # there the backbone has all the cores
        with progress("Looking at the images", len(paths)) as advance:
            for rows, pooled in (
                map(pool, shuffled) if on_cpu else prefetched(pool, shuffled, FEEDERS, FEEDERS)
            ):
                if regions is None:
                    with tempfile.TemporaryFile(dir=cache_folder("runs")) as file:  # /tmp may be memory
                        regions = np.memmap(file, np.float16, "w+", shape=(place.max() + 1, pooled.shape[1]))
                regions[place[rows]] = pooled
                advance(1, "")
                forecast.advance(backbone)
        assert regions is not None
        _check_sizes(folder, image, xywh, sizes)
        return cls(sizes, regions, objects)

    def of_rows(self, detections: Detections) -> torch.Tensor:
        return torch.from_numpy(self.regions[detections.row])

    def all_labels(self, truth: GroundTruth) -> GroundTruth:
        """For counting: `truth`, and the labelled images that have no detections."""
        return self.more.after(truth) if self.more else truth

    def of_objects(self, images: Ints) -> tuple[GroundTruth, torch.Tensor]:
        assert self.objects is not None
        boxes = np.flatnonzero(np.isin(self.objects.image, images))
        return self.objects[boxes], torch.from_numpy(self.regions[boxes - len(self.objects)])


class Forecast:
    """Says once, after the first few images, how long they will all take."""

    def __init__(self, images: int) -> None:
        self.images, self.done, self.start = images, 0, 0.0

    def advance(self, backbone: Backbone) -> None:
        self.done += 1
        if self.done == 1:  # which also pays for warming up
            self.start = monotonic()
        elif self.done == 1 + TIMED_IMAGES:
            seconds = (monotonic() - self.start) / TIMED_IMAGES * (self.images - self.done)
            if seconds >= LONG_RUN_SECONDS:
                log.info(
                    f"Looking at {self.images:,} images at {backbone.spec.side} pixels will take about "
                    f"{seconds / 60:,.0f} minutes on {backbone.device}."
                )


@contextmanager
def one_thread_each() -> Iterator[None]:
    """For small networks that run side by side: they gain nothing from torch's own threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _within(bounds: Floats, xyxy: Floats) -> Floats:
    """Corners as fractions of the picture, which lies at `bounds`."""
    return (xyxy - np.tile(bounds[:2], 2)) / np.tile(bounds[2:] - bounds[:2], 2)


def _paths(folder: Path, images: Images, wanted: Ints) -> list[Path]:
    everything = locate_table(folder, images)
    paths = [everything[i] for i in wanted.tolist()]
    if absent := [images.file_names[i] or images.ids[i] for i in wanted.tolist() if everything[i] is None]:
        raise InputError(f"{len(absent):,} of the {len(paths):,} images are not in {folder}: {some(absent)}.")
    return list(filter(None, paths))


def _check_sizes(folder: Path, image: Ints, xywh: Floats, sizes: Floats) -> None:
    outside = (xywh[:, :2] + xywh[:, 2:] / 2 > sizes[image]).any(axis=1).mean()
    if outside > 0.05:
        raise InputError(
            f"{outside:.0%} of the boxes lie outside their pictures in {folder}. Give the images that the "
            "detector was run on, at the same size."
        )
