"""Sizes that the labels leave out, or give as 0, taken from the images themselves."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.structures import GroundTruth

log = logging.getLogger(__name__)


def with_image_sizes(truth: GroundTruth, folders: Iterable[Path]) -> GroundTruth:
    """Fill in unknown sizes from whichever of these folders holds each image."""
    sizes, names = truth.images.sizes.copy(), truth.images.file_names
    unknown = np.flatnonzero(~(sizes > 0).all(axis=1))
    if not len(unknown):
        return truth
    readable = (folder for folder in folders if os.access(folder, os.R_OK) and folder.is_dir())
    listings = {folder: {entry.name for entry in folder.iterdir()} for folder in readable}
    filled = 0
    for image in unknown.tolist():
        parts = PureWindowsPath(names[image] or "").parts  # reads both kinds of slash
        tails = (parts, parts[-1:]) if parts else ()
        paths = [at.joinpath(*tail) for tail in tails for at, listed in listings.items() if tail[0] in listed]
        if path := next(filter(Path.is_file, paths), None):
            from odgcn_cli.formats.images import image_size  # most JSON files can do without Pillow

            with suppress(InputError):
                sizes[image] = image_size(path)
                filled += 1
    if filled:
        log.info("The labels give no size for %d images, so it is taken from their files.", filled)
    return replace(truth, images=replace(truth.images, sizes=sizes))
