"""What `train --budget` tried, and what each choice cost and gained."""

from typing import Literal

import msgspec


class Choice(msgspec.Struct, frozen=True):
    """Figures are fractions, on the images of the trial."""

    name: str
    kind: Literal["detector", "alternative", "views", "model"]  # views are fused, with no later stage
    time: float  # measured, over the plain detector's
    gain: float  # in AP
    F1: float  # at IoU 0.5, at the best threshold
    threshold: float
    cost: float | None = None  # of the detector's passes, counted from their pixels


class Budget(msgspec.Struct, frozen=True):
    limit: float
    chosen: tuple[str, ...] = ()
    images: int = 0  # of the trial; 0 if there was none
    choices: tuple[Choice, ...] = ()
