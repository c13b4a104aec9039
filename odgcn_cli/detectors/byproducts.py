"""What a dense detector computes and throws away: the boxes that NMS suppressed, and each edge's spread.

They travel as one table, and reach the stages as named columns. Offsets point outwards, in box sides.
N: boxes kept. M: boxes that the network scored above the floor. C: classes. B: bins. F: the table's width.
"""

import numpy as np

from odgcn_cli.structures import Floats, Ints
from odgcn_cli.structures.kernels import kernel, pair_iou

IOUS = (0.5, 0.7, 0.85)
_RIVALS = [f"suppressed_{round(100 * iou)}" for iou in IOUS]
_BINS = ("mean", "spread", "entropy", "peak", "skew", "mode", "median")
OF_A_BOX = [f"{rivals}_{name}" for name in ("score", "count") for rivals in _RIVALS]
OF_AN_EDGE = [f"{rivals}_{name}" for name in ("offset", "spread") for rivals in _RIVALS]
OF_AN_EDGE += [f"distribution_{name}" for name in _BINS]
WIDTH = len(OF_A_BOX) + 4 * len(OF_AN_EDGE)
STORED = np.dtype("<f2")


def describe(xyxy: Floats, scores: Floats, kept: Ints, label: Ints, bins: Floats | None) -> Floats:
    """(N, F), from the (M, 4) boxes and (M, C) scores, the rows kept, and their (N, 4, B) logits if any."""
    count, sums = np.zeros((len(kept), len(IOUS))), np.zeros((len(kept), len(IOUS), 9))
    _sum_rivals(xyxy.astype(float), np.ascontiguousarray(scores), kept, label, np.array(IOUS), count, sums)
    mass = sums[..., :1] + scores[kept, label, None, None] + 1e-12  # the box itself has no offset
    offset = sums[..., 1:5] / mass
    spread = np.sqrt(np.maximum(sums[..., 5:] / mass - offset**2, 0))
    support = np.log(mass[..., 0] / (scores[kept, label, None] + 1e-12))
    edges = np.zeros((len(kept), len(_BINS), 4)) if bins is None else _distributions(bins)
    edges = np.concatenate([offset, spread, edges], axis=1).reshape(len(kept), 4 * len(OF_AN_EDGE))
    return np.hstack([support, np.log1p(count), edges]).astype(STORED)


def as_columns(table: Floats) -> dict[str, Floats]:
    table = table.astype(np.float32)
    edges = table[:, len(OF_A_BOX) :].reshape(len(table), len(OF_AN_EDGE), 4).swapaxes(0, 1)
    return dict(zip(OF_A_BOX + OF_AN_EDGE, [*table.T[: len(OF_A_BOX)], *edges], strict=True))


def with_edges(table: Floats, order: list[int]) -> Floats:
    """The table of boxes whose four edges have changed places, as in a mirror."""
    edges = np.arange(len(OF_A_BOX), WIDTH).reshape(-1, 4)[:, order]
    return table[:, np.append(np.arange(len(OF_A_BOX)), edges)]


def _distributions(logits: Floats) -> Floats:
    """(N, 7, 4) as in `_BINS`. A bin is a distance from the anchor to the edge."""
    mass = np.exp(logits - logits.max(axis=2, keepdims=True))
    mass /= mass.sum(axis=2, keepdims=True)
    distance = np.arange(mass.shape[2], dtype=mass.dtype)
    mean = mass @ distance
    off = distance - mean[..., None]
    squares = mass * off * off
    spread, side = np.sqrt(squares.sum(axis=2)) + 1e-3, mean + mean[:, [2, 3, 0, 1]] + 1e-3
    below = mass.cumsum(axis=2) - mass
    median = ((0.5 - below) / (mass + 1e-9)).clip(0, 1).sum(axis=2) - 0.5
    columns = (
        mean / len(distance),
        (spread / side).clip(0, 1),
        -(mass * np.log(mass + 1e-9)).sum(axis=2),
        mass.max(axis=2),
        np.arcsinh((squares * off).sum(axis=2) / spread**3),
        ((mass.argmax(axis=2) - mean) / side).clip(-1, 1),
        ((median - mean) / side).clip(-1, 1),
    )
    return np.stack(columns, axis=1)


@kernel
def _sum_rivals(
    xyxy: Floats, scores: Floats, kept: Ints, label: Ints, ious: Floats, count: Floats, sums: Floats
) -> None:
    """For each IoU, sums by the rivals' scores for the box's class: of 1, of offsets and of their squares."""
    for n in range(len(kept)):
        i = kept[n]
        for j in range(len(xyxy)):
            overlap = pair_iou(xyxy, i, j)
            for t in range(len(ious)):
                if overlap <= ious[t] or j == i:
                    break
                weight = scores[j, label[n]]
                count[n, t] += 1
                sums[n, t, 0] += weight
                for e in range(4):
                    offset = (xyxy[j, e] - xyxy[i, e]) / (xyxy[i, 2 + e % 2] - xyxy[i, e % 2])
                    sums[n, t, 1 + e] += weight * (offset if e >= 2 else -offset)
                    sums[n, t, 5 + e] += weight * offset * offset
