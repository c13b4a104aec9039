"""Writing refined detections as the input was written: its rows, with only what has changed replaced."""

import gzip
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.conventions import Layout, to_xywh
from odgcn_cli.formats.detections.detection_file import DetectionFile, ImageRecords, TableRows, YoloLines
from odgcn_cli.formats.detections.edits import Edits, Row, edits_of
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.image_records import edited_records
from odgcn_cli.formats.detections.json_rows import JsonRows
from odgcn_cli.formats.detections.table import edited_table, rows_as_table
from odgcn_cli.formats.detections.yolo_text import edited_lines
from odgcn_cli.formats.ids import number
from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import Detections, Id

LINES_SUFFIXES = {".jsonl", ".ndjson"}
TABLE_DELIMITERS = {".csv": ",", ".tsv": "\t"}
FILE_SUFFIXES = {".json", *LINES_SUFFIXES, *TABLE_DELIMITERS}
ROW_KEYS = ("image_id", "file_name", "category_id", "category_name", "bbox", "score")
LIST_ENDS = (b"[", b"]\n")


def write_detections(
    path: Path,
    file: DetectionFile,
    convention: FileConvention,
    chunks: Iterable[Detections],
    probabilities: bool = False,
) -> None:
    """Write the chunks' rows in order, each a copy of the file's `row`. Label -1 keeps its class.

    Scores are on the file's scale, unless they are `probabilities`.
    """
    convention, text, suffix = convention.for_file(file), file.text, suffix_of(path)
    if isinstance(text, JsonRows):
        write_json_parts(path, [file], convention, lambda _: chunks, probabilities)
        return
    edits = edits_of(file, convention, chunks, probabilities)
    as_folder = suffix not in FILE_SUFFIXES
    if isinstance(text, YoloLines) and as_folder:
        _write_folder(path, edited_lines(file, text, edits))
    elif isinstance(text, TableRows) and (suffix in TABLE_DELIMITERS or as_folder):
        delimiter = None if suffix == suffix_of(file.path) else TABLE_DELIMITERS.get(suffix)
        _write(path, edited_table(text, edits, delimiter))
    elif isinstance(text, ImageRecords) and text.in_folder and as_folder:
        documents = map(msgspec.json.Encoder().encode_lines, edited_records(file, text, edits))
        _write_folder(path, zip(text.files, documents, strict=True))
    elif isinstance(text, ImageRecords) and not (
        text.in_folder or suffix in TABLE_DELIMITERS or _zipped(path)
    ):
        (values,) = edited_records(file, text, edits)
        if suffix in LINES_SUFFIXES and len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        elif suffix == ".json" != suffix_of(file.path) and len(values) > 1:
            values = [values]
        _write(path, (msgspec.json.encode(value) + b"\n" for value in values))
    else:
        # A table's header names its layout. As COCO's `bbox`, a box in pixels is read as xywh by any tool.
        layout = convention.layout if suffix in TABLE_DELIMITERS or convention.in_unit_square else "xywh"
        rows = _rows_from_columns(file, edits, convention.layout if layout != convention.layout else None)
        write_rows(path, rows, layout, _keys_from_columns(file))


def write_rows(path: Path, blocks: Iterable[list[Row]], layout: Layout, keys: Sequence[str]) -> None:
    """COCO rows, in the form that the name asks for. `layout` and `keys` make a table's header."""
    suffix = suffix_of(path)
    if suffix in TABLE_DELIMITERS:
        _write(path, rows_as_table(blocks, keys, layout, TABLE_DELIMITERS[suffix]))
    else:
        write_json(path, blocks, None if suffix in LINES_SUFFIXES else LIST_ENDS)


def suffix_of(path: Path) -> str:
    """Of what is inside, for a gzip or a zip. A zip holds JSON unless its name says otherwise."""
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".zip")).suffix
    return ".json" if _zipped(path) and suffix not in FILE_SUFFIXES else suffix


def _zipped(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def write_json_parts(
    path: Path,
    parts: Iterable[DetectionFile],
    convention: FileConvention,
    refine: Callable[[DetectionFile], Iterable[Detections]],
    probabilities: bool,
) -> None:
    """For JSON rows: a whole file, or parts that can be read more than once. `convention` is the file's."""
    first, suffix, fresh_ids = next(iter(parts)), suffix_of(path), _fresh_ids(parts)
    text = _text(first)
    rows = chain.from_iterable(
        _json_rows(_text(part), edits_of(part, convention, refine(part), probabilities), fresh_ids)
        for part in parts
    )
    if suffix in TABLE_DELIMITERS:
        keys = {key: None for row in _rows_as(dict[str, msgspec.Raw], parts) for key in row}
        write_rows(path, rows, convention.layout, list(keys or _keys_from_columns(first)))
    elif suffix in LINES_SUFFIXES or _zipped(path):  # an evaluation server takes a bare list
        write_rows(path, rows, convention.layout, ())
    elif text.shape == "dataset":
        around = memoryview(text.text)
        write_json(path, rows, (around[: text.start], around[text.stop :]))
    else:
        stays_lines = text.shape == "lines" and not suffix == ".json" != suffix_of(first.path)
        write_json(path, rows, None if stays_lines else LIST_ENDS)


def _text(part: DetectionFile) -> JsonRows:
    assert isinstance(part.text, JsonRows)
    return part.text


def _rows_as(row_type: Any, parts: Iterable[DetectionFile]) -> Iterator[Any]:
    return (row for part in parts for block in _text(part).blocks(row_type) for row in block)


def _json_rows(text: JsonRows, edits: Iterable[Edits], fresh_ids: Iterator[int]) -> Iterator[list[Row]]:
    decoder = msgspec.json.Decoder(dict[str, msgspec.Raw])  # a Raw is written back byte for byte
    view, (starts, ends) = memoryview(text.text), text.spans
    for edit in edits:
        spans = zip(starts[edit.text_row].tolist(), ends[edit.text_row].tolist(), strict=True)
        rows: list[Row] = decoder.decode_lines(b"\n".join([view[start:end] for start, end in spans]))
        _set_numbers(rows, edit)
        for place, (id_, name) in zip(edit.relabelled, edit.classes, strict=True):
            row = rows[place]
            if "category_name" in row:
                row["category_name"] = name
            if "category_name" not in row or id_ != name:  # equal where the file goes by names alone
                row["category_id"] = id_
            if "id" in row:
                fresh = next(fresh_ids)
                row["id"] = str(fresh) if bytes(row["id"]).startswith(b'"') else fresh
        yield rows


def _set_numbers(rows: list[Row], edit: Edits) -> None:
    for row, score in zip(rows, edit.score, strict=True):
        row["score"] = score
    for place, box, growth in zip(edit.moved, edit.boxes, edit.growth.tolist(), strict=True):
        row = rows[place]
        row["bbox"] = box
        if "area" in row and isinstance(area := msgspec.json.decode(row["area"]), int | float):
            row["area"] = area * growth


class _RowId(msgspec.Struct, gc=False):
    id: Any = None


def _fresh_ids(parts: Iterable[DetectionFile]) -> Iterator[int]:
    """Ids that no row has. The file is searched only if one is asked for."""
    used = (number(row.id) for row in _rows_as(_RowId, parts) if isinstance(row.id, Id))
    yield from count(max(filter(None, used), default=0) + 1)


def _keys_from_columns(file: DetectionFile) -> list[str]:
    named = {"file_name": any(file.file_names) and not file.is_yolo, "category_name": any(file.class_names)}
    return [key for key in ROW_KEYS if named.get(key, True)]


def _rows_from_columns(
    file: DetectionFile, edits: Iterable[Edits], to_xywh_from: Layout | None
) -> Iterator[list[Row]]:
    keys, image_ids = _keys_from_columns(file), file.file_names if file.is_yolo else file.image_ids
    for edit in edits:
        boxes = file.boxes[edit.row]
        boxes[edit.moved] = np.reshape(edit.boxes, (-1, 4))
        columns = (file.image[edit.row], file.category[edit.row], to_xywh(boxes, to_xywh_from or "xywh"))
        rows = []
        for image, old, box, (_, score, _, new) in zip(
            *(each.tolist() for each in columns), edit.by_row(), strict=True
        ):
            id_and_name = new or (file.class_ids[old], file.class_names[old])
            values = (image_ids[image], file.file_names[image], *id_and_name, box, score)
            rows.append({key: value for key, value in zip(ROW_KEYS, values, strict=True) if key in keys})
        yield rows


def write_json(path: Path, blocks: Iterable[list[Row]], ends: tuple[Any, Any] | None) -> None:
    """As a list between the two `ends`, or without them as JSON Lines."""
    encoder = msgspec.json.Encoder()

    def as_list(opening: bytes, closing: bytes) -> Iterator[Any]:
        yield opening
        for index, rows in enumerate(blocks):
            yield b"," * (index > 0)
            yield memoryview(encoder.encode(rows))[1:-1]
        yield closing

    _write(path, map(encoder.encode_lines, blocks) if ends is None else as_list(*ends))


def _write(path: Path, parts: Iterable[bytes]) -> None:
    """Gzipped or zipped if the name says so, and with no time in the header: equal rows give equal bytes."""
    with ExitStack() as stack:
        out: IO[bytes] | gzip.GzipFile = stack.enter_context(stack.enter_context(replacing(path)).open("wb"))
        if _zipped(path):
            suffix = suffix_of(path)
            member = zipfile.ZipInfo(path.stem if path.stem.lower().endswith(suffix) else path.stem + suffix)
            member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            archive = stack.enter_context(zipfile.ZipFile(out, "w"))
            out = stack.enter_context(archive.open(member, "w", force_zip64=True))
        elif path.suffix.lower() == ".gz":
            out = stack.enter_context(gzip.GzipFile("", "wb", 1, out, mtime=0))
        for part in parts:
            out.write(part)


def _write_folder(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    if path.exists():
        raise InputError(f"{path} exists. Name a new folder for the files of each image, or a .json file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        folder = Path(scratch, "labels")
        folder.mkdir()
        for name, content in files:
            (folder / name).write_bytes(content)
        folder.rename(path)
