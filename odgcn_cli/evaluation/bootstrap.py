"""The paired bootstrap over images.

I: images. D: draws.
"""

import numpy as np

from odgcn_cli.structures import Floats, Ints

DRAWS = 1000


def resample(groups: Ints, draws: int = DRAWS, seed: int = 0) -> Ints:
    """(I, D) how often each image occurs when the images' (I,) groups are drawn with replacement."""
    rng, (distinct, group) = np.random.default_rng(seed), np.unique(groups, return_inverse=True)
    weights, count = np.empty((draws, len(groups)), np.uint8), len(distinct)
    for row in weights:
        row[:] = np.bincount(rng.integers(count, size=count), minlength=count)[group]
    return weights.T


def paired_interval(gain: float, draws: Floats) -> tuple[float, float]:
    """The 95% interval of a gain, from its value on each draw of images.

    Resampled AP is biased, as repeated images tie and rare classes drop out. So the draws give the
    interval its shape, and the measured gain gives its place.
    """
    draws = draws[np.isfinite(draws)]
    if not len(draws):
        return gain, gain
    low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975])
    low, high = float(gain + low - middle), float(gain + high - middle)
    # Moving it can lift it off zero when the whole change rests on an image or two.
    return (
        min(low, 0.0) if np.mean(draws <= 0) > 0.025 else low,
        max(high, 0.0) if np.mean(draws >= 0) > 0.025 else high,
    )
