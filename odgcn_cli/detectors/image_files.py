"""Which images to detect, and what to call each in the output."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.file_names import as_text
from odgcn_cli.formats.ids import number, some
from odgcn_cli.formats.images import is_image, list_images, locate_table
from odgcn_cli.structures import Images, Ints

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageFiles:
    folder: Path
    images: Images  # with the ground truth's sizes, if there is one
    paths: list[Path | None]  # None for a labelled image that is not there

    def only(self, kept: Ints) -> Images:
        """A table of some of the images, whose files need no search."""
        names = tuple(str(path.absolute()) for i in kept if (path := self.paths[i]))
        return Images(names, names, np.full((len(names), 2), np.nan), self.folder)


def image_folder(images: Path | None, labelled: Images | None) -> Path:
    """The folder that file names are relative to. `images` is a folder or one image."""
    images = images or (labelled.folder if labelled else None)
    if images is None:
        raise InputError("Give the folder of images: only a YOLO data.yaml as --gt can stand in for it.")
    if not images.exists():
        raise InputError(f"{images} does not exist.")
    if not images.is_dir() and not is_image(images):
        raise InputError(f"{images} is neither an image nor a folder of images.")
    return images if images.is_dir() else images.parent


def find_images(images: Path | None, labelled: Images | None) -> ImageFiles:
    """The labelled images, at the positions that they have there, or else all."""
    folder = image_folder(images, labelled)
    images = images or folder
    return _all_in(images, folder) if labelled is None else _labelled_in(images, folder, labelled)


def _name_in(folder: Path, path: Path) -> str:
    return as_text(path.relative_to(folder).as_posix())


def _all_in(images: Path, folder: Path) -> ImageFiles:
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
    ordered_ids, file_names, files = zip(*sorted(zip(ids, names, paths, strict=True)), strict=True)
    return ImageFiles(folder, Images(ordered_ids, file_names, np.full((len(ids), 2), np.nan)), list(files))


def _labelled_in(images: Path, folder: Path, labelled: Images) -> ImageFiles:
    names = [name or str(id_) for id_, name in zip(labelled.ids, labelled.file_names, strict=True)]
    paths = [path if images in (folder, path) else None for path in locate_table(folder, labelled)]
    if not any(paths):
        raise InputError(f"None of the ground truth's {len(names):,} images ({some(names)}) is in {images}.")
    if absent := [name for name, path in zip(names, paths, strict=True) if not path]:
        log.warning(
            f"{len(absent):,} of the ground truth's {len(names):,} images are not in {images} "
            f"({some(absent)}). Their objects count as missed, unless `eval` is given --covered-only."
        )
    file_names = tuple(
        as_text(name) if name else _name_in(folder, path) if path else None
        for name, path in zip(labelled.file_names, paths, strict=True)
    )
    return ImageFiles(folder, replace(labelled, file_names=file_names), paths)
