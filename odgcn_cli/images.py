"""Finding and decoding image files. Every size and pixel here is after EXIF rotation."""

import sys
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import ExifTags, Image, ImageOps

from odgcn_cli.errors import InputError
from odgcn_cli.structures import Images

SUFFIXES = {".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
# Ultralytics replaces Image.open with one that installs a package when it fails, and keeps the original.
_open = getattr(sys.modules.get("ultralytics.utils.patches"), "_image_open", Image.open)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def list_images(folder: Path) -> list[Path]:
    return sorted(filter(is_image, folder.rglob("*")))


def open_image(path: Path) -> Image.Image:
    """The picture as upright RGB."""
    try:
        with _open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # `convert` would clip these to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except _DECODING_ERRORS as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    try:
        with _open(path) as image:
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if on_its_side else image.size
    except _DECODING_ERRORS as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def locate(folder: Path, names: Sequence[str | int]) -> list[Path | None]:
    """The file under `folder` for each file name, stem or numeric id; None unless exactly one fits."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of images.")
    index: dict[str, list[Path]] = {}
    for path in list_images(folder):
        for key in {path.relative_to(folder).as_posix(), path.name, _bare(path.stem)}:
            index.setdefault(key, []).append(path)

    def find(name: str) -> Path | None:
        given = PureWindowsPath(name)  # reads both kinds of slash
        tails = ["/".join(given.parts[i:]) for i in range(len(given.parts))]
        for key in (*tails, _bare(given.name), _bare(given.stem)):
            if key in index:
                exact = [path for path in index[key] if path == folder / key] or index[key]
                return exact[0] if len(exact) == 1 else None
        return None

    return [find(str(name)) for name in names]


def locate_table(folder: Path, images: Images) -> list[Path | None]:
    """The file of each image of a ground truth or a detections file."""
    names = [name or str(id_) for id_, name in zip(images.ids, images.file_names, strict=True)]
    paths: list[Path | None] = [None] * len(names)
    if images.folder and images.folder.resolve() == folder.resolve():
        # No search: this folder may be the root of a data set, or of much more.
        paths = [path if (path := folder / name).is_file() else None for name in names]
    if all(paths):
        return paths
    return [known or found for known, found in zip(paths, locate(folder, names), strict=True)]


def _bare(stem: str) -> str:
    return stem.lstrip("0") or "0" if stem.isdigit() else stem
