"""The one step that relates a detections file to its ground truth.

I: the ground truth's images.
"""

from dataclasses import dataclass, replace

import numpy as np

from odgcn_cli.alignment.class_matching import match_classes
from odgcn_cli.alignment.notes import say_coverage, say_how_it_is_read, say_what_is_left_out
from odgcn_cli.alignment.placement import Placement, place
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.conventions import apparent_score_scale, check_scores, looks_normalised
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import FileConvention, check_sizes, convert, corner_share
from odgcn_cli.formats.detections.resizing import Coordinates
from odgcn_cli.formats.ids import positions
from odgcn_cli.structures import Detections, GroundTruth, Images

NOTHING_STATED = Stated()


@dataclass(frozen=True)
class Aligned:
    convention: FileConvention
    truth: GroundTruth
    detections: Detections  # in the file's own coordinates; rows of other images and classes are left out
    coordinates: Coordinates  # between those and the pixels of `truth`'s images
    placement: Placement  # against `whole_truth`
    whole_truth: GroundTruth  # before --covered-only
    fixed_boxes: bool = False  # some rows have masks or keypoints, so boxes must not move
    file_images: Images | None = None  # as the file names them; None for a live detector
    split: str = "val"  # of a data.yaml
    shaped_file: DetectionFile | None = None  # one with masks or keypoints, until its masks are read

    @property
    def is_in_pixels(self) -> bool:
        return not (self.convention.normalised or self.convention.resize)

    def in_pixels(self, detections: Detections) -> Detections:
        if self.is_in_pixels:
            return detections
        return replace(detections, xywh=self.coordinates.to_pixels(detections.xywh, detections.image))

    def from_pixels(self, detections: Detections) -> Detections:
        """Into the file's coordinates, as for the boxes of another source."""
        if self.is_in_pixels:
            return detections
        return replace(detections, xywh=self.coordinates.from_pixels(detections.xywh, detections.image))

    def on_images_of(self, truth: GroundTruth) -> Aligned:
        """`truth` has some of the images of `self.truth`."""
        if truth is self.truth:
            return self
        image = positions(self.truth.images.ids, truth.images.ids)[self.detections.image]
        detections = replace(self.detections, image=image)[image >= 0]
        return replace(
            self, truth=truth, detections=detections, coordinates=self.placement.coordinates(truth)
        )

    def in_file_coordinates(self, truth: GroundTruth) -> GroundTruth:
        """`truth` has the images of `self.truth`. An image's size becomes its far corner; areas stay."""
        if self.is_in_pixels:
            return truth
        images = replace(truth.images, sizes=self.coordinates.bounds[:, 2:])
        return replace(truth, images=images, xywh=self.coordinates.from_pixels(truth.xywh, truth.image))


def align(
    file: DetectionFile,
    truth: GroundTruth,
    stated: Stated = NOTHING_STATED,
    like: Aligned | None = None,
    placement: Placement | None = None,
) -> Aligned:
    """Work out how to read `file`, and read it.

    `like` is the first file of a before/after pair. The second is then read the same way, unless it clearly
    has another convention, and on the same images. `placement` is for a caller that has worked it out.
    """
    truth = like.whole_truth if like else truth
    if not len(truth):
        raise InputError("The ground truth has no boxes, so there is nothing to score or to learn from.")
    scores = stated.score_scale() or apparent_score_scale(file)
    check_scores(file, scores, "If that is meant, pass --score-scale percent or --score-scale logit.")
    placement = placement or place(file, truth, stated, like.placement if like else None)
    file.check_boxes_an_image()
    classes = match_classes(
        file, truth, placement, stated.class_ids, like.convention.class_ids if like else None
    )
    names = list(truth.classes.names)
    for label, name in zip(classes.labels.tolist(), file.class_names, strict=True):
        if label >= 0 and name:
            names[label] = name
    convention = FileConvention(
        class_ids=classes.numbering,
        class_names=tuple(names),
        layout=placement.layout,
        normalised=placement.normalised,
        scores=scores,
        by_name=classes.rule == "name",
        other_ids=tuple(id_ for id_, label in zip(file.class_ids, classes.labels, strict=True) if label < 0),
        unit_boxes=looks_normalised(file),
        corner_share=corner_share(file),
        resize=placement.resize,
        named_layout=file.layout,
    )
    check_sizes(file, convention.layout)
    detections = convert(file, convention)
    detections = replace(detections, image=placement.join[detections.image])
    earlier = (like.convention, like.placement) if like else None
    say_how_it_is_read(file, truth, stated, classes, convention, placement, earlier)
    say_what_is_left_out(file, detections, earlier)
    used = truth
    if stated.covered_only:
        covered = (like.placement if like else placement).covered
        used = like.truth if like else truth.only_images(covered)
        if not used.class_counts().any():
            raise InputError(f"--covered-only leaves nothing: no image of {file.path} has an object.")
        image = np.where(np.isin(detections.image, covered), np.searchsorted(covered, detections.image), -1)
        detections = replace(detections, image=image)
    if len(placement.covered) < len(like.placement.covered) if like else not stated.covered_only:
        say_coverage(file, truth, placement.covered)
    kept = (detections.image >= 0) & (detections.label >= 0)
    detections = detections if kept.all() else detections[kept]
    return Aligned(
        convention,
        used,
        detections,
        placement.coordinates(used),
        placement,
        truth,
        bool(file.fixed_box.any()),
        file.images,
        shaped_file=file if file.fixed_box.any() else None,
    )
