"""Scoring one detections file, or comparing two."""

from pathlib import Path

from odgcn_cli.alignment.aligned import NOTHING_STATED, align
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.evaluation.summary import Summary, summarize
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.refiner.validation.related import with_groups


def evaluate(
    detections: str | Path,
    refined: str | Path | None = None,
    *,
    gt: str | Path,
    split: str | None = None,
    stated: Stated = NOTHING_STATED,
    groups: str | None = None,
    threshold: float | None = None,
    max_dets: int | None = None,
    seed: int = 0,
) -> Summary:
    """The figures of `odgcn eval`, as fractions."""
    both = [read_aligned(Path(detections), Path(gt), split, stated)]
    if refined is not None:
        both.append(align(read_detections(Path(refined)), both[0].truth, stated, both[0]))
    rows = [aligned.in_pixels(aligned.detections) for aligned in both]
    truth = both[0].truth if refined is None else with_groups(both[0].truth, groups)  # for the interval
    return summarize(truth, *rows, threshold=threshold, max_dets=max_dets, seed=seed)
