"""Parsing JSON, with each way that it can fail put in the user's terms."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from odgcn_cli.errors import InputError
from odgcn_cli.formats.files import decoded, not_utf8, read_bytes
from odgcn_cli.formats.foreign import refuse_other_than_json

EMPTY_JSON = len(b"null")  # as long as any way to write "no mask", and shorter than any mask
STRING_OR_NAN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|(NaN|-?Infinity)', re.DOTALL)


def parse_json[T](
    path: Path, parse: Callable[[bytearray], T], wanted: str, content: bytearray | None = None
) -> T:
    """`parse` of the file's UTF-8 text. `wanted` names what the user should have passed."""
    text = read_bytes(path) if content is None else content
    refuse_other_than_json(path, text, wanted)
    if json.detect_encoding(text) != "utf-8":
        text = bytearray(decoded(path, text), "utf-8")
    try:
        try:
            return parse(text)
        except msgspec.DecodeError:
            if b"NaN" not in text and b"Infinity" not in text:
                raise
        # Python writes these, though JSON has none. As null, they matter only where a number must be.
        return parse(_with_nulls(text))
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not {wanted}: {explain(error)}.") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path} {_fault(text, error)}.") from error
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    except RecursionError as error:
        raise InputError(
            f"{path} is nested past the limit (many thousands of levels); pass {wanted}."
        ) from error


def _with_nulls(text: bytearray) -> bytearray:
    """Not `re.sub`, which would hold an object for every string of the file."""
    out, view, position = bytearray(), memoryview(text), 0
    for match in STRING_OR_NAN.finditer(text):
        if match.lastindex:
            out += view[position : match.start()]
            out += b"null"
            position = match.end()
    out += view[position:]
    return out


def valid_json(text: bytearray) -> bytearray:
    msgspec.json.Decoder(msgspec.Raw).decode_lines(text)
    return text


def explain(error: msgspec.ValidationError) -> str:
    message = str(error).replace("got `null`", "got null, NaN or infinity").replace("`", "")
    return message[0].lower() + message[1:]


def _fault(text: bytearray, error: msgspec.DecodeError) -> str:
    if "truncated" in str(error):
        return "is cut off: its JSON stops before the end. Copy or export it again"
    place = re.search(r"malformed: (.*) \(byte (\d+)\)", str(error))
    if not place:
        return f"is not valid JSON: {error}"
    offset = int(place[2])
    line, near = (
        text.count(b"\n", 0, offset) + 1,
        text[max(offset - 20, 0) : offset + 20].decode(errors="replace"),
    )
    return f"is not valid JSON: {place[1]} on line {line:,}, near {near!r}"
