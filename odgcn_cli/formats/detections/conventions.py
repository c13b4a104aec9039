"""The ways that files write a box and a score, and the conversions to and from xywh and 0..1."""

from typing import Literal, get_args

import numpy as np

from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.fields import Layout
from odgcn_cli.structures import Floats
from odgcn_cli.structures.boxes import xywh_to_xyxy, xyxy_to_xywh

ScoreScale = Literal["fraction", "percent", "logit", "fused"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
SCORE_SCALES: tuple[ScoreScale, ...] = get_args(ScoreScale)

SWAP_AXES = [1, 0, 3, 2]
UNIT_REACH = 2.0  # normalised boxes overhang the image a little, but never by this much
ROUNDING = 1e-3  # how far past 1 a probability may land in low precision
FUSED_REACH = 5.0  # weighted sums of probabilities pass 1, but not this
# Fused scores keep their value, and so their thresholds, up to the knee. The rest is eased into 0..1.
KNEE, KNEE_LOGIT, LOGITS_PAST_KNEE = 0.9, float(np.log(9)), 5.0


def to_xywh(boxes: Floats, layout: Layout) -> Floats:
    if layout == "xywh":
        return boxes
    if layout == "cxcywh":
        return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]], axis=1)
    return xyxy_to_xywh(boxes if layout == "xyxy" else boxes[:, SWAP_AXES])


def to_sized_xywh(boxes: Floats, layout: Layout) -> Floats:
    """A box that clipping has turned inside out is empty."""
    xywh = to_xywh(boxes, layout)
    return np.maximum(xywh, [-np.inf, -np.inf, 0, 0]) if (xywh[:, 2:] < 0).any() else xywh


def from_xywh(xywh: Floats, layout: Layout) -> Floats:
    if layout == "xywh":
        return xywh
    if layout == "cxcywh":
        return np.concatenate([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:]], axis=1)
    return xywh_to_xyxy(xywh) if layout == "xyxy" else xywh_to_xyxy(xywh)[:, SWAP_AXES]


def to_probability(score: Floats, scale: ScoreScale) -> Floats:
    if scale == "logit":
        return np.exp(-np.logaddexp(0, -score))
    if scale == "fused":
        eased = to_probability(KNEE_LOGIT + LOGITS_PAST_KNEE * (score - KNEE), "logit")
        return np.where(score > KNEE, eased, score)
    score = score / 100 if scale == "percent" else score
    return np.minimum(score, 1) if score.max(initial=0) > 1 else score


def from_probability(probability: Floats, scale: ScoreScale) -> Floats:
    if scale == "logit":
        inside = np.clip(probability, 1e-300, 1 - 1e-16)
        return np.log(inside) - np.log1p(-inside)
    if scale == "fused":
        past = (from_probability(probability, "logit") - KNEE_LOGIT) / LOGITS_PAST_KNEE
        return np.where(probability > KNEE, KNEE + past, probability)
    return probability * 100 if scale == "percent" else probability


def looks_normalised(file: DetectionFile) -> bool:
    sample = file.boxes[:: len(file) // 10_000 + 1]
    return bool(len(file) and np.mean(sample.max(axis=1) <= UNIT_REACH) > 0.9)


def apparent_score_scale(file: DetectionFile) -> ScoreScale:
    """Percent only if more than a few strays are past 1."""
    top, least = file.score.max(initial=0), file.score.min(initial=np.inf)
    if top <= 1 + ROUNDING:
        return "fraction"
    if least >= 0 and top <= (FUSED_REACH if least <= 1 else 2):
        return "fused"
    return "percent" if np.count_nonzero(file.score > 2) > max(len(file) / 100, len(file) > 1) else "fraction"


def check_scores(file: DetectionFile, scale: ScoreScale, advice: str) -> None:
    if scale != "logit":
        top = {"percent": 100, "fused": np.inf}.get(scale, 1)
        outside = (file.score < 0) | (file.score > top * (1 + ROUNDING))
        file.refuse_rows(outside, f"has a score of {{score}}, outside 0..{top}. {advice}")
