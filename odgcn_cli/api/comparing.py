"""Scoring any number of detections files against the first."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from odgcn_cli.alignment.aligned import NOTHING_STATED
from odgcn_cli.alignment.source_order import distinct_names
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.api.evaluating import read_results
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.comparison import Comparison, compare_rows
from odgcn_cli.evaluation.summary import with_cap
from odgcn_cli.structures.ground_truth import IouType, Metric


def compare(
    detections: str | Path | Sequence[str | Path],
    *,
    gt: str | Path,
    names: Sequence[str] | None = None,
    split: str | None = None,
    stated: Stated = NOTHING_STATED,
    groups: str | None = None,
    iou_type: IouType | None = None,
    metric: Metric = "AP",
    max_dets: int | None = None,
    seed: int = 0,
) -> Comparison:
    """The figures of `odgcn compare`, as fractions."""
    paths = [str(path) for path in ([detections] if isinstance(detections, str | PathLike) else detections)]
    if not paths:
        raise InputError("Give at least one detections file to compare.")
    if names is not None and len(names) != len(paths):
        raise InputError(f"--names has {len(names)} name(s) for {len(paths)} file(s); give one for each.")
    truth, rows = read_results(paths, gt, split, stated, groups, iou_type, metric)
    return compare_rows(with_cap(truth, max_dets), rows, names or distinct_names(paths), paths, seed)
