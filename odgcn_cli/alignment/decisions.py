"""When one way to read a file is to be preferred to another.

Two ways are compared on the boxes where they differ: `wins` fit the first alone, `losses` the second.
A misread file has nearly all on one side. A poor detector, rightly read, has few on either.
"""

from odgcn_cli.structures import Floats

LANDS = 0.5  # the IoU at which a box is on an object


def landed_iou(overlap: Floats) -> Floats:
    """How well boxes fit: the sum, over the last axis, of the IoU of those on an object."""
    return (overlap * (overlap >= LANDS)).sum(axis=-1)


def is_clear(wins: float, losses: float) -> bool:
    return wins >= 3 * losses + 5


def raises_doubt(wins: float, losses: float) -> bool:
    return wins >= 2 * losses + 2
