"""How far to trust each source: for a cluster's score, and for its box. Both fits shrink toward a prior.

M: clusters. S: sources.
"""

import numpy as np

from odgcn_cli.structures import Floats

NEAR_COPY_COSINE, COPY_COSINE = 0.98, 0.999
SCORE_PRIOR, BOX_PRIOR = 400.0, 8.0  # in confident matches; and in units of the loss
BOX_STEPS, BOX_RATE = 40, 0.3


def originality(score: Floats) -> Floats:
    """(S,) from (M, S) scores: 1 for a source, 0 for a later copy of one, and a share for near-copies."""
    unit = score / (np.linalg.norm(score, axis=0) + 1e-12)
    cosine = unit.T @ unit
    original = ~np.tril(cosine > COPY_COSINE, -1).any(axis=1)
    return original / np.maximum(((cosine > NEAR_COPY_COSINE) & original).sum(axis=1), 1)


def score_weights(score: Floats, target: Floats, weight: Floats, prior: Floats) -> Floats:
    """(S,) summing to 1: stacking by non-negative least squares (Breiman, 1996)."""
    from scipy.optimize import nnls

    gram, pull = (score.T * weight) @ score, (weight * target) @ score
    ridge = SCORE_PRIOR * np.trace(gram) / len(gram) / (weight @ target + 1e-9) * weight.mean() / 4 + 1e-9
    mean = score @ prior
    prior = prior * ((weight * target) @ mean) / (weight @ mean**2 + 1e-12)
    root = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
    fitted = nnls(root.T, np.linalg.solve(root, pull + ridge * prior))[0] + 0.02 * prior + 1e-12
    return fitted / fitted.sum()


def box_weights(
    log_score: Floats, size: Floats, error: Floats, prior: Floats, scale: float
) -> tuple[Floats, float]:
    """The log of a member's weight is its source's (S, 2) line in `size`, plus a multiple of `log_score`.

    `log_score` is (M, S), NaN for an absent source; `error` is (M, S, 4), of which `scale` is typical.
    """
    present, log_score, sources = ~np.isnan(log_score), np.nan_to_num(log_score), len(prior)
    start = np.concatenate([np.log(prior), np.zeros(sources), [1.0]])
    fitted, momentum, square = start.copy(), np.zeros(len(start)), np.zeros(len(start))
    for step in range(1, BOX_STEPS + 1):  # Adam, on a Cauchy loss
        share = (
            np.exp(fitted[:sources] + np.outer(size, fitted[sources:-1]) + fitted[-1] * log_score) * present
        )
        share /= share.sum(axis=1, keepdims=True) + 1e-300
        fused = np.einsum("ms,mse->me", share, error)
        slope = fused / (scale**2 + fused**2)
        pull = share * (np.einsum("me,mse->ms", slope, error) - (slope * fused).sum(axis=1, keepdims=True))
        gradient = np.concatenate([pull.sum(axis=0), size @ pull, [(pull * log_score).sum()]])
        gradient += BOX_PRIOR * (fitted - start)
        momentum, square = 0.7 * momentum + 0.3 * gradient, 0.9 * square + 0.1 * gradient**2
        rate = BOX_RATE * (1 - step / (BOX_STEPS + 1))
        fitted -= rate * momentum / (np.sqrt(square / (1 - 0.9**step)) + 1e-9)
    return fitted[:-1].reshape(2, sources).T.copy(), float(np.clip(fitted[-1], 0, 4))
