"""File names as text, and as tools alter them."""

import re

_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}  # from Python's stand-ins for undecodable bytes

ROBOFLOW = re.compile(r"_(bmp|jpe?g|png|tiff?|webp)\.rf\.\w+$")


def as_text(file_name: str) -> str:
    """A name that can be written to a file: bytes that are not UTF-8 are read as Latin-1."""
    return file_name if file_name.isascii() else file_name.translate(_LATIN_1)
