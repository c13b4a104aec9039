"""Finding and decoding image files. Every size and pixel here is after EXIF rotation."""

import os
import struct
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import ExifTags, Image

from odgcn_cli.errors import InputError
from odgcn_cli.formats.file_names import as_text
from odgcn_cli.formats.uploads import find_uploads
from odgcn_cli.structures import Images

SUFFIXES = {".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
OVERSHOOT = 0.25  # how far resampling or sharpening may leave float pixels outside their range
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, TypeError, struct.error, Image.DecompressionBombError)
_TO_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Ultralytics replaces Image.open with one that installs a package when it fails, and keeps the original.
_open = getattr(sys.modules.get("ultralytics.utils.patches"), "_image_open", Image.open)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def list_images(folder: Path) -> list[Path]:
    """Through links to folders, and not in hidden ones, such as Jupyter's copies."""
    paths: list[Path] = []
    for place, inner, names in os.walk(folder, followlinks=True):
        here = Path(place)
        inner[:] = [name for name in inner if not name.startswith(".") and not _repeats(here / name, folder)]
        paths += filter(is_image, (here / name for name in names))
    return sorted(paths)


def open_image(path: Path) -> Image.Image:
    """The picture as upright RGB."""
    with _opened(path) as stored:
        stored.load()  # this turns a TIFF upright, and removes its orientation
        # Not `ImageOps.exif_transpose`: it writes the other tags back, and fails on one of the wrong type.
        turn = _TO_UPRIGHT.get(_orientation(stored))
        image = stored if turn is None else stored.transpose(turn)
        if stored.mode == "I" and _is_unsigned_tiff(stored):  # Pillow holds these as signed
            return from_array(np.asarray(image).view(np.uint32))
        return as_rgb(image)


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with _opened(path) as image:
        width, height = image.size
        if tags := getattr(image, "tag_v2", None):  # some Pillows have already swapped a TIFF's `size`
            width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        return (height, width) if _orientation(image) in (5, 6, 7, 8) else (width, height)


def as_rgb(image: Image.Image) -> Image.Image:
    deep = image.mode == "F" or image.mode.startswith("I")  # `convert` would clip these to black or white
    return from_array(np.asarray(image)) if deep else image.convert("RGB")


def from_array(values: np.ndarray) -> Image.Image:
    """RGB from (H, W) or (H, W, channels) pixels of any depth: grey or RGB, with or without alpha."""
    if values.ndim not in (2, 3) or np.atleast_3d(values).shape[2] > 4 or not values.size:
        raise InputError(f"A picture must have shape (height, width, 1 to 4 channels), not {values.shape}.")
    values = np.atleast_3d(values)
    values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    return Image.fromarray(np.ascontiguousarray(_eight_bits(values))).convert("RGB")


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Nothing says where white is in these types, so it is the top of the least usual range that fits."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind in "iu" and values.min() >= 0:
        spare_bits = max(0, int(values.max()).bit_length() - 8)
        if spare_bits and values.dtype.kind == "u" and values.itemsize == 2:
            spare_bits = 8  # as OpenCV reads them, and so as most detectors were trained
        return (values >> spare_bits).astype(np.uint8)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    tops = [top for top in (1, 255) if high <= top or (high <= (1 + OVERSHOOT) * top and low < top / 2)]
    black, white = (0, tops[0]) if tops and low >= -OVERSHOOT * high else (low, high)
    scaled = (values.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and garbles one that lies on its side.
        with path.open("rb") as file, _open(file) as image:
            yield image
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} cannot be read as an image: Pillow does not know its format") from error
    except _DECODING_ERRORS as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError, struct.error:  # damaged EXIF does not harm the pixels
        return 1


def _is_unsigned_tiff(image: Image.Image) -> bool:
    return hasattr(image, "tag_v2") and image.tag_v2.get(ExifTags.Base.SampleFormat, (1,))[0] == 1


def locate(folder: Path, names: Sequence[str | int]) -> list[Path | None]:
    """The file under `folder` for each file name, stem or numeric id; None unless exactly one fits."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of images.")
    index: dict[str, list[Path]] = {}
    for path in (paths := list_images(folder)):
        for key in {path.relative_to(folder).as_posix(), path.name, _bare(path.stem)}:
            index.setdefault(_spelling(key), []).append(path)

    def find(name: str) -> Path | None:
        given = PureWindowsPath(_spelling(name))  # reads both kinds of slash
        tails = ["/".join(given.parts[i:]) for i in range(len(given.parts))]
        for key in (*tails, _bare(given.name), _bare(given.stem)):
            if key in index:
                exact = [path for path in index[key] if path == folder / key] or index[key]
                return exact[0] if len(exact) == 1 else None
        return None

    return find_uploads(list(map(str, names)), [find(str(name)) for name in names], paths)


def locate_table(folder: Path, images: Images) -> list[Path | None]:
    """The file of each image of a ground truth or a detections file."""
    names = [name or str(id_) for id_, name in zip(images.ids, images.file_names, strict=True)]
    paths: list[Path | None] = [None] * len(names)
    if images.folder and images.folder.resolve() == folder.resolve():
        # No search: this folder may be the root of a data set, or of much more.
        paths = [path if (path := folder / name).is_file() else None for name in names]
    if all(paths):
        return paths
    return [known or located for known, located in zip(paths, locate(folder, names), strict=True)]


def _repeats(link: Path, root: Path) -> bool:
    """Whether this is a link to a folder that the walk of `root` meets anyway, or is already inside."""
    if not link.is_symlink():
        return False
    target = link.resolve()
    above = (parent.resolve() for parent in link.parents)
    return target.is_relative_to(root.resolve()) or any(parent.is_relative_to(target) for parent in above)


def _spelling(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return name if name.isascii() else unicodedata.normalize("NFC", as_text(name))


def _bare(stem: str) -> str:
    return stem.lstrip("0") or "0" if stem.isdigit() else stem
