"""Writing refined detections as the input was written: its rows, with only what has changed replaced."""

import gzip
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.conventions import from_probability, from_xywh, to_probability, to_xywh
from odgcn_cli.formats.detection_file import DetectionFile, YoloLines
from odgcn_cli.formats.ids import number, spelt_like
from odgcn_cli.formats.json_rows import JsonRows
from odgcn_cli.formats.reading import Reading
from odgcn_cli.formats.yolo_text import score_column
from odgcn_cli.outputs import replacing
from odgcn_cli.structures import Detections, Floats, Id, Ints

ROWS_AT_ONCE = 4096  # few enough to stay in the processor's cache
LINES_SUFFIXES = {".jsonl", ".ndjson"}

Row = dict[str, Any]


@dataclass(frozen=True)
class _Edits:
    """Some output rows, in the file's convention. `moved` and `relabelled` are positions among them."""

    source: Ints
    score: list[float]
    moved: list[int]
    boxes: list[list[float]]
    growth: Floats  # of each moved box's area
    relabelled: list[int]
    classes: list[tuple[Id, str]]


def write_detections(path: Path, file: DetectionFile, reading: Reading, chunks: Iterable[Detections]) -> None:
    """Write the chunks' rows in order, each a copy of the file's row `source`. Label -1 keeps its class."""
    edits = _edits(file, reading, chunks)
    suffix = suffix_of(path)
    if isinstance(file.text, JsonRows):
        shape = file.text.shape
        if suffix in LINES_SUFFIXES:
            shape = "lines"
        elif shape == "lines" and suffix == ".json" != suffix_of(file.path):
            shape = "list"
        around = memoryview(file.text.text)
        ends = (around[: file.text.start], around[file.text.stop :]) if shape == "dataset" else (b"[", b"]\n")
        write_json(path, _json_rows(file, file.text, edits), None if shape == "lines" else ends)
    elif suffix == ".json" or suffix in LINES_SUFFIXES:
        write_json(path, _rows_from_columns(file, edits), (b"[", b"]\n") if suffix == ".json" else None)
    else:
        _write_yolo(path, file, file.text, edits)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _edits(file: DetectionFile, reading: Reading, chunks: Iterable[Detections]) -> Iterator[_Edits]:
    labels = reading.labels(file)
    ids = [spelt_like(id_, file.class_ids) for id_ in reading.class_ids]
    spelling = list(zip(ids, reading.class_names, strict=True))
    for label, id_, name in zip(labels.tolist(), file.class_ids, file.class_names, strict=True):
        if label >= 0:
            spelling[label] = (id_, name or spelling[label][1])
    nameable = np.array([id_ is not None for id_, _ in spelling] + [True])
    for chunk in chunks:
        for first in range(0, len(chunk), ROWS_AT_ONCE):
            rows = chunk[first : first + ROWS_AT_ONCE]
            if not nameable[rows.label].all():
                raise ValueError("a row has a class for which the detector has no id")
            old_score, old_xywh = file.score[rows.source], to_xywh(file.boxes[rows.source], reading.layout)
            same_score = rows.score == to_probability(old_score, reading.scores)
            moved = np.flatnonzero((rows.xywh != old_xywh).any(axis=1) & ~file.fixed_box[rows.source])
            relabelled = np.flatnonzero(
                (rows.label >= 0) & (rows.label != labels[file.category[rows.source]])
            )
            xywh = rows.xywh[moved].astype(float)
            yield _Edits(
                source=rows.source,
                score=np.where(
                    same_score, old_score, from_probability(rows.score.astype(float), reading.scores)
                ).tolist(),
                moved=moved.tolist(),
                boxes=from_xywh(xywh, reading.layout).tolist(),
                growth=xywh[:, 2:].prod(axis=1) / np.maximum(old_xywh[moved, 2:].prod(axis=1), 1e-30),
                relabelled=relabelled.tolist(),
                classes=[spelling[label] for label in rows.label[relabelled].tolist()],
            )


def _json_rows(file: DetectionFile, text: JsonRows, edits: Iterable[_Edits]) -> Iterator[list[Row]]:
    starts, ends = text.spans()
    decoder = msgspec.json.Decoder(dict[str, msgspec.Raw])  # a Raw is written back byte for byte
    fresh_ids = _fresh_ids(text)
    view = memoryview(text.text)
    for edit in edits:
        spans = zip(starts[edit.source].tolist(), ends[edit.source].tolist(), strict=True)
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


def _set_numbers(rows: list[Row], edit: _Edits) -> None:
    for row, score in zip(rows, edit.score, strict=True):
        row["score"] = score
    for place, box, growth in zip(edit.moved, edit.boxes, edit.growth.tolist(), strict=True):
        row = rows[place]
        row["bbox"] = box
        if "area" in row and isinstance(area := msgspec.json.decode(row["area"]), int | float):
            row["area"] = area * growth


class _RowId(msgspec.Struct, gc=False):
    id: Any = None


def _fresh_ids(text: JsonRows) -> Iterator[int]:
    """Ids that no row has. The file is searched only if one is asked for."""
    used = (number(row.id) for rows in text.blocks(_RowId) for row in rows if isinstance(row.id, Id))
    yield from count(max(filter(None, used), default=0) + 1)


def _rows_from_columns(file: DetectionFile, edits: Iterable[_Edits]) -> Iterator[list[Row]]:
    for edit in edits:
        columns = (column[edit.source].tolist() for column in (file.image, file.category, file.boxes))
        rows: list[Row] = [
            {"image_id": file.file_names[image], "category_id": file.class_ids[category], "bbox": box}
            for image, category, box in zip(*columns, strict=True)
        ]
        _set_numbers(rows, edit)
        for place, (id_, _) in zip(edit.relabelled, edit.classes, strict=True):
            rows[place]["category_id"] = id_
        yield rows


def write_json(path: Path, blocks: Iterable[list[Row]], ends: tuple[Any, Any] | None) -> None:
    """As a list between the two `ends`, or without them as JSON Lines."""
    encoder = msgspec.json.Encoder()
    with (
        replacing(path) as scratch,
        scratch.open("wb") as raw,
        # No name or time in the header, so that equal rows give equal bytes.
        gzip.GzipFile("", "wb", 1, raw, mtime=0) if path.suffix.lower() == ".gz" else nullcontext(raw) as out,
    ):
        if ends is None:
            for rows in blocks:
                out.write(encoder.encode_lines(rows))
            return
        out.write(ends[0])
        for index, rows in enumerate(blocks):
            out.write(b"," * (index > 0) + encoder.encode(rows)[1:-1])
        out.write(ends[1])


def _write_yolo(path: Path, file: DetectionFile, text: YoloLines, edits: Iterable[_Edits]) -> None:
    if path.exists():
        raise InputError(f"{path} exists. Name a new folder for the YOLO text files, or a .json file.")
    lines: list[list[str]] = [[] for _ in text.files]
    for edit in edits:
        rows = [text.lines[source].split() for source in edit.source.tolist()]
        for row, score in zip(rows, edit.score, strict=True):
            row[score_column(len(row))] = repr(score)
        for place, box in zip(edit.moved, edit.boxes, strict=True):
            rows[place][1:5] = map(repr, box)
        for place, (id_, _) in zip(edit.relabelled, edit.classes, strict=True):
            rows[place][0] = str(id_)
        for image, row in zip(file.image[edit.source].tolist(), rows, strict=True):
            lines[image].append(" ".join(row) + "\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        folder = Path(scratch, "labels")
        folder.mkdir()
        for name, content in zip(text.files, lines, strict=True):
            (folder / name).write_text("".join(content), encoding="utf-8")
        folder.rename(path)
