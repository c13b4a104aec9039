"""Everything that a report says about one set of detections, or about a before/after pair."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.bootstrap import paired_interval, resample
from odgcn_cli.evaluation.budget import Budget
from odgcn_cli.evaluation.deployment import Deployment, deployments
from odgcn_cli.evaluation.figures import Accuracy, Figures, accuracy
from odgcn_cli.evaluation.matching import THRESHOLDS_OF, nearest
from odgcn_cli.evaluation.protocol import measure_name, other_iou_type
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.runtime.provenance import Provenance, encodable, provenance
from odgcn_cli.structures import Detections, Floats, GroundTruth, Id
from odgcn_cli.structures.ground_truth import IouType, Metric

Verdict = Literal["gain", "loss", "unclear", "unchanged", "too_few_images"]
FEWEST_IMAGES = 20  # with fewer, a bootstrap's interval is far too narrow to give a verdict on
SMALLEST = 0.00005  # less than this prints as 0.00 points
CHANCE_AUC, USEFUL_AUC = 0.56, 0.65  # how often a right row outscores a wrong one


class Gain(msgspec.Struct, frozen=True):
    """The change in AP and its 95% interval, as fractions. One image gives no interval."""

    AP: float  # or in AP50 or AP75, if that is the summary's `metric`
    low: float | None
    high: float | None
    at_equal_rows: float  # with only as many of the best-scored rows as there were before


class StageShare(msgspec.Struct, frozen=True):
    name: str
    gain: float | None  # None for a stage that was tried and is not in the saved model
    purpose: str = ""


class SourceFigures(msgspec.Struct, frozen=True):
    name: str
    AP: float  # alone
    worth: float  # the AP that fusing would lose without it
    best: bool  # the one that `before` is


class Fusion(msgspec.Struct, frozen=True):
    sources: tuple[SourceFigures, ...]
    wbf: float  # the AP of Weighted Boxes Fusion, with its defaults


@dataclass(frozen=True)
class Validated:
    """What cross-validation adds to a report."""

    stages: tuple[StageShare, ...]
    gain_draws: Floats  # over resampled images and repeated fits
    upside: float  # of AP: how far the saved model, fitted on more images, may beat the measured ones
    fusion: Fusion | None = None


class ClassFigures(msgspec.Struct, frozen=True):
    """One class's AP. None without objects, or without a second file."""

    id: Id
    name: str
    objects: int
    before: float | None
    after: float | None
    gain: float | None


@dataclass(frozen=True)
class Summary:
    """Figures are fractions. `after`, `gain` and `verdict` are None for a single set of detections."""

    before: Figures
    after: Figures | None
    gain: Gain | None
    verdict: Verdict | None
    held_out: bool
    stages: tuple[StageShare, ...]
    fusion: Fusion | None
    deployment: Deployment | None  # at the threshold that was asked for
    scores_rank: bool  # False if the original scores are all equal, or no better than shuffled
    protocol: Literal["COCO", "LVIS"]
    max_dets: int
    images: int
    groups: int  # of related images; as many as there are images, if none are related
    objects: int
    rows_before: int
    rows_after: int | None
    seed: int
    classes: tuple[ClassFigures, ...] = field(repr=False)
    sides: tuple[Accuracy, ...] = field(repr=False, compare=False)
    provenance: Provenance = field(compare=False)
    iou_type: IouType = "bbox"
    metric: Metric = "AP"  # what `gain`, `verdict`, `stages`, `fusion` and `classes` are measured in
    other: Summary | None = None  # for rows with masks: by masks if this one is by boxes, and the reverse
    names: tuple[str, ...] = ()  # of the files or detectors that are before and after
    budget: Budget | None = None  # of a training run on one live detector

    @property
    def measure(self) -> str:
        """What a report calls the metric, such as "AP50" or "mask AP"."""
        return measure_name(self.iou_type, self.metric)

    def value(self, figures: Figures | None) -> float | None:
        """The metric's value, in `before` or `after`."""
        return getattr(figures, self.metric) if figures else None

    def named(self, figures: Figures) -> dict[str, float | None]:
        """The figures that this protocol and cap have, under their usual names."""
        return figures.named(self.protocol == "LVIS", self.max_dets)

    def _outcome(self) -> dict[str, Any]:
        parts = {
            "before": self.named(self.before),
            "after": self.after and self.named(self.after),
            "gain": self.gain,
            "verdict": self.verdict,
        }
        return {key: value for key, value in parts.items() if value is not None}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` holds."""
        other: dict[str, Any] = {self.other.iou_type: self.other._outcome()} if self.other else {}
        parts = {
            **self._outcome(),
            **other,
            "names": dict(zip(("before", "after"), self.names, strict=False)) or None,
            "iou_type": self.iou_type,
            "metric": self.metric,
            "held_out": self.held_out,
            "stages": self.stages or None,
            "fusion": self.fusion,
            "budget": self.budget,
            "threshold": self.deployment,
            "scores_rank": self.scores_rank,
            "protocol": self.protocol,
            "max_dets": self.max_dets,
            "images": self.images,
            "groups": self.groups,
            "objects": self.objects,
            "rows": {"before": self.rows_before, "after": self.rows_after},
            "classes": self.classes,
        }
        given = {key: value for key, value in parts.items() if value is not None}
        return msgspec.json.decode(msgspec.json.encode(given | msgspec.structs.asdict(self.provenance)))

    def to_json(self, **more: object) -> str:
        return msgspec.json.format(msgspec.json.encode(self.to_dict() | more)).decode() + "\n"


def with_cap(truth: GroundTruth, max_dets: int | None) -> GroundTruth:
    """The ground truth with the user's cap on rows, if there is one."""
    if max_dets is not None and max_dets < 1:
        raise InputError(f"The cap on detections must be at least 1, not {max_dets}.")
    return replace(truth, cap=max_dets) if max_dets else truth


def summarize(
    truth: GroundTruth,
    before: Detections,
    after: Detections | None = None,
    *,
    validated: Validated | None = None,
    held_out: bool = False,
    threshold: float | None = None,
    max_dets: int | None = None,
    seed: int = 0,
    names: Sequence[str] = (),
) -> Summary:
    """Score boxes in pixels. The interval comes from `validated`, or else from resampling the images."""
    truth, held_out = with_cap(truth, max_dets), held_out or validated is not None
    summary = _summarize(truth, before, after, validated, held_out, threshold, seed)
    other = other_iou_type(truth, [before] if after is None else [before, after])
    return replace(
        summary,
        other=None if other is None else _summarize(other, before, after, None, held_out, None, seed),
        names=tuple(map(encodable, names)),
    )


def check_objects(truth: GroundTruth) -> None:
    if not truth.class_counts().any():
        raise InputError("The ground truth has no object to find, other than crowd regions.")


def _summarize(
    truth: GroundTruth,
    before: Detections,
    after: Detections | None,
    validated: Validated | None,
    held_out: bool,
    threshold: float | None,
    seed: int,
) -> Summary:
    check_objects(truth)
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold must be a score from 0 to 1, not {threshold}.")
    with ThreadPoolExecutor(2) as pool:  # sorting and the kernels release the GIL
        sides = tuple(pool.map(partial(accuracy, truth), [before] if after is None else [before, after]))
        old, new = sides[0], None if after is None else sides[1]
        gain_draws = validated.gain_draws if validated else None
        if new and gain_draws is None:
            weights = resample(truth.images.groups, seed=seed)
            old_ap, new_ap = pool.map(lambda side: side.scored.resampled_ap(weights), sides)
            gain_draws = new_ap - old_ap
    gain = (
        gain_between(old, new, gain_draws, validated.upside if validated else 0)
        if new and gain_draws is not None
        else None
    )
    groups = int(truth.images.groups.max()) + 1
    asked = [] if threshold is None else [float(threshold)]
    return Summary(
        before=old.figures,
        after=new.figures if new else None,
        gain=gain,
        verdict=verdict_on(gain, old.scored, new.scored) if gain and new else None,
        held_out=held_out,
        stages=validated.stages if validated else (),
        fusion=validated.fusion if validated else None,
        deployment=deployments(old.scored, new.scored if new else None, asked, seed)[0] if asked else None,
        scores_rank=_scores_rank(old.scored),
        protocol="LVIS" if truth.federated else "COCO",
        max_dets=truth.max_dets,
        images=len(truth.images),
        groups=groups,
        objects=int(truth.class_counts().sum()),
        rows_before=len(before),
        rows_after=None if after is None else len(after),
        seed=seed,
        classes=_classes(truth, sides),
        sides=sides,
        provenance=provenance(seed),
        iou_type=truth.iou_type,
        metric=truth.metric,
    )


def gain_between(before: Accuracy, after: Accuracy, draws: Floats, upside: float = 0.0) -> Gain:
    old, new, start = before.scored, after.scored, before.value
    gain = at_equal_rows = after.value - start
    if len(new) > len(old):
        at_equal_rows = new[np.sort(np.argsort(-new.detections.score, kind="stable")[: len(old)])].ap - start
    low, high = paired_interval(gain, draws) if len(old.truth.images) > 1 else (None, None)
    return Gain(gain, low, None if high is None else high + upside, at_equal_rows)


def _scores_rank(scored: Scored) -> bool:
    """False if the scores put right rows above wrong ones no more often than chance would."""
    sample = scored.detections[:: len(scored) // 20_000 + 1]
    on_object = nearest(scored.truth, sample)[1] >= 0.5  # matching itself would favour the higher scores
    right, wrong = np.sort(sample.score[on_object]), np.sort(sample.score[~on_object])
    if not len(right) or not len(wrong):
        return True
    below, not_above = (np.searchsorted(wrong, right, side).mean() for side in ("left", "right"))
    auc, error = (below + not_above) / (2 * len(wrong)), np.sqrt((1 / len(right) + 1 / len(wrong)) / 12)
    return bool(not_above - below < len(wrong) and (auc > CHANCE_AUC or auc + 2 * error > USEFUL_AUC))


def verdict_on(gain: Gain, before: Scored, after: Scored) -> Verdict:
    columns = ("image", "label", "score", "xywh")
    pairs = [(getattr(before.detections, name), getattr(after.detections, name)) for name in columns]
    pairs += [(before.matches.hit, after.matches.hit), (before.matches.ignored, after.matches.ignored)]
    if all(np.array_equal(*pair) for pair in pairs):  # the matches tell of masks that differ
        return "unchanged"
    groups = before.truth.images.groups.max() + 1
    if groups < FEWEST_IMAGES or gain.low is None or gain.high is None:
        return "too_few_images"
    return "gain" if gain.low > SMALLEST else "loss" if gain.high < -SMALLEST else "unclear"


def _classes(truth: GroundTruth, sides: Sequence[Accuracy]) -> tuple[ClassFigures, ...]:
    ap = np.full((3, len(truth.classes)), np.nan)
    ap[: len(sides)] = [side.class_ap[:, THRESHOLDS_OF[truth.metric]].mean(axis=1) for side in sides]
    ap[2] = ap[1] - ap[0]
    columns = ([None if np.isnan(value) else value for value in row] for row in ap.tolist())
    return tuple(
        map(
            ClassFigures,
            truth.classes.ids,
            truth.classes.names,
            truth.class_counts().tolist(),
            *columns,
            strict=True,
        )
    )
