"""Telling which of several files is which source, from how each one's rows differ from the others'.

New images change every source alike, so that change cancels. S: sources. F: statistics in a signature.
"""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from odgcn_cli.structures import Detections, Floats, Ints

PARTS = 6
LEAST_NOISE = 0.03
SURE = 25.0  # the fall in chi-squared at which another order is taken to be the right one


def distinct_names(specs: Sequence[str]) -> list[str]:
    """Each path's last parts: as few as tell the paths apart."""
    parts = [PurePath(spec).parts for spec in specs]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(each[-depth:]) for each in parts])) == len(set(parts)):
            break
    return names


def signature(rows: Detections) -> Floats:
    """(F,) of one source's rows."""
    if not len(rows):
        return np.zeros(10)
    density = len(rows) / np.count_nonzero(np.bincount(rows.image))
    rows = rows[:: len(rows) // 50_000 + 1]
    score = np.quantile(rows.score, [0, 0.1, 0.5, 0.9, 0.99]).clip(1e-6, 1 - 1e-6)
    sides = np.log(rows.xywh[:, 2:].clip(min=0) + 1e-4).mean(axis=0)
    return np.r_[
        np.log(density),
        np.log(score / (1 - score)),
        sides,
        np.mean(rows.label < 0),
        np.log(rows.label + 2).mean(),
    ]


def signature_variance(sources: Sequence[Detections], groups: Ints) -> Floats:
    """(F,) of the differences between signatures, times the number of images that they were taken on."""
    table = np.array(
        [[signature(rows[groups[rows.image] % PARTS == k]) for rows in sources] for k in range(PARTS)]
    )
    return (table - table.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean(axis=0) * len(groups) / PARTS


def best_order(seen: Floats, expected: Floats, variance: Floats, order: list[int]) -> list[int]:
    """The file for each source: `order`, unless another is clearly better.

    `seen` is (S, S, F), each file's signature when read as each source; `expected` is (S, F).
    """
    sources = np.arange(len(order))
    cost = ((seen - expected[:, None]) ** 2 / (variance + LEAST_NOISE**2)).sum(axis=2)
    given = cost[:, order]
    if (given + given.T >= given.diagonal() + given.diagonal()[:, None]).all():  # no swap helps
        return order
    from scipy.optimize import linear_sum_assignment

    best = linear_sum_assignment(cost)[1]
    return best.tolist() if cost[sources, order].sum() - cost[sources, best].sum() > SURE else order
