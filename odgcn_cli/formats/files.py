"""A file's content, within the limits on size."""

import gzip
import json
import zlib
from pathlib import Path

from odgcn_cli.errors import InputError
from odgcn_cli.formats import limits

GZIP_MAGIC = b"\x1f\x8b"
STEP = 1 << 20


def read_bytes(path: Path, limit: int | None = None) -> bytearray:
    """The content, decompressed if it is gzip."""
    limit = limit or limits.MAX_BYTES
    too_large = f"{path} holds more than the limit of {limit >> 20:,} MiB for such a file."
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    stored = path.stat().st_size  # 0 for a pipe
    if stored > limit:
        raise InputError(too_large)
    content = bytearray()
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw
        try:
            while block := stream.read(STEP):
                content += block
                if len(content) > limit:
                    raise InputError(too_large)
                if stored and len(content) > max(limits.MAX_TEXT_BYTES, limits.MAX_EXPANSION * stored):
                    raise InputError(
                        f"{path} expands more than the limit of {limits.MAX_EXPANSION}-fold. "
                        "If you trust it, decompress it first."
                    )
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is cut off or damaged ({error}); copy or export it again.") from error
    return content


def read_text(path: Path, limit: int = limits.MAX_TEXT_BYTES) -> str:
    return decoded(path, read_bytes(path, limit))


def decoded(path: Path, content: bytearray) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text; save it as UTF-8.")
