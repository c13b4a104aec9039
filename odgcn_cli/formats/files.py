"""A file's content, within the limits on size."""

import gzip
import json
import zipfile
import zlib
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import IO

from odgcn_cli.errors import InputError
from odgcn_cli.formats import limits

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK"
ZIPPED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
STEP = 1 << 20


def read_bytes(path: Path, limit: int | None = None) -> bytearray:
    """The content, decompressed if it is gzip or a zip of one file."""
    limit = limit or limits.MAX_BYTES
    too_large = f"{path} holds more than the limit of {limit >> 20:,} MiB for such a file."
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    stored = path.stat().st_size  # 0 for a pipe
    if stored > limit:
        raise InputError(too_large)
    content = bytearray()
    with path.open("rb") as raw:
        try:
            stream = _unpacked(raw)
            if stream is raw:  # in one piece, which neither copies nor asks for spare room
                content = bytearray(stored)
                del content[raw.readinto(content) :]
            while block := stream.read(STEP):
                content += block
                if len(content) > limit:
                    raise InputError(too_large)
                if stored and len(content) > max(limits.MAX_TEXT_BYTES, limits.MAX_EXPANSION * stored):
                    raise InputError(
                        f"{path} expands more than the limit of {limits.MAX_EXPANSION}-fold. "
                        "If you trust it, decompress it first."
                    )
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"{path} is cut off or damaged ({error}); copy or export it again.") from error
    return content


def _unpacked(raw: BufferedReader) -> IO[bytes] | BufferedIOBase:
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
                return archive.open(names[0])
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
