"""Detections in any format, and the checks that all formats share."""

import json
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.coco_results import WANTED, read_coco_results
from odgcn_cli.formats.detections.detection_file import DetectionFile, ImageRecords
from odgcn_cli.formats.detections.image_records import read_image_records
from odgcn_cli.formats.detections.json_rows import NotRows
from odgcn_cli.formats.detections.redundant_rows import without_redundant_rows
from odgcn_cli.formats.detections.table import find_header, read_table
from odgcn_cli.formats.detections.yolo_text import read_yolo_results, result_files
from odgcn_cli.formats.files import decoded, read_bytes
from odgcn_cli.formats.foreign import HEAD
from odgcn_cli.formats.json_text import parse_json, valid_json

MAX_COORDINATE = 1e12  # areas of such boxes still fit a float32


def read_detections(path: Path) -> DetectionFile:
    """Read JSON by row or by image, or CSV (gzip and zip too); or a folder with a file for each image."""
    try:
        file = _read_folder(path) if path.is_dir() else _read_file(path)
    except MemoryError:
        raise InputError(f"{path} does not fit in the memory that is available.") from None
    check_numbers(file)
    return without_redundant_rows(file)


def check_numbers(file: DetectionFile) -> None:
    if not -MAX_COORDINATE < file.boxes.min(initial=0) <= file.boxes.max(initial=0) < MAX_COORDINATE:
        wild = ~np.all(np.abs(file.boxes) < MAX_COORDINATE, axis=1)
        file.refuse_rows(wild, "has a box that is NaN, infinite or absurdly large: {box}.")
    file.refuse_rows(~np.isfinite(file.score), "has a score that is not finite: {score}.")
    file.refuse_rows(~np.all(np.isfinite(file.alt_score), axis=1), "has a class score that is not finite.")


def _read_file(path: Path) -> DetectionFile:
    content = read_bytes(path)
    if find_header(content[:HEAD].decode(json.detect_encoding(content), errors="replace")):
        text = decoded(path, content)
        del content
        return read_table(path, text, *(find_header(text[:HEAD]) or ()))
    return parse_json(path, lambda text: _read_json(path, text), WANTED, content)


def _read_json(path: Path, text: bytearray) -> DetectionFile:
    try:
        return read_coco_results(path, text)
    except NotRows:
        if (file := read_image_records(path, ImageRecords({path.name: text}))) is None:
            raise
        return file


def _read_folder(folder: Path) -> DetectionFile:
    if files := result_files(folder, "labels", ".txt"):
        return read_yolo_results(folder, files)
    if files := result_files(folder, "preds", ".json"):
        texts = {each.name: parse_json(each, valid_json, WANTED) for each in files}
        if (file := read_image_records(folder, ImageRecords(texts, in_folder=True))) is not None:
            return file
    holds_truth = any(each.suffix in (".xml", ".yaml") for each in folder.iterdir())
    swapped = " It holds ground truth, which goes after --gt." if holds_truth else ""
    raise InputError(f"{folder} is a folder with no YOLO .txt files or JSON files of detections.{swapped}")
