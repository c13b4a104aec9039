"""COCO's twelve figures, and LVIS's three more.

T: IoU thresholds. R: the 101 recalls. C: classes. A: all, small, medium and large objects.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from odgcn_cli.evaluation.engine import coco_eval
from odgcn_cli.evaluation.matching import counted
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Detections, Floats, GroundTruth
from odgcn_cli.structures.arrays import rank_within


class Figures(msgspec.Struct, frozen=True):
    """Fractions. None where there is no object to find."""

    AP: float | None
    AP50: float | None
    AP75: float | None
    APs: float | None
    APm: float | None
    APl: float | None
    APr: float | None  # LVIS's rare, common and frequent classes
    APc: float | None
    APf: float | None
    AR1: float | None
    AR10: float | None
    AR100: float | None
    AR: float | None  # at max_dets, as are the three by size
    ARs: float | None
    ARm: float | None
    ARl: float | None


@dataclass(frozen=True)
class Accuracy:
    figures: Figures
    class_ap: Floats  # (T, C) NaN for a class with no objects
    precision: Floats  # (T, R) the mean over classes


def accuracy(scored: Scored, max_dets: int) -> Accuracy:
    truth = scored.truth
    precision, recall = _accumulate(truth, scored.found[counted(truth, scored.found, max_dets)], max_dets)
    class_ap = np.where(recall < 0, np.nan, precision.mean(axis=1))  # (T, C, A)
    recall = np.where(recall < 0, np.nan, recall)
    frequency = np.array(truth.federated.frequency if truth.federated else [""] * len(truth.classes))
    present = truth.class_counts() > 0
    figures = Figures(
        *(defined_mean(class_ap[thresholds, :, 0]) for thresholds in (slice(None), 0, 5)),
        *(defined_mean(class_ap[..., size]) for size in (1, 2, 3)),
        *(defined_mean(class_ap[:, frequency == group, 0]) for group in "rcf"),
        *_capped_recalls(scored, (1, 10, 100)),
        *(defined_mean(recall[..., size]) for size in (0, 1, 2, 3)),
    )
    return Accuracy(figures, class_ap[..., 0], precision[..., 0] @ (present / max(present.sum(), 1)))


def defined_mean(values: Floats) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def _accumulate(truth: GroundTruth, found: Detections, max_dets: int) -> tuple[Floats, Floats]:
    """Precision (T, R, C, A) and recall (T, C, A), with -1 where there is no object."""
    evaluator = coco_eval(truth, found)
    evaluator.params.maxDets = [max_dets]
    if truth.federated:
        # `counted` has applied LVIS's cap already; this adds the rule for partly labelled classes.
        evaluator.lvis_style, evaluator.lvis_protocol = True, "coco"
        images, classes = evaluator.cocoGt.imgs, evaluator.cocoGt.cats
        for field, keys in (
            ("neg_category_ids", truth.federated.negative),
            ("not_exhaustive_category_ids", truth.federated.not_exhaustive),
        ):
            for key in keys.tolist():
                image, label = divmod(key, len(truth.classes))
                images[image].setdefault(field, []).append(label)
        for category in classes.values():
            category["frequency"] = "f"  # required, but the groups are averaged by the caller
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][..., 0], evaluator.eval["recall"][..., 0]


def _capped_recalls(scored: Scored, caps: tuple[int, ...]) -> list[float | None]:
    """From the matches: the engine would hold a whole precision table for each cap."""
    truth, found = scored.truth, scored.found
    rank = rank_within(truth.key(found.image, found.label), found.score)
    rate, objects = scored.matches.hit.mean(axis=1), truth.class_counts()
    objects = np.where(objects > 0, objects, np.nan)
    return [
        defined_mean(np.bincount(found.label, rate * (rank < cap), len(objects)) / objects) for cap in caps
    ]
