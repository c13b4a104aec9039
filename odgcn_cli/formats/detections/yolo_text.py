"""YOLO text files, one an image: a class and normalised coordinates on each line."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile, YoloLines
from odgcn_cli.formats.detections.edits import Change, Edits
from odgcn_cli.formats.detections.yolo_lines import BOX, TRIANGLE, Lines
from odgcn_cli.formats.file_names import as_text
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.ids import Codes, canonical
from odgcn_cli.formats.limits import check_box_count, check_class_count
from odgcn_cli.structures import Id

NO_BOX = "is not a class number followed by coordinates"
NOT_LABELS = {"classes.txt", "labels.txt"}


def read_lines(path: Path) -> Iterator[tuple[int, str, list[float]]]:
    """Each line that is not blank: its number, its text, and its values, or none if it is not all numbers."""
    lines = [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    check_box_count(path, path.stem, len(lines))
    for number, line in lines:
        try:
            values = list(map(float, line.split()))
        except ValueError:
            values = []
        yield number, line, values


def cxcywh_around(polygon: Sequence[float]) -> list[float]:
    xs, ys = polygon[::2], polygon[1::2]
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]


def result_files(folder: Path, usual_subfolder: str, suffix: str) -> list[Path]:
    inside = folder / usual_subfolder if (folder / usual_subfolder).is_dir() else folder
    files = (file for file in inside.iterdir() if file.suffix.lower() == suffix)
    return sorted((file for file in files if file.name not in NOT_LABELS and file.name[0] != "."), key=str)


def read_yolo_results(folder: Path, files: list[Path]) -> DetectionFile:
    """What Ultralytics writes with save_txt and save_conf: boxes, poses or mask outlines, tracked or not."""
    texts, numbers, outlines, widths, counts = [], array("d"), array("d"), array("q"), []
    for file in files:
        parsed = list(read_lines(file))
        counts.append(len(parsed))
        for number, line, each in parsed:
            if len(each) < BOX or not each[0].is_integer() or each[0] < -1:  # -1 is padding
                raise InputError(f"{file}: line {number} {NO_BOX}: {line[:80]!r}.")
            texts.append(line)
            widths.append(len(each))
            numbers.fromlist(each[:BOX] + each[-2:])
            if len(each) >= TRIANGLE:  # if it is an outline, an odd number is the track's id
                outlines.fromlist(cxcywh_around(each[1 : -1 - len(each) % 2]))
    values, width = np.frombuffer(numbers).reshape(-1, BOX + 2), np.frombuffer(widths, np.int64)
    image = np.repeat(np.arange(len(files), dtype=np.int32), counts)
    lines = Lines(folder, texts, values[:, -1], width, image)
    tracked = lines.tracked() if texts else np.zeros(0, bool)
    boxes = values[:, 1:BOX].copy()
    if texts and lines.are_outlines(width - tracked):
        boxes[width >= TRIANGLE] = np.frombuffer(outlines).reshape(-1, 4)
    codes = Codes[Id]()
    category = codes.of(map(int, values[:, 0].tolist()))
    check_class_count(folder, len(codes))
    return DetectionFile(
        path=folder,
        text=YoloLines(tuple(file.name for file in files), texts, tracked),
        image_ids=tuple(canonical(as_text(file.stem)) for file in files),
        file_names=tuple(as_text(file.stem) for file in files),
        class_ids=tuple(codes),
        class_names=(None,) * len(codes),
        image=image,
        category=category,
        boxes=boxes,
        score=np.where(tracked, values[:, -2], values[:, -1]),
        alt_category=np.empty((len(texts), 0), np.int32),
        alt_score=np.empty((len(texts), 0)),
        fixed_box=width >= TRIANGLE,
        layout="cxcywh",
    )


def edited_lines(file: DetectionFile, text: YoloLines, edits: Iterable[Edits]) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. A line is put together only when its file is due."""
    changes: list[list[Change]] = [[] for _ in text.files]
    for edit in edits:
        for image, change in zip(file.image[edit.row].tolist(), edit.by_row(), strict=True):
            changes[image].append(change)

    def line(row: int, score: float, box: list[float] | None, id_and_name: tuple[Id, str] | None) -> str:
        words = text.lines[row].split()
        words[-2 if text.tracked[row] else -1] = repr(score)
        if box:
            words[1:BOX] = map(repr, box)
        if id_and_name:
            words[0] = str(id_and_name[0])
        return " ".join(words) + "\n"

    for name, rows in zip(text.files, changes, strict=True):
        yield name, "".join(line(*change) for change in rows).encode()
