"""Reading a video's frames, with OpenCV."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

from odgcn_cli.errors import InputError

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ts")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def count_frames(path: Path) -> int:
    """By reading them: a container's own count is often a guess."""
    count = sum(1 for _ in _grabbed(path))
    if not count:
        raise InputError(f"{path} cannot be read as a video, or has no frames.")
    return count


def read_frames(path: Path) -> Iterator[Image.Image]:
    for number, capture in enumerate(_grabbed(path)):
        decoded, bgr = capture.retrieve()
        if not decoded:
            raise InputError(f"Frame {number} of {path} is damaged.")
        yield Image.frombuffer("RGB", bgr.shape[1::-1], bgr, "raw", "BGR", 0, 1)


def _grabbed(path: Path) -> Iterator[Any]:
    if not find_spec("cv2"):
        raise InputError('A video needs OpenCV. In odgcn\'s folder, run: pip install ".[video]"')
    import cv2

    capture = cv2.VideoCapture(str(path.absolute()))
    try:
        while capture.grab():
            yield capture
    finally:
        capture.release()
