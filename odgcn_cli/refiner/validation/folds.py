"""Dealing images into folds, with related images kept together."""

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.structures import Detections, Ints

FOLDS = 3


def assign_folds(group: Ints, detections: Detections, seed: int) -> Ints:
    """(I,) each image's fold, with about as many images in each."""
    count = group.max() + 1
    sizes = np.bincount(group[np.unique(detections.image)], minlength=count)
    if np.count_nonzero(sizes) < FOLDS:
        raise InputError(
            f"Training needs detections on at least {FOLDS} unrelated images or groups of images, "
            f"so that some can be held out; found {np.count_nonzero(sizes)}."
        )
    # Large groups go first, for balance, but not strictly, so that each seed deals them differently.
    priority = sizes * np.random.default_rng(seed).uniform(0.25, 1, count)
    fold, load = np.empty(count, np.int64), [0.0] * FOLDS
    for g in np.argsort(-priority, kind="stable").tolist():
        fold[g] = lightest = load.index(min(load))
        load[lightest] += max(sizes[g], 1)
    return fold[group]
