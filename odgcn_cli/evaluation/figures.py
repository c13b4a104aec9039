"""COCO's twelve figures, and LVIS's three more.

T: IoU thresholds. R: the 101 recalls. C: classes.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from odgcn_cli.evaluation.matching import THRESHOLDS_OF, Matcher, Matches
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import rank_within

SIZES = ((0.0, 32.0**2), (32.0**2, 96.0**2), (96.0**2, np.inf))  # small, medium and large, in square pixels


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

    def named(self, lvis: bool, max_dets: int) -> dict[str, float | None]:
        """The figures that this protocol and cap have, under their usual names."""
        hidden = ([] if lvis else ["APr", "APc", "APf"]) + ([] if max_dets > 100 else ["AR"])
        pairs = msgspec.structs.asdict(self).items()
        return {f"AR{max_dets}" if name == "AR" else name: v for name, v in pairs if name not in hidden}


@dataclass(frozen=True)
class Accuracy:
    scored: Scored
    figures: Figures
    class_ap: Floats  # (C, T) NaN for a class with no objects
    precision: Floats  # (T, R) the mean over classes

    @property
    def value(self) -> float:
        """The figure that the ground truth's `metric` names."""
        return getattr(self.figures, self.scored.truth.metric) or 0.0


def accuracy(truth: GroundTruth, detections: Detections) -> Accuracy:
    matcher = Matcher(truth, detections)
    scored = Scored(truth, detections, matcher.match()[0])
    class_ap, precision = scored.ranking.class_ap(scored.matches)
    ap_by_size, recall_by_size = [], []
    for areas in SIZES:
        matches, objects = matcher.match(areas)[0], matcher.objects(areas)
        ap_by_size.append(defined_mean(scored.ranking.class_ap(matches, objects)[0]))
        recall_by_size.append(_recall(truth, detections.label, matches, objects))
    rank = rank_within(truth.key(detections.image, detections.label), detections.score)
    objects = matcher.objects()
    frequency = np.array(truth.federated.frequency if truth.federated else [""] * len(truth.classes))
    figures = Figures(
        *(defined_mean(class_ap[:, thresholds]) for thresholds in THRESHOLDS_OF.values()),
        *ap_by_size,
        *(defined_mean(class_ap[frequency == group]) for group in "rcf"),
        *(
            _recall(truth, detections.label, scored.matches, objects, rank < n)
            for n in (1, 10, 100, len(detections))
        ),
        *recall_by_size,
    )
    return Accuracy(
        scored, figures, class_ap, precision / max(int(np.count_nonzero(truth.class_counts())), 1)
    )


def defined_mean(values: Floats) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def _recall(
    truth: GroundTruth, label: Ints, matches: Matches, objects: Bools, within_cap: Bools | None = None
) -> float | None:
    thresholds = matches.hit.shape[1]
    rows = np.flatnonzero(matches.hit) // thresholds
    rows = rows if within_cap is None else rows[within_cap[rows]]
    count = np.bincount(truth.label[objects], minlength=len(truth.classes))
    hits = np.bincount(label[rows], minlength=len(count)) / thresholds
    return defined_mean(hits / np.where(count > 0, count, np.nan))
