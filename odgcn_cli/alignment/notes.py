"""Telling the user what alignment worked out, and what it left out."""

import logging

import numpy as np

from odgcn_cli.alignment.class_matching import ClassMatch
from odgcn_cli.alignment.image_joins import RULES
from odgcn_cli.alignment.placement import Placement
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import FileConvention, box_convention
from odgcn_cli.formats.ids import positions, some
from odgcn_cli.structures import Detections, GroundTruth, Ints

log = logging.getLogger(__name__)

USUAL_MISSES = 0.05  # the share of images with objects on which a detector with a score floor finds nothing
LAST_IMAGES = 10  # with none of these covered, the run was cut short
LAYOUT_WORDS = {
    "xywh": "corner and size",
    "xyxy": "corners",
    "cxcywh": "centre and size",
    "yxyx": "corners, y first",
}

# Of the first file of a pair, whose notes are not repeated.
Earlier = tuple[FileConvention, Placement] | None


def say_how_it_is_read(
    file: DetectionFile,
    truth: GroundTruth,
    stated: Stated,
    classes: ClassMatch,
    convention: FileConvention,
    placement: Placement,
    earlier: Earlier,
) -> None:
    """One line for all that was worked out, unless it is the plain convention or the earlier file's."""
    if placement.doubtful:
        log.warning(
            f"Few or none of the confident boxes of {file.path} lie on an object, read as {placement.flags}."
        )
    usual = earlier[0] if earlier else FileConvention(truth.classes.ids, truth.classes.names)
    parts = []
    if not stated.class_ids and (classes.labels != positions(file.class_ids, usual.class_ids)).any():
        parts.append(_describe_classes(file, truth, classes))
    said = stated.image_ids or placement.rule == (earlier[1].rule if earlier else "id")
    if not said and (placement.join != positions(file.image_ids, truth.images.ids)).any():
        parts.append(f"images joined on {RULES[placement.rule]} (--image-ids {placement.rule})")
    as_named = convention.boxes == box_convention(
        file.layout or usual.layout, file.is_yolo or usual.normalised
    )
    if not (stated.boxes or as_named) and convention.boxes != usual.boxes:
        unit = ", normalised to 0..1" if convention.normalised else ""
        unit += f", in images {convention.resize.words}" if convention.resize else ""
        parts.append(f"boxes as {LAYOUT_WORDS[convention.layout]}{unit} (--boxes {convention.boxes})")
    if not stated.scores and convention.scores != usual.scores:
        kind = "fused, which may pass 1" if convention.scores == "fused" else convention.scores
        parts.append(f"scores as {kind} (--score-scale {convention.scores})")
    if parts and len(file):
        log.info("Reading %s with %s.", file.path, "; ".join(parts))


def _describe_classes(file: DetectionFile, truth: GroundTruth, classes: ClassMatch) -> str:
    shown = classes.moved or np.flatnonzero(classes.labels != positions(file.class_ids, truth.classes.ids))
    pairs = [(file.class_ids[place], classes.labels[place]) for place in shown if classes.labels[place] >= 0]
    examples = ", ".join(f"{id_!r} is {truth.classes.names[label]}" for id_, label in pairs[:3])
    if classes.moved:
        return f"{len(pairs):,} class ids renumbered to fit the objects under their boxes ({examples})"
    how = "classes matched by name" if classes.rule == "name" else "class ids renumbered"
    return f"{how} (--class-ids {classes.rule}{': ' if examples else ''}{examples})"


def say_what_is_left_out(file: DetectionFile, detections: Detections, earlier: Earlier) -> None:
    """`detections` is every row, with -1 for an image or a class that the ground truth lacks."""
    outside = detections.image < 0
    strangers = [file.image_ids[place] for place in np.unique(file.image[outside]).tolist()]
    if len(strangers) > (np.count_nonzero(earlier[1].join < 0) if earlier else 0):
        log.info(
            f"{len(strangers):,} of the {len(file.image_ids):,} images of {file.path} are not in the ground "
            f"truth ({some(strangers)}). Their {outside.sum():,} rows are left out, and the ground truth's "
            "images are used."
        )
    unknown = (detections.label < 0) & ~outside
    ids = [file.class_ids[place] for place in np.unique(file.category[unknown]).tolist()]
    if set(ids) - set(earlier[0].other_ids if earlier else ()):
        log.warning(
            f"{unknown.sum():,} of the {len(file):,} rows of {file.path} have classes that the ground truth "
            f"lacks ({some(ids)}), and are left out."
        )


def say_coverage(file: DetectionFile, truth: GroundTruth, covered: Ints) -> None:
    missed = ~np.isin(np.unique(truth.image[~truth.crowd]), covered)
    if not len(file):
        log.warning("%s has no detections.", file.path)
    elif missed.mean() > USUAL_MISSES or missed[-LAST_IMAGES:].all():
        log.warning(
            f"{file.path} covers {len(covered):,} of the ground truth's {len(truth.images):,} images "
            f"({len(covered) / len(truth.images):.0%}). Objects in the others count as missed, as in "
            "pycocotools; --covered-only uses the covered images alone."
        )
