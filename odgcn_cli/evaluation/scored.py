"""Detections together with their verdicts, which every figure starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from odgcn_cli.evaluation.average_precision import Ranking
from odgcn_cli.evaluation.matching import Matches, match
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints


@dataclass(frozen=True)
class Scored:
    truth: GroundTruth
    detections: Detections
    matches: Matches

    @classmethod
    def of(cls, truth: GroundTruth, detections: Detections) -> Self:
        return cls(truth, detections, match(truth, detections))

    def __len__(self) -> int:
        return len(self.detections)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        """Matching is greedy by score, so the verdicts stay true when the weakest rows are left out."""
        matches = Matches(self.matches.hit[rows], self.matches.ignored[rows])
        return type(self)(self.truth, self.detections[rows], matches)

    @property
    def right(self) -> Bools:
        """(N,) a true positive at IoU 0.5."""
        return self.matches.hit[:, 0]

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.truth, self.detections)

    @cached_property
    def ap(self) -> float:
        """AP, or whichever figure the ground truth's `metric` names."""
        return float(self.resampled_ap(np.ones((len(self.truth.images), 1), np.uint8))[0])

    def resampled_ap(self, weights: Ints) -> Floats:
        return self.ranking.resampled_ap(self.matches, weights)

    def ranked(self) -> Self:
        """The rows that are either right or wrong at IoU 0.5, best score first."""
        rows = np.flatnonzero(~self.matches.ignored[:, 0])
        return self[rows[np.argsort(-self.detections.score[rows], kind="stable")]]
