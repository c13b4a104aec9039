"""Reading several files for a model of several sources: in the right order, on one table of images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from odgcn_cli.alignment.image_joins import join_images
from odgcn_cli.alignment.source_order import best_order, distinct_names, signature
from odgcn_cli.api.drift import warn_if_unlike
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import FileConvention, convert, decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ids import number, spelt_like
from odgcn_cli.refiner.model_file import Source, Stored
from odgcn_cli.structures import Detections, Floats, Id, Images, Ints

log = logging.getLogger(__name__)


def check_count(stored: Stored, given: int, what: str) -> None:
    if given != len(stored.sources):
        names = ", ".join(source.name for source in stored.sources)
        wanted = f"fuses {len(stored.sources)} sources ({names})" if stored.fuses else "refines one source"
        raise InputError(f"This model {wanted}, so it takes as many {what}, in that order; not {given}.")


def read_sources(stored: Stored, paths: Sequence[Path], folder: Path | None) -> tuple[Detections, Images]:
    """All rows, in the model's coordinates and classes. `folder` may give the images' sizes."""
    check_count(stored, len(paths), "files")
    if len({path.resolve() for path in paths}) < len({source.name for source in stored.sources}):
        raise InputError("A file is given twice, but this model was trained on different sources.")
    files = _in_order(stored, [read_detections(path) for path in paths])
    images, parts = files[0].images, []
    for source, file in zip(stored.sources, files, strict=True):
        rows = decode(file, source.convention)
        warn_if_unlike(source, rows, str(file.path))
        if file is not files[0]:
            images, place = _joined(images, file, source, files[0])
            rows = replace(rows, image=place[rows.image])
        if file.fixed_box.any():
            log.warning(f"Fused rows are boxes alone: the masks or keypoints of {file.path} are left out.")
        parts.append(rows[rows.label >= 0])
    if stored.mixes_coordinates:
        sizes = _sizes(stored, images, folder)
        for n, (source, rows) in enumerate(zip(stored.sources, parts, strict=True)):
            in_pixels = source.convention.coordinates(sizes).to_pixels(rows.xywh, rows.image)
            parts[n] = replace(
                rows, xywh=stored.convention.coordinates(sizes).from_pixels(in_pixels, rows.image)
            )
    return Detections.stack(parts), images


def _in_order(stored: Stored, files: list[DetectionFile]) -> list[DetectionFile]:
    names, given = [source.name for source in stored.sources], distinct_names([str(f.path) for f in files])
    same_names = len(set(names)) == len(names) and set(names) == set(given)
    order = list(map(given.index, names)) if same_names else list(range(len(files)))
    if all(map(len, files)):
        readings: dict[FileConvention, list[Floats]] = {}  # most sources share one
        keys = [msgspec.structs.replace(s.convention, corner_share=1.0, other_ids=()) for s in stored.sources]
        for key in dict.fromkeys(keys):
            readings[key] = [signature(convert(file, key.for_file(file))) for file in files]
        expected = np.array([source.signature for source in stored.sources])
        variance = stored.signature_variance * (1 / len(files[0].image_ids) + 1 / stored.training_images)
        order = best_order(np.array([readings[key] for key in keys]), expected, variance, order)
    if order != sorted(order):
        pairs = ", ".join(f"{given[n]} as {name}" for n, name in zip(order, names, strict=True))
        log.warning(f"The files are in another order than in training; reading {pairs}.")
    return [files[n] for n in order]


def _joined(images: Images, file: DetectionFile, source: Source, first: DetectionFile) -> tuple[Images, Ints]:
    """The table with the file's new images added, and the place of each of the file's images in it."""
    place = join_images(file.images, images, source.image_rule or "id")
    if len(file) and len(first) and not (place >= 0).any():
        raise InputError(
            f"{file.path} shares no image with {first.path}. Do both use the same kind of image id?"
        )
    if source.image_rule is None and set(map(type, file.image_ids)) != set(map(type, first.image_ids)):
        raise InputError(f"{file.path} names its images unlike {first.path}. Export both with the same ids.")
    shift = {"id+1": 1, "id-1": -1}.get(source.image_rule or "", 0)

    def first_id(id_: Id) -> Id:
        value = number(id_)
        return spelt_like(id_ if value is None or not shift else value - shift, first.image_ids) or id_

    new = np.flatnonzero(place < 0).tolist()
    place[new] = len(images) + np.arange(len(new))
    ids = (*images.ids, *(first_id(file.image_ids[n]) for n in new))
    return Images.unsized(ids, (*images.file_names, *(file.file_names[n] for n in new))), place


def _sizes(stored: Stored, images: Images, folder: Path | None) -> Floats:
    if folder is None and stored.image_size:
        return np.tile(stored.image_size, (len(images), 1))
    if folder is None:
        raise InputError(
            "Some of these files have boxes in pixels and some do not, so fusing them needs the "
            "images' sizes: give --images DIR."
        )
    from odgcn_cli.formats.images import image_size, locate_table

    paths = locate_table(folder, images)
    if None in paths:
        raise InputError(f"Image {images.ids[paths.index(None)]!r} is not in {folder}.")
    return np.array([image_size(path) for path in filter(None, paths)], float)
