"""The `fuse` stage: one row for each object that any source saw, with what each source said of it.

Each source's scores are calibrated, its boxes are clustered with the others', and a cluster becomes a
weighted mean. That needs a few numbers a source; the later stages learn the rest from the extra columns.
N: rows. M: clusters. S: sources. C: classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.refiner.features.clusters import cluster, leaders, within_cap
from odgcn_cli.refiner.learners.logistic import fit_line, fit_linear, logit, sigmoid, soft_clip
from odgcn_cli.refiner.learners.source_weights import box_weights, originality, score_weights
from odgcn_cli.refiner.stage import Context, Reason, Stage, TrainSet
from odgcn_cli.refiner.stages.boxes import AXIS, OUTWARD, TYPICAL_ERROR, edge_errors, shifted
from odgcn_cli.refiner.stages.relabel import FULL_IMAGE
from odgcn_cli.refiner.targets import match_rate, thin
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints
from odgcn_cli.structures.arrays import check_shape
from odgcn_cli.structures.boxes import iou, xywh_to_xyxy, xyxy_to_xywh
from odgcn_cli.structures.overlaps import overlapping_pairs

CLUSTER_IOU, NEARBY_IOU = 0.64, 0.45
LONE_AGREEMENT = 0.8
USELESS = 0.03  # a source whose calibrated scores are worth less than this share of the best's is ignored
DESCRIBED = 6  # sources that get columns of their own; trees would overfit on more
MOST_ROWS, MOST_BOXES = 60_000, 8_000
BIAS_PRIOR = 200  # boxes
SURE_CLASS = 5.0  # expected matches of the other sources, past which silence on a class means it is unknown


@dataclass(frozen=True)
class Clusters:
    rows: Detections  # calibrated, and with each source's bias taken out
    member: Ints  # (M, S) -1 for a source that is absent
    score: Floats  # (M, S) 0 there
    fused: Detections  # (M,) with the best member's score

    @cached_property
    def agreement(self) -> Floats:
        """(M, S) each member's IoU with its cluster."""
        overlap = np.zeros(self.member.shape)
        cluster, source = np.nonzero(self.member >= 0)
        overlap[cluster, source] = iou(self.rows.xywh[self.member[cluster, source]], self.fused.xywh[cluster])
        return overlap

    @cached_property
    def votes(self) -> Floats:
        """(M, S) a score counts for less where the boxes disagree, or where there is none to agree with."""
        alone = (self.member >= 0).sum(axis=1, keepdims=True) == 1
        return self.score * np.where(alone, LONE_AGREEMENT, self.agreement) ** 2

    def mean_extra(self, kept: Ints) -> dict[str, Floats]:
        """Some clusters' extra columns: like their boxes, means of their members'."""
        member, score = self.member[kept], self.score[kept]
        share = (score / (score.sum(axis=1, keepdims=True) + 1e-12)).astype(np.float32)
        return {name: np.einsum("ms,ms...->m...", share, c[member]) for name, c in self.rows.extra.items()}


class Fuse(Stage, frozen=True):
    purpose = "merges the sources' boxes"
    calibrates = True
    merges_rows = True

    usual_size: float  # the log of an object's area
    lines: Floats  # (S, 3) calibrate each source: slopes in log-odds and in size, and an intercept
    bias: Floats  # (S, 4) the usual error of each edge
    knows: Bools  # (C, S) whether a source can give a class
    weight: Floats  # (S,) in the score; 0 for a source that is ignored
    box_weight: Floats  # (S, 2) its log, and the slope of that in size
    box_power: float
    line: tuple[float, float]  # calibrates the mean score
    described: tuple[int, ...]

    def __post_init__(self) -> None:
        for name, shape in (("lines", (3,)), ("bias", (4,)), ("box_weight", (2,))):
            check_shape(name, getattr(self, name), (len(self.weight), *shape))
        check_shape("knows", self.knows, (len(self.knows), len(self.weight)))

    @classmethod
    def fit(cls, train_set: TrainSet, *, sources: int = 2) -> Self:
        truth, given, priors = train_set.truth, train_set.detections, train_set.context.priors
        objects, parts = truth[~truth.crowd], (given[given.source == s] for s in range(sources))
        usual = float(np.median(np.log(objects.xywh[:, 2:].prod(axis=1) + 1e-12))) if len(objects) else 0.0
        lines, bias, worth, expected = map(
            np.array, zip(*(_alone(truth, part, usual) for part in parts), strict=True)
        )
        knows = (expected > 0) | (expected.max(axis=0) < SURE_CLASS)
        prior = worth * (worth >= USELESS * worth.max()) + 1e-9 * (worth == worth.max())
        stage = cls(usual, lines, bias, knows.T.copy(), prior, np.zeros((sources, 2)), 1.0, (1.0, 0.0), ())
        clusters = stage._clusters(given)
        share = originality(clusters.score)
        prior = np.sqrt(prior) * share
        used, stage = prior > 0, msgspec.structs.replace(stage, weight=prior)
        clusters = clusters if share.all() else stage._clusters(given)

        target, overlap = nearest(objects, clusters.fused)
        shared = (overlap > 0.5) & ((clusters.member >= 0).sum(axis=1) > 1)
        rows = thin(shared * clusters.fused.score, MOST_BOXES, train_set.seed)[0]
        rows = rows[match_rate(truth, clusters.fused[rows])[0] > 0]
        member, true_xywh = clusters.member[rows], objects.xywh[target[rows], None]
        error = (clusters.rows.xyxy[member] - xywh_to_xyxy(true_xywh)) / (true_xywh[..., 2 + AXIS] + 1e-9)
        log_score = np.where(member >= 0, np.log(clusters.score[rows] + 1e-9), np.nan)
        size = _size(clusters.fused.xywh[rows], usual)
        box_weight, power = box_weights(
            log_score, size, error * (member >= 0)[..., None], share + 1e-9, TYPICAL_ERROR
        )
        stage = msgspec.structs.replace(stage, box_weight=box_weight, box_power=power)

        clusters = stage._clusters(given)
        fused = replace(clusters.fused, score=stage._mean(clusters))
        rate, counts = match_rate(truth, fused)
        rows, weight = thin(np.sqrt(fused.score) * (counts > 0), MOST_ROWS, train_set.seed)
        if not rate[rows].any():
            return stage
        rarity = priors.rarity(fused.label[rows], 0.3)
        weight *= counts[rows] * rarity / rarity.mean()
        present = stage._presence(clusters)[rows] @ prior / prior.sum()
        score, weights = clusters.votes[rows][:, used] / (present[:, None] + 1e-9), np.zeros(sources)
        weights[used] = score_weights(score, rate[rows], weight, prior[used])
        stage = msgspec.structs.replace(stage, weight=weights)
        line = fit_line(logit(stage._mean(clusters)[rows]), rate[rows], weight)
        described = np.argsort(-weights, kind="stable")[: min(DESCRIBED, used.sum())]
        return msgspec.structs.replace(stage, line=line, described=tuple(sorted(described.tolist())))

    def without(self, source: int) -> Self:
        return msgspec.structs.replace(self, weight=self.weight * (np.arange(len(self.weight)) != source))

    def apply(self, detections: Detections, context: Context) -> Detections:
        clusters, kept, fused = self._fuse(detections)
        return replace(fused, extra=clusters.mean_extra(kept) | self._columns(clusters, kept, fused))

    def merge(self, detections: Detections) -> Detections:
        """`apply`, without the columns for later stages."""
        return self._fuse(detections)[2]

    def explain(
        self, detections: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        clusters, kept, fused = self._fuse(detections)
        given, explained = dict(zip(detections.row.tolist(), detections.score.tolist(), strict=True)), {}
        for row, label, score, members in zip(
            fused.row, fused.label, fused.score, clusters.member[kept], strict=True
        ):
            seen = [f"{s + 1} ({given[clusters.rows.row[m]]:.2f})" for s, m in enumerate(members) if m >= 0]
            text = f"seen by source{'s' * (len(seen) > 1)} {', '.join(seen)} of {len(members)}"
            explained[int(row), int(label)] = [
                Reason(text, float(np.diff(logit(np.array([given[row], score])))[0]))
            ]
        return explained

    def _fuse(self, detections: Detections) -> tuple[Clusters, Ints, Detections]:
        clusters = self._clusters(detections)
        fused = replace(
            clusters.fused, score=sigmoid(self.line[0] * logit(self._mean(clusters)) + self.line[1])
        )
        kept = np.flatnonzero(within_cap(fused, detections, FULL_IMAGE))
        return clusters, kept, fused[kept]

    def _clusters(self, detections: Detections) -> Clusters:
        rows = detections if self.weight.all() else detections[self.weight[detections.source] > 0]
        line, size = self.lines[rows.source].T, _size(rows.xywh, self.usual_size)
        score = sigmoid(line[0] * soft_clip(logit(rows.score)) + line[1] * size + line[2])
        rows = replace(rows, score=score, xywh=_unbiased(rows, self.bias))
        weight = (
            np.exp(self.box_weight[rows.source, 0] + self.box_weight[rows.source, 1] * size)
            * score**self.box_power
        )
        cluster_of, xyxy = cluster(rows, weight, CLUSTER_IOU, exclusive=True)
        member = np.full((len(xyxy), len(self.weight)), -1)
        member[cluster_of, rows.source] = np.arange(len(rows))
        fused = replace(rows[leaders(cluster_of, score)], xywh=xyxy_to_xywh(xyxy))
        return Clusters(rows, member, np.append(score, 0)[member], fused)

    def _presence(self, clusters: Clusters) -> Floats:
        """(M, S) how far each source's word counts. Silence on a busy image means that it was not run."""
        rows, sources = clusters.rows, len(self.weight)
        images, slot = np.unique(rows.image, return_inverse=True)
        flat = np.bincount(slot * sources + rows.source, rows.score + 1e-9, len(images) * sources)
        mass = flat.reshape(-1, sources)
        heard = np.where(mass > 0, 1, 1 / (1 + mass.max(axis=1, keepdims=True, initial=0) ** 2))
        counts = heard[np.searchsorted(images, clusters.fused.image)] * self.knows[clusters.fused.label]
        return np.maximum(counts, clusters.member >= 0)

    def _mean(self, clusters: Clusters) -> Floats:
        return clusters.votes @ self.weight / (self._presence(clusters) @ self.weight + 1e-12)

    def _columns(self, clusters: Clusters, kept: Ints, fused: Detections) -> dict[str, Floats]:
        rows, member, score = clusters.rows, clusters.member[kept], clusters.score[kept]
        present, sides = member >= 0, np.maximum(fused.xywh[:, None, 2 + AXIS], 1e-9)
        offset = ((rows.xyxy[member] - fused.xyxy[:, None]) * OUTWARD / sides).clip(-1, 1) * present[
            ..., None
        ]
        say = present * self.weight
        agreement = clusters.agreement[kept]

        # Each source's best other box there: of the same class, and of another.
        near, row, overlap = overlapping_pairs(
            fused.image, fused.xywh, rows.image, rows.xywh, min_iou=NEARBY_IOU
        )
        source, nearby = rows.source[row], np.zeros((len(fused), len(self.weight), 2))
        place = (near * len(self.weight) + source) * 2 + (rows.label[row] != fused.label[near])
        np.maximum.at(nearby.reshape(-1), place, rows.score[row] * overlap * (member[near, source] != row))
        columns = {
            "fuse_share": say.sum(axis=1),
            "fuse_best": logit(score.max(axis=1)),
            "fuse_agreement": (agreement * score) @ self.weight,
            "fuse_spread": np.einsum("ms,mse->me", say, np.abs(offset))
            / (say.sum(axis=1, keepdims=True) + 1e-9),
            "fuse_same_class": nearby[..., 0] @ self.weight,
            "fuse_other_class": nearby[..., 1] @ self.weight,
        }
        for s in self.described:
            columns |= {
                f"fuse_{s}_score": np.sqrt(score[:, s]),
                f"fuse_{s}_share": score[:, s] / (score.sum(axis=1) + 1e-12),
                f"fuse_{s}_iou": agreement[:, s],
                f"fuse_{s}_same_class": nearby[:, s, 0],
                f"fuse_{s}_other_class": nearby[:, s, 1],
                f"fuse_{s}_offset": offset[:, s],
            }
        return {name: column.astype(np.float32) for name, column in columns.items()}


def _size(xywh: Floats, usual: float) -> Floats:
    """The log of a box's side, over the usual one."""
    return ((np.log(xywh[:, 2] * xywh[:, 3] + 1e-12) - usual) / 2).clip(-2.5, 2.5)


def _alone(truth: GroundTruth, rows: Detections, usual_size: float) -> tuple[Floats, Floats, float, Any]:
    """One source's line, bias and worth, and the matches that it expects in each class."""
    rate, counts = match_rate(truth, rows)
    if not rate.any():
        return np.array([1.0, 0, -10]), np.zeros(4), 0.0, np.zeros(len(truth.classes))
    inputs, objects = (
        np.array([soft_clip(logit(rows.score)), _size(rows.xywh, usual_size)]),
        truth[~truth.crowd],
    )
    sample, weight = thin(np.sqrt(rows.score + 1e-6), MOST_ROWS, 0)
    line = fit_linear(inputs[:, sample], rate[sample], (counts[sample] + 1e-9) * weight)
    score, matched = sigmoid(line[:2] @ inputs + line[2]), rows[rate > 0]
    error = edge_errors(matched.xywh, objects.xywh[nearest(objects, matched)[0]])
    bias = np.median(error, axis=0) * len(error) / (len(error) + BIAS_PRIOR)
    return line, bias, float(score @ rate), np.bincount(rows.label, score, len(truth.classes))


def _unbiased(rows: Detections, bias: Floats) -> Floats:
    """No box grows past the furthest that any source reaches in its image, which may be the image's edge."""
    images, slot = np.unique(rows.image, return_inverse=True)
    reach, xywh = np.full((2, len(images)), -np.inf), shifted(rows.xywh, bias[rows.source])
    for axis in range(2):
        np.maximum.at(reach[axis], slot, rows.xywh[:, axis] + rows.xywh[:, axis + 2])
    xywh[:, 2:] = np.minimum(xywh[:, 2:], reach.T[slot] - xywh[:, :2])
    return xywh
