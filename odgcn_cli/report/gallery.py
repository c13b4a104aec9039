"""The most improved and most harmed images, as small JPEGs with the boxes to lay over them."""

import base64
import io
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.diagnostics import missed, mistakes
from odgcn_cli.evaluation.error_costs import KINDS, error_kinds
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.formats.images import locate, open_image
from odgcn_cli.report.pictures import AMBER, GREEN, RED, Box, place_labels
from odgcn_cli.report.wording import ERRORS, count
from odgcn_cli.structures.boxes import iou

log = logging.getLogger(__name__)

PICTURES_A_GROUP = 3
LONG_SIDE = 640
MOST_LABELS = 24
MOST_BOXES = 300
LONGEST_NAME = 24
SUFFIX = {kind: f", {name.lower()}" for kind, (name, _) in ERRORS.items()}


@dataclass(frozen=True)
class View:
    caption: str
    boxes: list[tuple[Box, bool]]  # each with whether it stands out
    labels: list[tuple[Box, float, float, float]]  # each with its left, top and width


@dataclass(frozen=True)
class Picture:
    name: str
    jpeg: str  # base64
    size: tuple[int, int]
    line: float  # a label's height, in the image's pixels
    views: list[View]


@dataclass(frozen=True)
class Gallery:
    groups: dict[str, list[Picture]]  # under each heading
    warning: str | None


def gallery(kept: list[Scored], folder: Path) -> Gallery:
    """A single set of detections shows its worst images."""
    images = kept[0].truth.images
    names = [name or str(id_) for name, id_ in zip(images.file_names, images.ids, strict=True)]
    paths = locate(folder, names)
    warning = None
    if absent := [name for name, path in zip(names, paths, strict=True) if path is None]:
        held = len(names) - len(absent)
        warning = (
            f"{folder} holds only {held:,} of the {len(names):,} images, so the pictures are chosen among "
            f"those. It lacks {absent[0]}, for one."
            if held
            else f"{folder} holds none of the ground truth's images, such as {absent[0]}: no pictures."
        )
        log.warning("%s", warning)
    errors = [mistakes(scored) for scored in kept]
    groups = {"Most errors": errors[0]}
    if len(kept) == 2:
        # A share of the image's errors, softened: a plain count would always pick the most crowded scenes.
        change = (errors[0] - errors[1]) / np.sqrt(errors[0] + errors[1] + 4)
        groups = {"Most improved": change, "Most harmed": -change}
    pictures: dict[str, list[Picture]] = {}
    for heading, merit in groups.items():
        for image in np.argsort(-merit, kind="stable")[: (merit > 0).sum()].tolist():
            if len(pictures.get(heading, ())) == PICTURES_A_GROUP:
                break
            if path := paths[image]:
                try:
                    picture = _picture(kept, image, names[image], path)
                except InputError as error:
                    log.warning("%s", error)
                else:
                    pictures.setdefault(heading, []).append(picture)
    return Gallery(pictures, warning)


def _picture(kept: list[Scored], image: int, name: str, path: Path) -> Picture:
    photo = open_image(path)
    stated = kept[0].truth.images.sizes[image]  # the boxes' frame, even if the file has been resized since
    size = (round(stated[0]), round(stated[1])) if (stated >= 1).all() else photo.size
    photo.thumbnail((LONG_SIDE, LONG_SIDE))
    photo.save(jpeg := io.BytesIO(), "JPEG", quality=70)
    marks = [_marks(scored, image) for scored in kept]
    line = max(size[0], 0.9 * size[1]) / (27 if marks[1:] else 40)  # a single view is shown larger
    others = marks[::-1] if marks[1:] else [[mark for mark in marks[0] if mark[1].colour == GREEN]]
    views = [_view(mine, other, line, size) for mine, other in zip(marks, others, strict=True)]
    return Picture(name, base64.b64encode(jpeg.getvalue()).decode(), size, line, views)


def _marks(scored: Scored, image: int) -> list[tuple[int, Box]]:
    """Each row and missed object of an image, with its class."""
    truth, here = scored.truth, scored[scored.detections.image == image]

    def name(label: int) -> str:
        full = truth.classes.names[label]
        return full if len(full) <= LONGEST_NAME else f"{full[: LONGEST_NAME - 1]}…"

    columns = (here.detections.label, here.detections.xywh, here.detections.score, error_kinds(here))
    marks = [
        (label, Box(xywh, f"{name(label)} {score:.2f}{SUFFIX.get(KINDS[kind], '')}", RED if kind else GREEN))
        for label, xywh, score, kind in zip(*(column.tolist() for column in columns), strict=True)
    ]
    lost = truth[missed(scored, image)]
    return marks + [
        (label, Box(xywh, name(label) + SUFFIX["missed"], AMBER))
        for label, xywh in zip(lost.label.tolist(), lost.xywh.tolist(), strict=True)
    ]


def _view(
    mine: list[tuple[int, Box]], other: list[tuple[int, Box]], line: float, size: tuple[int, int]
) -> View:
    """What `other` lacks stands out and is labelled first: a difference, or in a single view an error."""
    places = np.array([box.xywh for _, box in other]).reshape(-1, 4)
    kinds = np.array([f"{label}{box.colour}" for label, box in other], str)
    unpaired = np.ones(len(other), bool)
    boxes: list[tuple[Box, bool]] = []
    for label, box in mine:
        overlap = iou(np.array(box.xywh), places) * (unpaired & (kinds == f"{label}{box.colour}"))
        if paired := overlap.max(initial=0) >= 0.5:
            unpaired[overlap.argmax()] = False
        boxes.append((box, not paired))
    boxes.sort(key=lambda each: not each[1])
    wanted = [box for box, stands_out in boxes if stands_out or box.colour == AMBER]
    labels = place_labels(wanted[:MOST_LABELS], lambda text: line * (0.5 + 0.39 * len(text)), line, size)
    right, wrong, lost = (sum(box.colour == colour for _, box in mine) for colour in (GREEN, RED, AMBER))
    caption = f"{right} right, {wrong} wrong, {lost} missed"
    if unlabelled := len(wanted) - len(labels):
        caption += f"; no room for {count(unlabelled, 'label')}"
    if len(boxes) > MOST_BOXES:
        caption += f"; {count(len(boxes) - MOST_BOXES, 'box')} not drawn"
    return View(caption, boxes[:MOST_BOXES][::-1], labels)  # those that stand out lie on top
