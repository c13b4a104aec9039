"""Everything that a report says about one set of detections, or about a before/after pair."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.deployment import Deployment, deployments
from odgcn_cli.evaluation.figures import Accuracy, Figures, accuracy, defined_mean
from odgcn_cli.evaluation.matching import default_max_dets
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Detections, GroundTruth, Id

Verdict = Literal["gain", "loss", "unclear", "unchanged", "too_few_images"]
FEWEST_IMAGES = 20  # with fewer, a bootstrap's interval is far too narrow to give a verdict on
SMALLEST = 0.00005  # less than this prints as 0.00 points


class Gain(msgspec.Struct, frozen=True):
    """The change in AP and its 95% interval, as fractions. One image gives no interval."""

    AP: float
    low: float | None
    high: float | None
    at_equal_rows: float  # with only as many of the best-scored rows as there were before


class StageShare(msgspec.Struct, frozen=True):
    name: str
    gain: float | None  # None for a stage that was tried and not kept


class ClassFigures(msgspec.Struct, frozen=True):
    """One class's AP. None without objects, or without a second file."""

    id: Id
    name: str
    objects: int
    before: float | None
    after: float | None
    gain: float | None


@dataclass(frozen=True)
class Side:
    """The arrays behind one column of figures."""

    scored: Scored
    accuracy: Accuracy


@dataclass(frozen=True)
class Summary:
    """Figures are fractions. `after`, `gain` and `verdict` are None for a single set of detections."""

    before: Figures
    after: Figures | None
    gain: Gain | None
    verdict: Verdict | None
    held_out: bool
    stages: tuple[StageShare, ...]
    deployment: Deployment | None  # at the threshold that was asked for
    protocol: Literal["COCO", "LVIS"]
    max_dets: int
    images: int
    groups: int  # of related images; as many as there are images, if none are related
    objects: int
    rows_before: int
    rows_after: int | None
    seed: int
    classes: tuple[ClassFigures, ...] = field(repr=False)
    sides: tuple[Side, ...] = field(repr=False, compare=False)

    def named(self, figures: Figures) -> dict[str, float | None]:
        """The figures that this protocol and cap have, under their usual names."""
        hidden = [] if self.protocol == "LVIS" else ["APr", "APc", "APf"]
        hidden += [] if self.max_dets > 100 else ["AR"]
        pairs = msgspec.structs.asdict(figures).items()
        return {f"AR{self.max_dets}" if name == "AR" else name: v for name, v in pairs if name not in hidden}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` holds."""
        parts = {
            "before": self.named(self.before),
            "after": self.after and self.named(self.after),
            "gain": self.gain,
            "verdict": self.verdict,
            "held_out": self.held_out,
            "stages": self.stages or None,
            "threshold": self.deployment,
            "protocol": self.protocol,
            "max_dets": self.max_dets,
            "images": self.images,
            "groups": self.groups,
            "objects": self.objects,
            "rows": {"before": self.rows_before, "after": self.rows_after},
            "classes": self.classes,
        }
        return msgspec.json.decode(msgspec.json.encode({k: v for k, v in parts.items() if v is not None}))

    def to_json(self, **more: object) -> str:
        return msgspec.json.format(msgspec.json.encode(self.to_dict() | more)).decode() + "\n"


def summarize(
    truth: GroundTruth,
    before: Detections,
    after: Detections | None = None,
    *,
    stages: Sequence[tuple[str, float | None]] = (),
    held_out: bool = False,
    threshold: float | None = None,
    max_dets: int | None = None,
    seed: int = 0,
) -> Summary:
    """Score boxes in pixels. `stages` gives each stage's share of the gain, None if it was not kept."""
    if not truth.class_counts().any():
        raise InputError("The ground truth has no object to find, other than crowd regions.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold must be a score from 0 to 1, not {threshold}.")
    if max_dets is not None and max_dets < 1:
        raise InputError(f"The cap on detections must be at least 1, not {max_dets}.")
    cap = max_dets or default_max_dets(truth)

    def score(found: Detections) -> Side:
        scored = Scored.of(truth, found, cap)
        return Side(scored, accuracy(scored, cap))

    with ThreadPoolExecutor(2) as pool:  # the engine and the bootstrap both release the GIL
        sides = tuple(pool.map(score, [before] if after is None else [before, after]))
        old, new = sides[0], None if after is None else sides[1]
        gain = _gain(old, new, seed, pool) if new else None
    groups = int(truth.images.groups.max()) + 1
    asked = [] if threshold is None else [float(threshold)]
    return Summary(
        before=old.accuracy.figures,
        after=new.accuracy.figures if new else None,
        gain=gain,
        verdict=_verdict(gain, before, new.scored.found, groups) if gain and new else None,
        held_out=held_out,
        stages=tuple(StageShare(name, None if share is None else float(share)) for name, share in stages),
        deployment=deployments(old.scored, new.scored if new else None, asked, seed)[0] if asked else None,
        protocol="LVIS" if truth.federated else "COCO",
        max_dets=cap,
        images=len(truth.images),
        groups=groups,
        objects=int(truth.class_counts().sum()),
        rows_before=len(before),
        rows_after=None if after is None else len(after),
        seed=seed,
        classes=_classes(truth, sides),
        sides=sides,
    )


def _gain(before: Side, after: Side, seed: int, pool: ThreadPoolExecutor) -> Gain:
    from odgcn_cli.evaluation import bootstrap  # slow to import, and one file has no use for it

    old, new, truth = before.scored, after.scored, before.scored.truth
    start = before.accuracy.figures.AP or 0.0
    gain = at_equal_rows = (after.accuracy.figures.AP or 0.0) - start
    if len(new) > len(old):
        best = new[np.sort(np.argsort(-new.found.score, kind="stable")[: len(old)])]
        at_equal_rows = (defined_mean(bootstrap.class_ap(truth, best.found, best.matches)) or 0.0) - start
    if len(truth.images) < 2:
        return Gain(gain, None, None, at_equal_rows)
    weights = bootstrap.resample(truth.images.groups, seed=seed)
    old_ap, new_ap = pool.map(
        lambda side: bootstrap.resampled_ap(truth, side.found, side.matches, weights), (old, new)
    )
    return Gain(gain, *bootstrap.paired_interval(gain, old_ap, new_ap), at_equal_rows)


def _verdict(gain: Gain, before: Detections, after: Detections, groups: int) -> Verdict:
    columns = ("image", "label", "score", "xywh")
    if all(np.array_equal(getattr(before, name), getattr(after, name)) for name in columns):
        return "unchanged"
    if groups < FEWEST_IMAGES or gain.low is None or gain.high is None:
        return "too_few_images"
    return "gain" if gain.low > SMALLEST else "loss" if gain.high < -SMALLEST else "unclear"


def _classes(truth: GroundTruth, sides: Sequence[Side]) -> tuple[ClassFigures, ...]:
    ap = np.full((3, len(truth.classes)), np.nan)
    ap[: len(sides)] = [side.accuracy.class_ap.mean(axis=0) for side in sides]
    ap[2] = ap[1] - ap[0]
    columns = ([None if np.isnan(value) else value for value in row] for row in ap.tolist())
    return tuple(
        map(ClassFigures, truth.classes.ids, truth.classes.names, truth.class_counts().tolist(), *columns)
    )
