"""The `calibrate` step: scores become match rates, and keep their order.

It stands in where `rescore` is left out, so that `relabel` can rank its rows among the others.
"""

from dataclasses import replace
from typing import Self

from odgcn_cli.refiner.learners.logistic import fit_line, logit, sigmoid, soft_clip
from odgcn_cli.refiner.stage import Context, Stage, TrainSet
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Detections


class Calibrate(Stage, frozen=True):
    purpose = "turns scores into match rates"
    calibrates = True

    line: tuple[float, float]

    @classmethod
    def fit(cls, train_set: TrainSet) -> Self | None:
        target, counts = match_rate(train_set.truth, train_set.detections)
        return (
            cls(fit_line(soft_clip(logit(train_set.detections.score)), target, counts))
            if target.any()
            else None
        )

    def apply(self, detections: Detections, context: Context) -> Detections:
        return replace(
            detections, score=sigmoid(self.line[0] * soft_clip(logit(detections.score)) + self.line[1])
        )
