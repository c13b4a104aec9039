"""The `calibrate` step: scores become match rates, and keep their order.

It cannot change AP, so it is never chosen. Where some of a model's folds keep a calibrating stage, it gives
the others the same scale, so that their rows can be ranked together and share one threshold.
"""

from dataclasses import replace
from typing import Self

from odgcn_cli.refiner.logistic import fit_line, logit, sigmoid, tamed
from odgcn_cli.refiner.stage import Context, Lesson, Stage
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Detections


class Calibrate(Stage, frozen=True):
    line: tuple[float, float]

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        target, counts = match_rate(lesson.truth, lesson.found)
        return cls(fit_line(tamed(logit(lesson.found.score)), target, counts)) if target.any() else None

    def apply(self, found: Detections, context: Context) -> Detections:
        return replace(found, score=sigmoid(self.line[0] * tamed(logit(found.score)) + self.line[1]))
