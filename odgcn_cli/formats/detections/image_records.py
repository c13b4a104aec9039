"""Detections as JSON that is arranged by image: parallel lists of boxes, scores and labels, or objects.

An image's detections are a group. Groups may stand in a list, under their images' names, on lines of their
own, or in files of their own. One walk finds them for the reader, and replaces them for the writer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.columns import Columns
from odgcn_cli.formats.detections.detection_file import DetectionFile, ImageRecords
from odgcn_cli.formats.detections.edits import Change, Edits, Row
from odgcn_cli.formats.detections.fields import Fields, Layout, find_fields
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ids import canonical
from odgcn_cli.formats.json_text import EMPTY_JSON, explain
from odgcn_cli.structures import Id

MAX_DEPTH = 4
# Keys that hold detections, and are no image's name.
CONTAINERS = {
    *("annotations", "boxes", "data", "detections", "dets", "frames", "images", "instances", "objects"),
    *("output", "outputs", "pred_instances", "prediction", "predictions", "preds", "result", "results"),
}
ABOUT_THE_IMAGE = ("size", "shape", "scale_factor", "_hw", "_wh", "image_id")  # endings of short lists' keys

Image = tuple[Id | None, str | None]  # its id and its name


@dataclass
class _Group:
    image: Image
    fields: Fields | None  # None if there are no rows
    rows: list[dict[str, Raw]]


Visit = Callable[[_Group], list[Row] | None]  # gives the rows to write; None drops the group
_DROPPED: Any = object()


def _decode(raw: Any, kind: Any) -> Any:
    return msgspec.json.decode(raw, type=kind, strict=False)


def _opens(raw: Raw, bracket: bytes) -> bool:
    return memoryview(raw)[:1] == bracket


def _image_of(record: dict[str, Raw], fields: Fields, outer: Image) -> Image:
    def value(key: str | None) -> Any:
        given = _decode(record[key], Any) if key and key in record else None
        given = given[0] if isinstance(given, list) and len(given) == 1 else given  # as a tensor is saved
        given = int(given) if isinstance(given, float) and given.is_integer() else given
        return given if isinstance(given, Id) else None

    id_, name = value(fields.image_id), value(fields.image_name)
    if id_ is None:
        return outer if name is None else (name, None)
    return id_, None if name is None else str(name)


def _walk(node: Raw, image: Image, visit: Visit, depth: int = 0, in_own_file: bool = False) -> Any:
    """`node`, with each group's rows as `visit` gives them."""
    if depth > MAX_DEPTH:
        return node
    if _opens(node, b"["):
        return _walk_list(node, _decode(node, list[Raw]), image, visit, depth, in_own_file)
    if not _opens(node, b"{"):
        return node
    record = _decode(node, dict[str, Raw])
    fields = find_fields(tuple(record)[:100])
    image = _image_of(record, fields, image)
    if fields.box and fields.score and _opens(record[fields.score], b"["):
        return _walk_columns(record, fields, image, visit)
    named = in_own_file or image[0] is not None
    walked = {}
    for key, value in record.items():
        holds = key.lower() in CONTAINERS
        searched = holds or not named or len(value) > EMPTY_JSON  # any other empty list is no group
        inner = image if holds or named else (canonical(key), None)
        walked[key] = _walk(value, inner, visit, depth + 1, in_own_file) if searched else value
    return _DROPPED if any(value is _DROPPED for value in walked.values()) else walked


def _walk_list(node: Raw, items: list[Raw], image: Image, visit: Visit, depth: int, in_own_file: bool) -> Any:
    if items and not (_opens(items[0], b"{") or (_opens(items[0], b"[") and image[0] is None)):
        return node
    first = _decode(items[0], dict[str, Raw]) if items and _opens(items[0], b"{") else {}
    fields = find_fields(tuple(first)[:100])
    if not items or (fields.box and fields.score and not _opens(first[fields.score], b"[")):
        rows = visit(_Group(image, fields if items else None, _decode(node, list[dict[str, Raw]])))
        return _DROPPED if rows is None else rows
    # Without names, images go by their place in the list.
    images = [(place, None) if image[0] is None else image for place in range(len(items))]
    walked = [_walk(*each, visit, depth + 1, in_own_file) for each in zip(items, images, strict=True)]
    return [each for each in walked if each is not _DROPPED]


def _walk_columns(record: dict[str, Raw], fields: Fields, image: Image, visit: Visit) -> Any:
    lists = {key: _decode(value, list[Raw]) for key, value in record.items() if _opens(value, b"[")}
    count = len(lists[fields.score or ""])
    needed = (*fields.box, *fields.classes[:1])
    if uneven := [key for key in needed if len(lists.get(key, ())) != count]:
        raise msgspec.ValidationError(f"image {image[0]!r} has {count} scores, but not as many {uneven[0]}")
    columns = {
        key: values
        for key, values in lists.items()
        if len(values) == count and not key.lower().endswith(ABOUT_THE_IMAGE)
    }
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    written = visit(_Group(image, find_fields(tuple(columns)) if rows else None, rows))
    if written is None:
        return _DROPPED
    counts = {key: len(written) for key in ("num_detections", "num_dets") if key in record}
    return {**record, **counts, **{key: [row[key] for row in written] for key in columns}}


def _documents(records: ImageRecords, visit: Visit) -> Iterator[list[Any]]:
    """For each file, its walked values: one, or one for each line."""
    for name, text in records.files.items():
        values = msgspec.json.Decoder(Raw).decode_lines(text)
        own = records.in_folder
        images: list[Image] = [(place if len(values) > 1 else None, None) for place in range(len(values))]
        images = [(canonical(Path(name).stem), None)] * len(values) if own else images
        walked = (_walk(value, image, visit, 0, own) for value, image in zip(values, images, strict=True))
        yield [each for each in walked if each is not _DROPPED]


def _column(group: _Group, key: str, kind: Any) -> list[Any]:
    try:
        return _decode(b"[%b]" % b",".join([row.get(key, b"null") for row in group.rows]), list[kind])
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"image {group.image[0]!r}, {key}: {explain(error)}") from None


def _class_keys(group: _Group, fields: Fields) -> tuple[str, str | None]:
    values = (_decode(group.rows[0][key], Any) for key in fields.classes)
    return fields.class_id_and_name(not isinstance(value, str) or value.isdecimal() for value in values)


def _corner_keys(box: Raw) -> Fields | None:
    """For a box that is an object, such as {"x1": ...}."""
    return find_fields(tuple(_decode(box, dict[str, Raw]))) if _opens(box, b"{") else None


def read_image_records(path: Path, records: ImageRecords) -> DetectionFile | None:
    """None if the JSON holds no such groups."""
    columns, layouts = Columns(path), list[Layout | None]()

    def boxes_of(group: _Group, fields: Fields) -> tuple[Any, Layout | None]:
        if len(fields.box) == 4:
            return np.transpose([_column(group, key, float) for key in fields.box]), fields.layout
        if (inner := _corner_keys(group.rows[0][fields.box[0]])) and len(inner.box) == 4:
            if "x4" in _decode(group.rows[0][fields.box[0]], dict[str, Raw]):
                raise rotated_boxes(path)
            return boxes_of(replace(group, rows=_column(group, fields.box[0], dict[str, Raw])), inner)
        return _column(group, fields.box[0], tuple[float, float, float, float]), fields.layout

    def read(group: _Group) -> list[Row]:
        fields, rows = group.fields, group.rows
        if fields is None:
            columns.images.pairs.of([group.image])
            return rows
        if fields.lacking:
            raise InputError(f"{path}: the detections of image {group.image[0]!r} have no class or label.")
        own_images = fields.image_id or fields.image_name
        images = [_image_of(row, fields, group.image) for row in rows] if own_images else [group.image]
        if any(id_ is None for id_, _ in images):
            raise InputError(
                f"{path}: every row has a null or missing image_id, and no file_name. Export one."
            )
        id_key, name_key = _class_keys(group, fields)
        boxes, layout = boxes_of(group, fields)
        layouts.append(layout)
        columns.add(
            np.resize(columns.images.pairs.of(images), len(rows)),
            columns.classes.of(_column(group, id_key, Id), _column(group, name_key, str) if name_key else ()),
            boxes,
            _column(group, fields.score or "", float),
            bytes(any(len(row.get(key, b"")) > EMPTY_JSON for key in fields.shapes) for row in rows),
        )
        return rows

    for _ in _documents(records, read):
        pass
    if not layouts and not any(b'scores"' in text for text in records.files.values()):
        return None
    return columns.file(records, layouts[0] if layouts else None)[0]


def edited_records(file: DetectionFile, records: ImageRecords, edits: Iterable[Edits]) -> Iterator[list[Any]]:
    """For each file, its values, with each group's rows replaced by those that came from them."""
    changes: dict[int, list[Change]] = defaultdict(list)  # by row of the text
    for change in (change for edit in edits for change in edit.by_row()):
        changes[change[0]].append(change)
    read = set(file.text_rows(np.arange(len(file))).tolist()) if file.text_row is not None else None
    first, seen = 0, set[Image]()

    def write(group: _Group) -> list[Row] | None:
        nonlocal first
        places, first = range(first, first + len(group.rows)), first + len(group.rows)
        if not (fields := group.fields):
            return []
        if read is not None and group.image in seen and read.isdisjoint(places):
            return None  # a repeated record: left empty, it would hide the first from a reader
        seen.add(group.image)
        class_keys = _class_keys(group, fields)
        return [
            _changed(row, fields, class_keys, change)
            for place, row in zip(places, group.rows, strict=True)
            for change in changes.pop(place, ())
        ]

    return _documents(records, write)


def _changed(old: dict[str, Raw], fields: Fields, class_keys: tuple[str, str | None], change: Change) -> Row:
    _, score, box, id_and_name = change
    row: Row = {**old, fields.score or "": score}
    if box and len(fields.box) == 4:
        row.update(zip(fields.box, box, strict=True))
    elif box:
        inner = _corner_keys(old[key := fields.box[0]])
        row[key] = (
            {**_decode(old[key], dict[str, Raw]), **dict(zip(inner.box, box, strict=True))} if inner else box
        )
    if id_and_name:
        row.update((key, value) for key, value in zip(class_keys, id_and_name, strict=True) if key)
    return row
