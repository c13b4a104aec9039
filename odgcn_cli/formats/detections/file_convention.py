"""How a detector's files are to be read, and reading one that way when there is no ground truth.

C: the ground truth's classes.
"""

import logging
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.conventions import (
    LAYOUTS,
    Layout,
    ScoreScale,
    apparent_score_scale,
    check_scores,
    looks_normalised,
    to_probability,
    to_sized_xywh,
    to_xywh,
)
from odgcn_cli.formats.detections.detection_file import DetectionFile, ImageRecords
from odgcn_cli.formats.detections.resizing import Coordinates, Resize
from odgcn_cli.formats.ids import canonical, positions, some
from odgcn_cli.structures import Bools, Detections, Id, Ints

log = logging.getLogger(__name__)

ENOUGH_ROWS = 200  # to judge a file's convention without ground truth
ENOUGH_CORNERS = 20  # boxes that all could be corners, where the training file's often could not
AS_IN_TRAINING = "Export it as the training file was, or train a model on this kind of file."


class FileConvention(msgspec.Struct, frozen=True):
    class_ids: tuple[Id | None, ...]  # (C,) the id that the detections use, or None if they have none
    class_names: tuple[str, ...]  # (C,) as the detections spell them, or else as the ground truth does
    layout: Layout = "xywh"
    normalised: bool = False
    scores: ScoreScale = "fraction"
    by_name: bool = False  # a row's category_name outranks its category_id
    other_ids: tuple[Id, ...] = ()  # classes of the detector that the ground truth lacks
    unit_boxes: bool = False  # the numbers lie in 0..1, as they also do beside a ground truth in 0..1
    corner_share: float = 1.0  # of the training file's boxes, how many could be read as corners
    resize: Resize | None = None  # the boxes were left in the network's input
    named_layout: Layout | None = None  # what the training file's column names said, rightly or not

    def __post_init__(self) -> None:
        if len(self.class_ids) != len(self.class_names):
            raise ValueError(f"{len(self.class_ids)} class ids for {len(self.class_names)} names")

    @property
    def boxes(self) -> str:
        return box_convention(self.layout, self.normalised, self.resize)

    @property
    def in_unit_square(self) -> bool:
        return self.normalised or self.unit_boxes

    def coordinates(self, sizes: Any) -> Coordinates:
        """The way between the file's boxes and the pixels of images with these widths and heights."""
        return Coordinates.of(sizes, self.in_unit_square, self.resize)

    def for_file(self, file: DetectionFile) -> Self:
        """This convention, but for what another file of the same detector makes plain about itself."""
        layout, scores = self.layout, self.scores
        if file.layout and file.layout != self.named_layout:
            layout = file.layout
        elif layout == "xywh" and self.corner_share < 0.8 and len(file) >= ENOUGH_CORNERS:
            layout = "xyxy" if usual_layout(file) == "xyxy" and not file.layout else layout
        if scores == "fraction" and apparent_score_scale(file) == "fused":
            scores = "fused"
        return msgspec.structs.replace(self, layout=layout, scores=scores)

    def labels(self, file: DetectionFile) -> Ints:
        """The class position for each of `file.class_ids`, or -1."""
        labels = positions(file.class_ids, self.class_ids)
        if not self.by_name:
            return labels
        spelt = zip(self.class_ids, self.class_names, strict=True)
        table = [None if id_ is None else name for id_, name in spelt]
        named = positions([name or "" for name in file.class_names], table)
        for place, (label, name) in enumerate(zip(labels.tolist(), file.class_names, strict=True)):
            if label >= 0 and table[label] == name:  # the id tells apart two classes of one name
                named[place] = label
        # An id counts where the name is unknown, unless another class of the file has that label by name.
        labels = np.where((named >= 0) | np.isin(labels, named), named, labels)
        # A file that was edited may spell one class in two ways.
        spellings = [_folded(name or id_) for id_, name in zip(file.class_ids, file.class_names, strict=True)]
        known = {
            spelling: label for spelling, label in zip(spellings, labels.tolist(), strict=True) if label >= 0
        }
        return np.where(labels >= 0, labels, np.array([known.get(each, -1) for each in spellings], int))


def _folded(name: Id) -> str:
    return unicodedata.normalize("NFKC", str(name)).casefold().strip(" .")


def box_convention(layout: Layout, normalised: bool, resize: Resize | None = None) -> str:
    """As `--boxes` spells it."""
    return f"{layout}{'-normalised' * normalised}" + (f":{resize}" if resize else "")


def usual_layout(file: DetectionFile) -> Layout:
    """What the file's format suggests. Lists of `boxes` are corners in most libraries."""
    by_image = isinstance(file.text, ImageRecords)
    return file.layout or ("xyxy" if by_image and corner_share(file) > 0.95 else "xywh")


def corner_share(file: DetectionFile) -> float:
    sample = file.boxes[:: len(file) // 10_000 + 1]
    return float(np.mean((sample[:, 2:] >= sample[:, :2]).all(axis=1))) if len(file) else 1.0


@dataclass
class RowCounts:
    """What the notes on a file count, summed over its parts."""

    by_class: Counter[int] = field(default_factory=Counter)  # by position in `class_ids`
    inside_out: Counter[Layout] = field(default_factory=Counter)  # boxes of negative size, if read that way

    def add(self, file: DetectionFile, layouts: tuple[Layout, ...] = LAYOUTS) -> Self:
        self.by_class.update(dict(enumerate(np.bincount(file.category).tolist())))
        self.inside_out.update({layout: int(_inside_out(file, layout).sum()) for layout in layouts})
        return self


def decode(file: DetectionFile, convention: FileConvention, whole: RowCounts | None = None) -> Detections:
    """Every row, in order. Images are positions in `file.image_ids`; an unknown class has label -1.

    If `file` is a sample of a larger one, `whole` counts the rows of that.
    """
    convention = convention.for_file(file)
    _check_convention(file, convention)
    file.check_boxes_an_image()
    counts = whole or RowCounts().add(file, (convention.layout,))
    check_sizes(file, convention.layout, counts)
    known = (convention.labels(file) >= 0) | (positions(file.class_ids, convention.other_ids) >= 0)
    if unknown := {file.class_ids[c]: rows for c, rows in counts.by_class.items() if rows and not known[c]}:
        log.warning(
            f"{sum(unknown.values()):,} of the {counts.by_class.total():,} rows of {file.path} have classes "
            f"that the model was not fitted on ({some(unknown)}), and are left as they are. Are they "
            "numbered as in training?"
        )
    if not whole and [canonical(id_) for id_ in file.image_ids] == [0] and len(file) > ENOUGH_ROWS:
        log.warning("Every row of %s has image id 0, so all are taken to be in one image.", file.path)
    return convert(file, convention)


def check_sizes(file: DetectionFile, layout: Layout, counts: RowCounts | None = None) -> None:
    counts = counts or RowCounts().add(file, (layout,))
    if count := counts.inside_out[layout]:
        if _too_many_inside_out(count, counts.by_class.total()):
            problem = f"has a negative width or height: {{box}}, read as {layout}."
            file.refuse_rows(_inside_out(file, layout), problem)
        log.info(f"{count:,} boxes of {file.path} have a negative size, and are read as empty.")


def _inside_out(file: DetectionFile, layout: Layout) -> Bools:
    xywh = to_xywh(file.boxes, layout)
    return (xywh[:, 2] < 0) | (xywh[:, 3] < 0)


def convert(file: DetectionFile, convention: FileConvention) -> Detections:
    """The file's rows under a convention. Columns that need no change are shared with it, not copied."""
    xywh = to_sized_xywh(file.boxes, convention.layout)
    labels = np.append(convention.labels(file), -1)  # so that the padding, -1, stays -1
    alt_label, alt_score = labels[file.alt_category], file.alt_score
    if alt_score.size:
        in_range = alt_score.min() >= 0 and alt_score.max() <= 1  # some files scale the score alone
        alt_score = alt_score if in_range else to_probability(alt_score, convention.scores).clip(0, 1)
        if ((alt_label < 0) & (file.alt_category >= 0)).any():
            order = np.argsort(alt_label < 0, axis=1, kind="stable")
            alt_label, alt_score = (np.take_along_axis(each, order, 1) for each in (alt_label, alt_score))
        alt_score = np.where(alt_label < 0, 0, alt_score)
    score = to_probability(file.score, convention.scores)
    return Detections.of(file.image, labels[file.category], xywh, score, alt_label, alt_score)


def _too_many_inside_out(count: float, rows: int) -> bool:
    """Clipping at the image's edge leaves a few; the wrong convention leaves many."""
    return count >= min(rows / 2, rows / 5 + 5)


def _check_convention(file: DetectionFile, convention: FileConvention) -> None:
    if not len(file):
        return

    def unlike(here: str, there: str) -> str:
        return f"{file.path} has {here}, but the model was fitted on {there}. {AS_IN_TRAINING}"

    if file.is_yolo and not convention.in_unit_square and looks_normalised(file):
        raise InputError(unlike("YOLO's cxcywh-normalised boxes", f"{convention.boxes} boxes"))
    in_unit = convention.in_unit_square
    if looks_normalised(file) != in_unit and file.boxes.any():
        kinds = ("boxes in pixels", "boxes normalised to 0..1")
        raise InputError(unlike(kinds[not in_unit], kinds[in_unit]))
    if convention.scores in ("fraction", "fused") and apparent_score_scale(file) == "percent":
        raise InputError(unlike(f"scores up to {file.score.max():g}", "scores in 0..1"))
    if convention.scores in ("percent", "logit") and file.score.min() >= 0 and file.score.max() <= 1:
        message = unlike("scores in 0..1", f"{convention.scores} scores")
        if len(file) >= ENOUGH_ROWS:
            raise InputError(message)
        log.warning(message)
    check_scores(file, convention.scores, AS_IN_TRAINING)
    share = corner_share(file)
    if convention.layout in ("xyxy", "yxyx") and _too_many_inside_out((1 - share) * len(file), len(file)):
        raise InputError(unlike("boxes that cannot be corners", f"{convention.boxes} boxes"))
    if (
        convention.layout not in ("xyxy", "yxyx")
        and convention.corner_share < 0.8
        and share > 0.999
        and len(file) >= ENOUGH_ROWS
    ):
        log.warning(unlike("boxes that look like corners", f"{convention.boxes} boxes"))
