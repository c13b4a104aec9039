"""Relating the masks of a detections file to the labelled ones.

The file's masks are decoded a block at a time and then dropped, so memory stays near the file's size.
G: labelled objects. R: the file's rows.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from odgcn_cli.alignment.aligned import Aligned
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.json_rows import JsonRows
from odgcn_cli.formats.ground_truth.coco import read_masks
from odgcn_cli.formats.json_text import EMPTY_JSON, explain
from odgcn_cli.formats.masks import BadMask, Masked, Rle, RunLengths, encoded, parse_mask
from odgcn_cli.structures import Floats, GroundTruth, Ints
from odgcn_cli.structures.ground_truth import IouType
from odgcn_cli.structures.masks import LEAST_IOU, MaskOverlaps

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 256  # against all of an image's objects


def with_masks(files: dict[str, Aligned], sources: int, iou_type: IouType | None) -> dict[str, Aligned]:
    """For `train`. Fused rows and a live detector's have no masks."""
    if sources == len(files) == 1:
        return {path: MaskReader(each.truth, iou_type).attach(each, path) for path, each in files.items()}
    if iou_type == "segm":
        raise InputError(
            "--iou-type segm takes one file of rows with masks, not a detector or several files."
        )
    return {path: replace(each, shaped_file=None) for path, each in files.items()}


@dataclass(frozen=True)
class MaskReader:
    """With "segm" masks are required, with "bbox" never read, and otherwise read if they can be."""

    truth: GroundTruth
    iou_type: IouType | None

    def attach(self, aligned: Aligned, path: str | Path) -> Aligned:
        file, overlaps = aligned.shaped_file, None
        if self.iou_type == "segm" and not len(aligned.detections):
            overlaps = MaskOverlaps(np.zeros(1, int), np.empty(0, int), np.empty(0))
        elif self.iou_type != "bbox" and file is not None and _may_have_masks(file):
            try:
                overlaps = self._overlaps(aligned, file)
            except InputError as error:
                if self.iou_type:
                    raise
                log.info(f"Mask AP is not measured. {error}")
        elif self.iou_type == "segm":
            raise InputError(f'--iou-type segm needs masks, and no row of {path} has a "segmentation".')
        return replace(aligned, detections=replace(aligned.detections, masks=overlaps), shaped_file=None)

    @cached_property
    def _labelled(self) -> list[Rle]:
        """(G,)"""
        truth, path = self.truth, self.truth.coco_file
        if path is None or truth.annotation is None:
            raise InputError("Labelled masks are read from COCO or LVIS JSON only.")
        every = read_masks(path)
        texts = [every[place].segmentation for place in truth.annotation.tolist()]
        bare = np.array([len(text) <= EMPTY_JSON for text in texts], bool)
        if lacking := np.count_nonzero(bare & ~truth.crowd):
            raise InputError(f"{lacking:,} of the {len(texts):,} annotations of {path} have no mask.")
        masks = []
        for g, text in enumerate(texts):
            try:
                masks.append(
                    _mask(None if bare[g] else text, truth.xywh[g], truth.images.sizes[truth.image[g]])
                )
            except BadMask as error:
                raise InputError(
                    f"{path}: the mask of annotation {truth.annotation[g] + 1:,} {error}."
                ) from None
        return masks

    def _overlaps(self, aligned: Aligned, file: DetectionFile) -> MaskOverlaps:
        from pycocotools import mask as library

        if not isinstance(file.text, JsonRows):
            raise InputError(f"Masks are read from COCO results JSON only, which {file.path} is not.")
        truth, labelled = self.truth, self._labelled
        assert truth.annotation is not None
        by_image = np.argsort(truth.image, kind="stable")
        starts = np.searchsorted(truth.image[by_image], np.arange(len(truth.images) + 1))
        pairs = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
        area = np.zeros(len(file)) if file.boxes_from_masks else None
        for image, rows, masks in _row_masks(aligned, file, file.text):
            if area is not None:
                area[rows] = [library.area(mask) for mask in masks]
            objects = by_image[starts[image] : starts[image + 1]]
            if not len(objects):
                continue
            theirs = [labelled[g] for g in objects.tolist()]
            if len(sizes := {tuple(mask["size"]) for mask in (*masks, *theirs)}) > 1:
                shown = " and ".join(f"{width} x {height}" for height, width in sorted(sizes)[:2])
                raise InputError(
                    f"The masks of image {truth.images.ids[image]!r} in {file.path} and in the ground truth "
                    f"differ in size: {shown}. Export them at the image's own size."
                )
            iou = library.iou(masks, theirs, truth.crowd[objects].tolist())
            mine, its = np.nonzero(iou > LEAST_IOU)
            pairs.append((rows[mine], truth.annotation[objects[its]], iou[mine, its]))
        row, annotation, iou = map(np.concatenate, zip(*pairs, strict=True))
        order = np.argsort(row, kind="stable")
        row_starts = np.searchsorted(row[order], np.arange(len(file) + 1))
        return MaskOverlaps(row_starts, annotation[order], iou[order], area)


def _may_have_masks(file: DetectionFile) -> bool:
    """Other formats do not tell masks from keypoints."""
    if not isinstance(file.text, JsonRows):
        return True
    return any(len(row.segmentation) > EMPTY_JSON for rows in file.text.blocks(Masked) for row in rows)


def _row_masks(
    aligned: Aligned, file: DetectionFile, text: JsonRows
) -> Iterator[tuple[int, Ints, list[Rle]]]:
    """An image, some of its rows, and their masks."""
    detections, sizes = aligned.in_pixels(aligned.detections), aligned.truth.images.sizes
    text_row, first = file.text_rows(detections.row), 0
    for block in text.blocks(Masked):
        inside = np.arange(*np.searchsorted(text_row, [first, first + len(block)]))
        inside = inside[np.argsort(detections.image[inside], kind="stable")]
        cuts = np.diff(detections.image[inside], prepend=-1) > 0
        cuts[::ROWS_AT_ONCE] = True
        for rows in np.split(inside, np.flatnonzero(cuts))[1:]:
            image, masks = int(detections.image[rows[0]]), []
            for n in rows.tolist():
                try:
                    given = block[text_row[n] - first].segmentation
                    masks.append(_mask(given, detections.xywh[n], sizes[image], aligned.is_in_pixels))
                except BadMask as error:
                    raise InputError(f"{file.path}: the mask of row {text_row[n] + 1:,} {error}.") from None
            yield image, detections.row[rows], masks
        first += len(block)


def _mask(text: msgspec.Raw | None, xywh: Floats, size: Floats, in_pixels: bool = True) -> Rle:
    """Without a mask of its own, a row is its box, as in pycocotools."""
    try:
        segmentation = None if text is None else parse_mask(text)
    except msgspec.ValidationError as error:
        raise BadMask(f"is neither polygons nor run lengths: {explain(error)}") from None
    if segmentation is None:
        x, y, width, height = xywh.tolist()
        segmentation = [[x, y, x, y + height, x + width, y + height, x + width, y]]
    elif segmentation and not in_pixels and not isinstance(segmentation, RunLengths):
        raise BadMask("is a polygon, in a file whose boxes are not in the image's pixels")
    return encoded(segmentation, size[1], size[0])
