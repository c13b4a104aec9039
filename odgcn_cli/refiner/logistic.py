"""Log-odds, and the straight line that a forest starts from."""

import numpy as np

from odgcn_cli.structures import Floats, Ints


def logit(probability: Floats) -> Floats:
    clipped = np.minimum(np.maximum(probability, 1e-15), 1 - 1e-15)
    return np.log(clipped / (1 - clipped))


def tamed(log_odds: Floats) -> Floats:
    """Keeps scores of exactly 0 or 1 from steering a line, and keeps their order."""
    return 10 * np.arcsinh(log_odds / 10)


def sigmoid(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-log_odds, 700.0), dtype=np.float64))


def fit_line(x: Floats, target: Floats, weight: Floats) -> tuple[float, float]:
    slope, intercept = fit_linear(x[None], target, weight).tolist()
    return slope, intercept


def fit_linear(inputs: Floats, target: Floats, weight: Floats) -> Floats:
    """Logistic regression on (K, N) inputs: K slopes, then the intercept. The first slope is positive."""
    centre = np.average(inputs, axis=1, weights=weight)
    design = np.vstack([inputs - centre[:, None], np.ones(len(target))])
    fitted = np.zeros(len(design))
    fitted[-1:] = logit(np.average(target, weights=weight, keepdims=True).clip(1e-4, 1 - 1e-4))
    for _ in range(12):
        p = sigmoid(fitted @ design)
        curvature = (design * (weight * p * (1 - p))) @ design.T + np.eye(len(design))
        step = np.linalg.solve(curvature, design @ (weight * (target - p)))
        fitted += step / max(1, 2 * np.abs(step).max())
        fitted[0] = max(fitted[0], 0.05)
    fitted[-1] -= fitted[:-1] @ centre
    return fitted


def class_offsets(log_odds: Floats, label: Ints, target: Floats, weight: Floats) -> Floats:
    """For each row, the shift that calibrates its class, shrunk toward zero."""
    shrink = 2.0
    offset = np.zeros(label.max() + 1)
    for _ in range(4):
        p = sigmoid(log_odds + offset[label])
        slope = np.bincount(label, weight * (target - p)) - shrink * offset
        offset += np.clip(slope / (np.bincount(label, weight * p * (1 - p)) + shrink), -1, 1)
    return offset[label]
