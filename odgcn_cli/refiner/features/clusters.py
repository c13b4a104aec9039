"""Gathering the boxes that several sources give for one object.

N: rows. M: clusters. S: sources.
"""

from dataclasses import replace

import numpy as np

from odgcn_cli.structures import Bools, Detections, Floats, Ints
from odgcn_cli.structures.arrays import rank_within
from odgcn_cli.structures.boxes import xyxy_to_xywh
from odgcn_cli.structures.kernels import kernel, pair_iou

WBF_IOU = 0.55


def cluster(detections: Detections, weight: Floats, iou: float, exclusive: bool) -> tuple[Ints, Floats]:
    """(N,) each row's cluster, and (M, 4) the clusters' corners, as means by `weight`.

    Best score first, a row joins the cluster of its class whose box it overlaps most, by more than `iou`.
    With `exclusive`, a cluster takes one row from each source.
    """
    key, count = detections.image * (detections.label.max(initial=0) + 1) + detections.label, len(detections)
    xyxy = np.vstack([detections.xyxy, np.empty((count, 4))])  # the rows, and then room for the clusters
    taken = np.zeros((count, int(detections.source.max(initial=0)) + 1), bool)
    rows = (np.lexsort((-detections.score, key)), key, detections.source, weight + 1e-12)
    cluster_of = np.empty(count, np.int64)
    clusters = _cluster(*rows, iou, exclusive, xyxy, np.zeros(count), taken, cluster_of)
    return cluster_of, xyxy[count : count + clusters]


def leaders(cluster_of: Ints, score: Floats) -> Ints:
    """(M,) each cluster's best row."""
    best = np.full(cluster_of.max(initial=-1) + 1, -np.inf)
    np.maximum.at(best, cluster_of, score)
    rows, leader = np.flatnonzero(score == best[cluster_of])[::-1], np.empty(len(best), np.int64)
    leader[cluster_of[rows]] = rows
    return leader


def within_cap(fused: Detections, given: Detections, least: int) -> Bools:
    """An image keeps as many rows as its fullest source had, or `least` if that is more."""
    images, slot = np.unique(given.image, return_inverse=True)
    sources = int(given.source.max(initial=0)) + 1
    counts = np.bincount(slot * sources + given.source, minlength=len(images) * sources)
    cap = np.maximum(counts.reshape(-1, sources).max(axis=1, initial=0), least)
    return rank_within(fused.image, fused.score) < cap[np.searchsorted(images, fused.image)]


def weighted_boxes_fusion(detections: Detections, sources: int) -> Detections:
    """Solovyev, Wang and Gabruseva's, with the defaults of their ensemble-boxes package."""
    cluster_of, xyxy = cluster(detections, detections.score, WBF_IOU, exclusive=False)
    count = np.bincount(cluster_of)
    score = np.bincount(cluster_of, detections.score) / np.maximum(count, sources)
    return replace(detections[leaders(cluster_of, detections.score)], xywh=xyxy_to_xywh(xyxy), score=score)


@kernel
def _cluster(
    order: Ints,
    key: Ints,
    source: Ints,
    weight: Floats,
    iou: float,
    exclusive: bool,
    xyxy: Floats,
    total: Floats,
    taken: Bools,
    cluster_of: Ints,
) -> int:
    rows, first, clusters = len(order), 0, 0
    for n in range(rows):
        i = order[n]
        if n and key[i] != key[order[n - 1]]:
            first = clusters
        best, best_iou = clusters, iou
        for m in range(first, clusters):
            overlap = pair_iou(xyxy, i, rows + m)
            if overlap > best_iou and not (exclusive and taken[m, source[i]]):
                best, best_iou = m, overlap
        if best == clusters:
            clusters += 1
            for e in range(4):
                xyxy[rows + best, e] = xyxy[i, e]
        cluster_of[i], taken[best, source[i]] = best, True
        total[best] += weight[i]
        for e in range(4):
            xyxy[rows + best, e] += (xyxy[i, e] - xyxy[rows + best, e]) * weight[i] / total[best]
    return clusters
