"""A file's content, within the limits on size."""

import gzip
import json
import zipfile
import zlib
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import cast

from odgcn_cli.errors import InputError
from odgcn_cli.formats import limits

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK"
ZIPPED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
STEP = 1 << 20


def read_bytes(path: Path, limit: int | None = None) -> bytearray:
    """The content, decompressed if it is gzip or a zip of one file."""
    blocks = read_blocks(path, limit, None)
    content = next(blocks, bytearray())
    for block in blocks:
        content += block
    return content


def read_blocks(path: Path, limit: int | None, size: int | None) -> Iterator[bytearray]:
    """The content, `size` bytes at a time. Without a size, a plain file is one block, and is never copied."""
    limit = limit or limits.MAX_BYTES
    too_large = f"{path} holds more than the limit of {limit >> 20:,} MiB for such a file."
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    stored = path.stat().st_size  # 0 for a pipe
    if stored > limit:
        raise InputError(too_large)
    with path.open("rb") as raw:
        try:
            stream, total = _unpacked(raw), 0
            block = bytearray(size or (stored if stored and stream is raw else STEP))
            del block[stream.readinto(block) :]
            while block:
                total += len(block)
                if total > limit:
                    raise InputError(too_large)
                if stored and total > max(limits.MAX_TEXT_BYTES, limits.MAX_EXPANSION * stored):
                    raise InputError(
                        f"{path} expands more than the limit of {limits.MAX_EXPANSION}-fold. "
                        "If you trust it, decompress it first."
                    )
                yield block
                block = bytearray(stream.read(size or STEP))
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"{path} is cut off or damaged ({error}); copy or export it again.") from error


def is_packed(path: Path) -> bool:
    with path.open("rb") as raw:
        return raw.read(2) in (GZIP_MAGIC, ZIP_MAGIC)


def _unpacked(raw: BufferedReader) -> BufferedIOBase:
    start = raw.peek(2)
    if start.startswith(GZIP_MAGIC):
        return gzip.GzipFile(fileobj=raw)
    if start.startswith(ZIP_MAGIC) and raw.seekable():
        if zipfile.is_zipfile(raw):
            archive = zipfile.ZipFile(raw)
            names = [
                name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1:] != "/"
            ]
            if len(names) == 1 and names[0].lower().endswith(ZIPPED_SUFFIXES):
                return cast(BufferedIOBase, archive.open(names[0]))
        raw.seek(0)
    return raw


def read_text(path: Path, limit: int = limits.MAX_TEXT_BYTES) -> str:
    return decoded(path, read_bytes(path, limit))


def decoded(path: Path, content: bytearray) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text; save it as UTF-8.")
