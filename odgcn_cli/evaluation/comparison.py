"""Any number of sets of detections, each with a paired interval against the first."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from odgcn_cli.evaluation.bootstrap import resample
from odgcn_cli.evaluation.figures import accuracy
from odgcn_cli.evaluation.protocol import other_iou_type
from odgcn_cli.evaluation.summary import Gain, Verdict, check_objects, gain_between, verdict_on
from odgcn_cli.runtime.provenance import Provenance, encodable, provenance
from odgcn_cli.structures import Detections, GroundTruth
from odgcn_cli.structures.ground_truth import IouType, Metric

FILES_AT_ONCE = 4  # each holds its matches while it is scored


class Result(msgspec.Struct, frozen=True):
    """One file's figures. The first file has no `gain` or `verdict`."""

    name: str
    path: str
    rows: int
    figures: dict[str, float | None]
    gain: Gain | None
    verdict: Verdict | None


@dataclass(frozen=True)
class Comparison:
    """Figures are fractions."""

    by_iou_type: dict[IouType, tuple[Result, ...]]  # first by `iou_type`; rows with masks have both
    iou_type: IouType
    metric: Metric
    protocol: Literal["COCO", "LVIS"]
    max_dets: int
    images: int
    groups: int  # of related images
    objects: int
    provenance: Provenance

    @property
    def results(self) -> tuple[Result, ...]:
        return self.by_iou_type[self.iou_type]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` holds."""
        other: dict[str, Any] = {
            kind: {"results": rows} for kind, rows in self.by_iou_type.items() if kind != self.iou_type
        }
        scope = ("iou_type", "metric", "protocol", "max_dets", "images", "groups", "objects")
        parts = {"results": self.results, **other, **{key: getattr(self, key) for key in scope}}
        return msgspec.json.decode(msgspec.json.encode(parts | msgspec.structs.asdict(self.provenance)))

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self.to_dict())).decode() + "\n"


def compare_rows(
    truth: GroundTruth, sides: Sequence[Detections], names: Sequence[str], paths: Sequence[str], seed: int
) -> Comparison:
    """Boxes are in pixels. Every file is scored on the same draws of images."""
    check_objects(truth)
    weights = resample(truth.images.groups, seed=seed)

    def results(truth: GroundTruth) -> tuple[Result, ...]:
        first = accuracy(truth, sides[0])
        first_draws = first.scored.resampled_ap(weights) if len(sides) > 1 else 0.0

        def result(n: int) -> Result:
            side, gain, verdict = first, None, None
            if n:
                side = accuracy(truth, sides[n])
                gain = gain_between(first, side, side.scored.resampled_ap(weights) - first_draws)
                verdict = verdict_on(gain, first.scored, side.scored)
            figures = side.figures.named(truth.federated is not None, truth.max_dets)
            return Result(encodable(names[n]), encodable(paths[n]), len(sides[n]), figures, gain, verdict)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, FILES_AT_ONCE)) as pool:
            return tuple(pool.map(result, range(len(sides))))

    truths = (truth, other_iou_type(truth, sides))
    return Comparison(
        by_iou_type={each.iou_type: results(each) for each in truths if each is not None},
        iou_type=truth.iou_type,
        metric=truth.metric,
        protocol="LVIS" if truth.federated else "COCO",
        max_dets=truth.max_dets,
        images=len(truth.images),
        groups=int(truth.images.groups.max()) + 1,
        objects=int(truth.class_counts().sum()),
        provenance=provenance(seed),
    )
