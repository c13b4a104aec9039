"""Log-odds, and the straight line that a forest starts from."""

from collections.abc import Sequence

import numpy as np

from odgcn_cli.structures import Floats, Ints


def logit(probability: Floats) -> Floats:
    clipped = np.minimum(np.maximum(probability, 1e-15), 1 - 1e-15)
    return np.log(clipped / (1 - clipped))


def soft_clip(log_odds: Floats) -> Floats:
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


def fit_within_classes(
    inputs: Floats, label: Ints, target: Floats, weight: Floats, penalty: Sequence[float]
) -> Floats:
    """Ridge logistic regression on (K, N) inputs, with an offset for each class: K slopes.

    The first input is the score, whose slope is positive. `penalty` is for standardised inputs.
    """
    slope, intercept = fit_line(inputs[0], target, weight)
    relevance = weight * np.sqrt(sigmoid(slope * inputs[0] + intercept))  # most rows are hopeless
    centre = np.average(inputs, axis=1, weights=relevance)[:, None]
    spread = np.sqrt(np.average((inputs - centre) ** 2, axis=1, weights=relevance)) + 1e-6
    design, ridge = (
        np.vstack([(inputs - centre) / spread[:, None], np.ones(len(target))]),
        np.append(penalty, 0),
    )
    fitted = np.zeros(len(design))
    fitted[0], fitted[-1] = slope * spread[0], intercept + slope * centre[0, 0]
    for _ in range(5):
        log_odds = fitted @ design
        p = sigmoid(log_odds + class_offsets(log_odds, label, target, weight))
        curvature = (design * (weight * p * (1 - p))) @ design.T + np.diag(ridge + 1)
        step = np.linalg.solve(curvature, design @ (weight * (target - p)) - ridge * fitted)
        fitted += step / max(1, np.abs(step).max())
        fitted[0] = max(fitted[0], 0.05 * spread[0])
    return fitted[:-1] / spread


def fit_intercept(log_odds: Floats, target: Floats, weight: Floats) -> float:
    """The shift after which the rows expect as many matches as they have."""
    shift = float(
        logit(np.average(target, weights=weight, keepdims=True))[0] - np.average(log_odds, weights=weight)
    )
    for _ in range(8):
        p = sigmoid(log_odds + shift)
        shift += float(np.clip(weight @ (target - p) / (weight @ (p * (1 - p)) + 1e-9), -1.5, 1.5))
    return shift


def class_offsets(log_odds: Floats, label: Ints, target: Floats, weight: Floats) -> Floats:
    """For each row, the shift that calibrates its class, shrunk toward zero."""
    shrink = 2.0
    offset = np.zeros(label.max() + 1)
    for _ in range(4):
        p = sigmoid(log_odds + offset[label])
        slope = np.bincount(label, weight * (target - p)) - shrink * offset
        offset += np.clip(slope / (np.bincount(label, weight * p * (1 - p)) + shrink), -1, 1)
    return offset[label]
