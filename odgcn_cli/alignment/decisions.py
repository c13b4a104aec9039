"""When one reading of a file is to be preferred to another.

Two readings are compared on the boxes where they differ: `wins` fit the first alone, `losses` the second.
A misread file has nearly all on one side. A poor detector, rightly read, has few on either.
"""

LANDS = 0.5  # the IoU at which a box is on an object


def is_clear(wins: float, losses: float) -> bool:
    return wins >= 3 * losses + 5


def raises_doubt(wins: float, losses: float) -> bool:
    return wins >= 2 * losses + 2
