"""Which images to detect, and what to call each in the output."""

import logging
from dataclasses import dataclass
from math import nan
from pathlib import Path

from odgcn_cli.errors import InputError
from odgcn_cli.formats.file_names import as_text
from odgcn_cli.formats.ids import number, some
from odgcn_cli.formats.images import is_image, list_images, locate_table
from odgcn_cli.structures import Id, Images

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    id: Id
    file_name: str
    labelled_size: tuple[float, float] = (nan, nan)  # the ground truth's width and height, if known


def image_folder(images: Path | None, labelled: Images | None) -> Path:
    """The folder that file names are relative to. `images` is a folder or one image."""
    images = images or (labelled.folder if labelled else None)
    if images is None:
        raise InputError("Give the folder of images: only a YOLO data.yaml as --gt can stand in for it.")
    if not images.exists():
        raise InputError(f"{images} does not exist.")
    if not images.is_dir() and not is_image(images):
        raise InputError(
            f"{images} is neither an image nor a folder of images. For a video, extract its frames."
        )
    return images if images.is_dir() else images.parent


def find_sources(images: Path | None, labelled: Images | None) -> list[Source]:
    """The labelled images that are there, or else all."""
    folder = image_folder(images, labelled)
    images = images or folder
    return _all_in(images, folder) if labelled is None else _labelled_in(images, folder, labelled)


def _name_in(folder: Path, path: Path) -> str:
    return as_text(path.relative_to(folder).as_posix())


def _all_in(images: Path, folder: Path) -> list[Source]:
    paths = list_images(images) if images.is_dir() else [images]
    if not paths:
        raise InputError(f"There are no images in {images}.")
    names = [_name_in(folder, path) for path in paths]
    # The plainest ids that tell all the images apart: COCO's numbers, stems, or whole names.
    numbers = [
        int(path.stem) if path.stem.isdecimal() and number(path.stem) is not None else None for path in paths
    ]
    choices: list[list] = [numbers, [as_text(path.stem) for path in paths], names]
    ids = next(ids for ids in choices if None not in ids and len(set(ids)) == len(ids))
    return sorted(map(Source, paths, ids, names), key=lambda source: source.id)


def _labelled_in(images: Path, folder: Path, labelled: Images) -> list[Source]:
    names = [name or str(id_) for id_, name in zip(labelled.ids, labelled.file_names, strict=True)]
    paths = locate_table(folder, labelled)
    sources = [
        Source(path, id_, as_text(name) if given else _name_in(folder, path), (width, height))
        for path, id_, name, given, (width, height) in zip(
            paths, labelled.ids, names, labelled.file_names, labelled.sizes.tolist(), strict=True
        )
        if path and (folder == images or path == images)
    ]
    if not sources:
        raise InputError(f"None of the ground truth's {len(names):,} images ({some(names)}) is in {images}.")
    if len(sources) < len(names):
        present = {source.id for source in sources}
        absent = [name for id_, name in zip(labelled.ids, names, strict=True) if id_ not in present]
        log.warning(
            f"{len(absent):,} of the ground truth's {len(names):,} images are not in {images} "
            f"({some(absent)}). Their objects count as missed, unless `eval` is given --covered-only."
        )
    return sources
