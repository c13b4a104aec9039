"""The `calibrate` step: scores become match rates, and keep their order.

It stands in where `rescore` is left out, so that `relabel` can rank its rows among the others.
"""

from dataclasses import replace
from typing import Self

from odgcn_cli.refiner.logistic import fit_line, logit, sigmoid, tamed
from odgcn_cli.refiner.relabel import Relabel
from odgcn_cli.refiner.rescore import Rescore
from odgcn_cli.refiner.stage import Context, Lesson, Options, Stage
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Detections


class Calibrate(Stage, frozen=True):
    line: tuple[float, float]

    @classmethod
    def suits(cls, options: Options, has_pixels: bool) -> bool:
        return Relabel.suits(options, has_pixels) and not Rescore.suits(options, has_pixels)

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        target, counts = match_rate(lesson.truth, lesson.found)
        return cls(fit_line(tamed(logit(lesson.found.score)), target, counts)) if target.any() else None

    def apply(self, found: Detections, context: Context) -> Detections:
        return replace(found, score=sigmoid(self.line[0] * tamed(logit(found.score)) + self.line[1]))
