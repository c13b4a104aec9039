"""How large an input may be. Past these, a file is refused before it can take the machine's memory."""

from pathlib import Path

from odgcn_cli.errors import InputError

MAX_BYTES = 4 << 30  # after decompression; 12 million rows are about 1.2 GB
MAX_TEXT_BYTES = 64 << 20  # one image's labels, or a list of images or classes
MAX_YAML_BYTES = 2 << 20
MAX_EXPANSION = 200  # of gzip; real files reach 5 to 30
MAX_CLASSES = 20_000
MAX_BOXES_AN_IMAGE = 20_000


def check_class_count(path: Path, count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{path} has {count:,} classes; the limit is {MAX_CLASSES:,}.")


def check_box_count(path: Path, image: object, count: int) -> None:
    if count > MAX_BOXES_AN_IMAGE:
        raise InputError(
            f"{path} has {count:,} boxes for image {image!r}; the limit is {MAX_BOXES_AN_IMAGE:,} an image. "
            "Check the image ids, or raise the detector's score floor."
        )
