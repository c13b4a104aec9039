"""Scoring one detections file, or comparing two."""

import logging
from collections.abc import Sequence
from pathlib import Path

from odgcn_cli.alignment.aligned import NOTHING_STATED, align
from odgcn_cli.alignment.masks import MaskReader
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.evaluation.protocol import with_protocol
from odgcn_cli.evaluation.summary import Summary, summarize
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ids import some
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures import Detections, GroundTruth
from odgcn_cli.structures.ground_truth import IouType, Metric

log = logging.getLogger(__name__)


def evaluate(
    detections: str | Path,
    refined: str | Path | None = None,
    *,
    gt: str | Path,
    split: str | None = None,
    stated: Stated = NOTHING_STATED,
    groups: str | None = None,
    threshold: float | None = None,
    iou_type: IouType | None = None,
    metric: Metric = "AP",
    max_dets: int | None = None,
    seed: int = 0,
) -> Summary:
    """The figures of `odgcn eval`, as fractions."""
    paths = [detections] if refined is None else [detections, refined]
    truth, rows = read_results(paths, gt, split, stated, groups, iou_type, metric)
    names = [str(path) for path in paths]
    return summarize(truth, *rows, threshold=threshold, max_dets=max_dets, seed=seed, names=names)


def read_results(
    paths: Sequence[str | Path],
    gt: str | Path,
    split: str | None,
    stated: Stated,
    groups: str | None,
    iou_type: IouType | None,
    metric: Metric,
) -> tuple[GroundTruth, list[Detections]]:
    """The ground truth, and each file's rows in pixels. All are read like the first, and on its images."""
    first = read_aligned(Path(paths[0]), Path(gt), split, stated)
    truth, masks = with_protocol(first.truth, iou_type, metric), MaskReader(first.truth, iou_type)
    first = masks.attach(first, paths[0])
    rows = [first.in_pixels(first.detections)]
    for path in paths[1:]:
        other = masks.attach(align(read_detections(Path(path)), first.truth, stated, first), path)
        rows.append(other.in_pixels(other.detections))
    lacking = [str(path) for path, each in zip(paths, rows, strict=True) if each.masks is None]
    if 0 < len(lacking) < len(rows):
        log.info(f"Mask AP is left out, as there is none for {some(lacking)}.")
    return with_groups(truth, groups) if len(rows) > 1 else truth, rows  # groups are for the intervals
