"""The one step that relates a detections file to its ground truth.

I: the ground truth's images.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.class_matching import ClassMatch, match_classes
from odgcn_cli.formats.conventions import apparent_score_scale, check_scores, looks_normalised
from odgcn_cli.formats.detection_file import DetectionFile
from odgcn_cli.formats.ids import positions, some
from odgcn_cli.formats.image_joins import RULES
from odgcn_cli.formats.placement import Placement, place
from odgcn_cli.formats.reading import Reading, convert, corner_share
from odgcn_cli.formats.stated import Stated
from odgcn_cli.structures import Detections, Floats, GroundTruth, Images, Ints

log = logging.getLogger(__name__)

USUAL_MISSES = 0.05  # the share of images with objects on which a detector with a score floor finds nothing
NOTHING_STATED = Stated()


@dataclass(frozen=True)
class Aligned:
    reading: Reading
    truth: GroundTruth
    detections: Detections  # in the file's own coordinates; rows of other images and classes are left out
    scale: Floats  # (I, 2) from those coordinates to pixels
    placement: Placement

    def in_pixels(self, detections: Detections) -> Detections:
        if not self.reading.normalised:
            return detections
        return replace(detections, xywh=detections.xywh * np.tile(self.scale[detections.image], 2))


def align(
    file: DetectionFile, truth: GroundTruth, stated: Stated = NOTHING_STATED, like: Aligned | None = None
) -> Aligned:
    """Work out how to read `file`, and read it.

    `like` is the first file of a before/after pair. The second is then read the same way, unless it clearly
    has another convention, and on the same images.
    """
    truth = like.truth if like else truth
    if not len(truth):
        raise InputError("The ground truth has no boxes, so there is nothing to score or to learn from.")
    scores = stated.score_scale() or apparent_score_scale(file)
    check_scores(file, scores, "If that is meant, pass --scores percent or --scores logit.")
    placement = place(file, truth, stated, like.placement if like else None)
    file.check_boxes_an_image()
    classes = match_classes(
        file, truth, placement, stated.class_ids, like.reading.class_ids if like else None
    )
    names = list(truth.classes.names)
    for label, name in zip(classes.labels.tolist(), file.class_names, strict=True):
        if label >= 0 and name:
            names[label] = name
    reading = Reading(
        class_ids=classes.numbering,
        class_names=tuple(names),
        layout=placement.layout,
        normalised=placement.normalised,
        scores=scores,
        by_name=classes.rule == "name",
        other_ids=tuple(id_ for id_, label in zip(file.class_ids, classes.labels, strict=True) if label < 0),
        unit_boxes=looks_normalised(file),
        corner_share=corner_share(file),
    )
    found = convert(file, reading)
    found = replace(found, image=placement.join[found.image])
    _say_how_it_is_read(file, truth, stated, reading, placement, classes, like)
    if like is None:
        _say_what_is_left_out(file, found)
    covered = np.unique(placement.join[placement.join >= 0])
    kept = (found.image >= 0) & (found.label >= 0)
    found = found if kept.all() else found[kept]
    if stated.covered_only and like is None:
        truth = _only(truth, covered)
        found = replace(found, image=np.searchsorted(covered, found.image))
        if not truth.class_counts().any():
            raise InputError(f"--covered-only leaves nothing: no image of {file.path} has an object.")
    elif like is None or len(covered) < len(np.unique(like.detections.image)):
        _say_coverage(file, truth, covered)
    return Aligned(reading, truth, found, placement.scale(truth), placement)


def _only(truth: GroundTruth, kept: Ints) -> GroundTruth:
    """The ground truth of some images, given as sorted positions."""
    images, classes = truth.images, len(truth.classes)
    ids, names = (
        tuple(column[place] for place in kept.tolist()) for column in (images.ids, images.file_names)
    )

    def keys(old: Ints) -> Ints:
        old = old[np.isin(old // classes, kept)]
        return np.searchsorted(kept, old // classes) * classes + old % classes

    federated = truth.federated and replace(
        truth.federated,
        negative=keys(truth.federated.negative),
        not_exhaustive=keys(truth.federated.not_exhaustive),
    )
    truth = truth[np.isin(truth.image, kept)]
    return replace(
        truth,
        images=Images(ids, names, images.sizes[kept], images.folder),
        image=np.searchsorted(kept, truth.image),
        federated=federated,
    )


def _say_how_it_is_read(
    file: DetectionFile,
    truth: GroundTruth,
    stated: Stated,
    reading: Reading,
    placement: Placement,
    classes: ClassMatch,
    like: Aligned | None,
) -> None:
    """One line for all that was worked out, unless it is the plain reading or that of the file before."""
    usual = like.reading if like else Reading(truth.classes.ids, truth.classes.names)
    parts = []
    if not stated.class_ids and (classes.labels != positions(file.class_ids, usual.class_ids)).any():
        parts.append(_describe_classes(file, truth, classes))
    said = stated.image_ids or placement.rule in ("id", like and like.placement.rule)
    if not said and (placement.join != positions(file.image_ids, truth.images.ids)).any():
        parts.append(f"images joined on {RULES[placement.rule]} (--image-ids {placement.rule})")
    if not (stated.boxes or file.is_yolo) and reading.boxes != usual.boxes and len(file):
        corners = (
            "corners" if reading.layout in ("xyxy", "yxyx") else "centres" * (reading.layout == "cxcywh")
        )
        words = " ".join(filter(None, ("normalised" * reading.normalised, corners or "xywh")))
        parts.append(f"boxes as {words} (--boxes {reading.boxes})")
    if not stated.scores and reading.scores != usual.scores and len(file):
        parts.append(f"scores as {reading.scores} (--scores {reading.scores})")
    if parts:
        log.info("Reading %s with %s.", file.path, "; ".join(parts))


def _describe_classes(file: DetectionFile, truth: GroundTruth, classes: ClassMatch) -> str:
    shown = classes.moved or np.flatnonzero(classes.labels != positions(file.class_ids, truth.classes.ids))
    pairs = [(file.class_ids[place], classes.labels[place]) for place in shown if classes.labels[place] >= 0]
    examples = ", ".join(f"{id_!r} is {truth.classes.names[label]}" for id_, label in pairs[:3])
    if classes.moved:
        return f"{len(pairs):,} class ids renumbered to fit the objects under their boxes ({examples})"
    how = "classes matched by name" if classes.rule == "name" else "class ids renumbered"
    return f"{how} (--class-ids {classes.rule}{': ' * bool(examples)}{examples})"


def _say_what_is_left_out(file: DetectionFile, found: Detections) -> None:
    if outside := np.count_nonzero(found.image < 0):
        strangers = [file.image_ids[place] for place in np.unique(file.image[found.image < 0]).tolist()]
        log.info(
            f"{len(strangers):,} of the {len(file.image_ids):,} images of {file.path} are not in the ground truth "
            f"({some(strangers)}). Their {outside:,} rows are left out, and the ground truth's images are used."
        )
    if (unknown := (found.label < 0) & (found.image >= 0)).any():
        ids = [file.class_ids[place] for place in np.unique(file.category[unknown]).tolist()]
        log.warning(
            f"{unknown.sum():,} of the {len(file):,} rows of {file.path} have {len(ids):,} classes that the "
            f"ground truth lacks ({some(ids)}), and are left out."
        )


def _say_coverage(file: DetectionFile, truth: GroundTruth, covered: Ints) -> None:
    with_objects = np.unique(truth.image[~truth.crowd])
    missed = ~np.isin(with_objects, covered)
    stopped_early = len(missed) > 10 and missed[-10:].all()
    if not len(file):
        log.warning("%s has no detections.", file.path)
    elif missed.mean() > USUAL_MISSES or stopped_early:
        log.warning(
            f"{file.path} covers {len(covered):,} of the ground truth's {len(truth.images):,} images "
            f"({len(covered) / len(truth.images):.0%}). Objects in the others count as missed, as in "
            "pycocotools; --covered-only uses the covered images alone."
        )
