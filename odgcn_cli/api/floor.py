"""Noticing that detections were cut at another score than a model's training rows."""

import logging

import numpy as np

from odgcn_cli.structures import Detections

log = logging.getLogger(__name__)

ENOUGH_ROWS = 100
FULL_IMAGE = 100  # an image with this many rows was cut by a cap, and says nothing of the floor


class FloorCheck:
    """Judges once, when it has seen enough rows: in one file, or over many frames."""

    def __init__(self, training_percentiles: tuple[float, ...]) -> None:
        self.percentiles, self.rows, self.below, self.least = training_percentiles, 0, 0, 1.0

    def see(self, found: Detections) -> None:
        if self.rows >= ENOUGH_ROWS or not len(found):
            return
        floor, counts = self.percentiles[0], np.bincount(found.image)
        self.below += int(np.count_nonzero(found.score < 0.9 * floor))
        self.least = min(self.least, float(found.score.min()))
        self.rows += len(found) if self.below else int(counts[counts < FULL_IMAGE].sum())
        differs = self.below > 0.1 * self.rows or 0.9 * self.least > self.percentiles[15]
        if self.rows >= ENOUGH_ROWS and differs:
            log.warning(
                f"These scores go down to {self.least:.3g}, but the model was fitted on scores down to "
                f"{floor:.3g}. Its measured gain holds only with that floor: export or detect with it."
            )
