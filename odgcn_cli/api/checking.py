"""Checking a model on labelled images in one step: detect, refine and compare."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from odgcn_cli.api.detecting import detect
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.api.refining import Refiner, load
from odgcn_cli.detectors.classes import LabelSpace, join_classes, report_join
from odgcn_cli.detectors.settings import NO_OVERRIDES, PLAIN
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.protocol import with_protocol
from odgcn_cli.evaluation.summary import Summary, summarize
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures import Detections
from odgcn_cli.structures.ground_truth import IouType, Metric


def evaluate_model(
    model: str | Path | Refiner,
    *,
    gt: str | Path,
    split: str | None = None,
    images: str | Path | None = None,
    groups: str | None = None,
    threshold: float | None = None,
    iou_type: IouType | None = None,
    metric: Metric = "AP",
    max_dets: int | None = None,
    device: str | None = None,
    seed: int = 0,
) -> Summary:
    """The figures of `odgcn eval --model`: the model's plain detector, and then the refined one."""
    refiner = model if isinstance(model, Refiner) else load(model, device=device)
    if not all(source.detector for source in refiner.sources):
        raise InputError(
            "The model was trained from a detections file, and has no detector to run. "
            "Use `odgcn refine`, and give `odgcn eval` both files."
        )
    if iou_type == "segm":
        raise InputError("A live detector gives boxes alone, so --iou-type segm needs results files.")
    truth = with_groups(with_protocol(read_ground_truth(Path(gt), split or "val"), iou_type, metric), groups)
    own = dict(enumerate(refiner.classes.names))
    pairs = join_classes(own, truth.classes.ids, truth.classes.names)
    report_join(own, truth.classes.names, pairs, "the ground truth")
    labels = LabelSpace.of(pairs, len(truth.classes))
    result = detect(images=images, gt=truth, model=refiner, device=device)
    assert result.unrefined is not None

    def in_truth(rows: Detections) -> Detections:
        rows = replace(rows.bare(), label=labels.positions(rows.label))
        return rows[np.flatnonzero(rows.label >= 0)]

    before, after = map(in_truth, (result.unrefined, result.detections))
    if (own_settings := refiner.detector) and own_settings.view != PLAIN:  # it started from a quicker pass
        folder = Path(images) if images else None
        before = (
            Labelled(own_settings.spec, truth, folder, NO_OVERRIDES, device, own_settings).rows(PLAIN).bare()
        )
    return summarize(truth, before, after, threshold=threshold, max_dets=max_dets, seed=seed)
