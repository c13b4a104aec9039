"""YOLO text files, one an image: a class and normalised coordinates on each line."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detection_file import DetectionFile, YoloLines
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.formats.ids import Codes, canonical
from odgcn_cli.formats.limits import check_box_count, check_class_count
from odgcn_cli.structures import Id

BOX, BOX_AND_SCORE, TRACKED, ROTATED = 5, 6, 7, 10  # numbers on a line
NOT_LABELS = {"classes.txt", "labels.txt"}


def read_lines(path: Path) -> list[tuple[str, list[float]]]:
    """Each line that is not blank, with its numbers."""
    lines = [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    check_box_count(path, path.stem, len(lines))
    parsed = []
    for number, line in lines:
        try:
            values = list(map(float, line.split()))
        except ValueError:
            values = []
        if len(values) < BOX or not values[0].is_integer() or values[0] < 0:
            raise InputError(
                f"{path}: line {number} is not a class number followed by coordinates: {line[:80]!r}."
            )
        parsed.append((line, values))
    return parsed


def cxcywh_around(polygon: Sequence[float]) -> list[float]:
    xs, ys = polygon[::2], polygon[1::2]
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]


def score_column(width: int) -> int:
    """A tracker's id follows the confidence; otherwise that comes last."""
    return -2 if width == TRACKED else -1


def read_yolo_results(folder: Path) -> DetectionFile:
    """What Ultralytics writes with save_txt and save_conf: boxes, tracks, poses or mask outlines."""
    inside = folder / "labels" if (folder / "labels").is_dir() else folder
    files = [
        file for file in sorted(inside.glob("*.txt")) if file.name not in NOT_LABELS and file.name[0] != "."
    ]
    if not files:
        swapped = " It holds ground truth, which goes after --gt." if _holds_truth(folder) else ""
        raise InputError(f"{folder} is a folder with no YOLO .txt files of detections.{swapped}")
    lines, image, classes, widths, numbers = [], [], [], [], bytearray()
    for place, file in enumerate(files):
        for line, values in read_lines(file):
            _check_line(file, values)
            lines.append(line)
            image.append(place)
            classes.append(int(values[0]))
            widths.append(len(values))
            numbers += np.array([*values[1:5], values[score_column(len(values))]]).data
    columns = np.frombuffer(numbers).reshape(-1, 5)
    boxes, shaped = columns[:, :4].copy(), np.array(widths, int) > TRACKED
    if set(widths) == {ROTATED}:
        raise rotated_boxes(folder)
    if len(set(widths)) > 1 or any(width % 3 for width in widths[:1]):  # poses all have 3 numbers a point
        for row in np.flatnonzero(shaped):
            if widths[row] % 2:
                raise _no_confidence(files[image[row]])
            boxes[row] = cxcywh_around(list(map(float, lines[row].split()[1:-1])))
    codes = Codes[Id]()
    category = codes.of(classes)
    check_class_count(folder, len(codes))
    return DetectionFile(
        path=folder,
        text=YoloLines(tuple(file.name for file in files), lines),
        image_ids=tuple(canonical(file.stem) for file in files),
        file_names=tuple(file.stem for file in files),
        class_ids=tuple(codes),
        class_names=(None,) * len(codes),
        image=np.array(image, np.int32),
        category=category,
        boxes=boxes,
        score=columns[:, 4].copy(),
        alt_category=np.empty((len(lines), 0), np.int32),
        alt_score=np.empty((len(lines), 0)),
        fixed_box=shaped,
    )


def _check_line(file: Path, values: list[float]) -> None:
    is_triangle = len(values) == TRACKED and not values[-1].is_integer()
    if len(values) == BOX or is_triangle:
        raise _no_confidence(file)


def _no_confidence(file: Path) -> InputError:
    return InputError(
        f"{file} has no confidences. Run the detector with save_txt=True save_conf=True; "
        "or, if these are labels, give their data.yaml as --gt."
    )


def _holds_truth(folder: Path) -> bool:
    return any(file.suffix in (".xml", ".yaml") for file in folder.iterdir())
