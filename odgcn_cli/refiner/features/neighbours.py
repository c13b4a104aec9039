"""How each row stands to the other rows of its image.

N: rows, sorted by image and then by falling score. "Mine" and "theirs" are the shares of this box and of
the other that the two have in common.
"""

from dataclasses import dataclass

import numpy as np

from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.kernels import kernel, shared_area

NEIGHBOURS = 500  # a row is compared with this many of its image's best, so time stays linear in rows
NAMES = (
    # Stronger rows of the same class
    *("class_rank", "stronger_iou", "stronger_score", "stronger_weighted_iou"),
    *("stronger_mine", "stronger_theirs_sum", "stronger_mine_sum"),
    # Weaker rows of the same class
    *("weaker_iou", "weaker_score", "weaker_iou_sum", "weaker_mine", "weaker_theirs_sum", "weaker_count"),
    # Rows of other classes
    *("rival_score", "rival_sum", "other_iou", "other_weighted_iou", "other_mine", "other_theirs"),
    # Other objects of the same class
    *("peer_sum", "peer_best", "peer_apart", "peer_area", "peer_aspect", "peer_baseline"),
    # The weight of overlapping rows, of the same class and of any
    *("support_same", "support_any"),
)
(
    CLASS_RANK, STRONGER_IOU, STRONGER_SCORE, STRONGER_WEIGHTED, STRONGER_MINE, STRONGER_THEIRS_SUM,
    STRONGER_MINE_SUM, WEAKER_IOU, WEAKER_SCORE, WEAKER_IOU_SUM, WEAKER_MINE, WEAKER_THEIRS_SUM, WEAKER_COUNT,
    RIVAL_SCORE, RIVAL_SUM, OTHER_IOU, OTHER_WEIGHTED, OTHER_MINE, OTHER_THEIRS, PEER_SUM, PEER_BEST,
    PEER_APART, PEER_AREA, PEER_ASPECT, PEER_BASELINE, SUPPORT_SAME, SUPPORT_ANY,
) = range(len(NAMES))  # fmt: skip
SAME, ANY, NEAREST, SPREAD = range(4)


@dataclass(frozen=True)
class Neighbours:
    features: dict[str, Floats]  # each (N,)
    votes: Floats  # (N, 4, 4) by SAME..SPREAD and edge: where overlapping rows put it, in sides of this box


def compare_rows(detections: Detections, starts: Ints, sides: Floats, shape: Floats) -> Neighbours:
    table = np.zeros((len(detections), len(NAMES)), np.float32)
    votes = np.zeros((len(detections), 4, 4), np.float32)
    _compare(starts, detections.xyxy, sides, shape, detections.label, detections.score, table, votes)
    return Neighbours(dict(zip(NAMES, np.ascontiguousarray(table.T), strict=True)), votes)


@kernel
def _compare(
    starts: Ints,
    xyxy: Floats,
    sides: Floats,
    shape: Floats,
    label: Ints,
    score: Floats,
    table: Floats,
    votes: Floats,
) -> None:
    for k in range(len(starts) - 1):
        for i in range(starts[k], starts[k + 1]):
            f, vote = table[i], votes[i]
            area = sides[i, 0] * sides[i, 1]
            peers, nearest = 1e-9, 0.0
            for j in range(starts[k], min(starts[k + 1], starts[k] + NEIGHBOURS)):
                same, shared = label[i] == label[j], shared_area(xyxy, i, j)
                if j == i or not (same or shared > 0):
                    continue
                p, other_area, iou, mine, theirs = score[j], sides[j, 0] * sides[j, 1], 0.0, 0.0, 0.0
                if shared > 0:
                    iou, mine, theirs = (
                        shared / (area + other_area - shared),
                        shared / area,
                        shared / other_area,
                    )
                if shared == 0:
                    f[CLASS_RANK] += j < i
                elif not same:
                    if iou > 0.7:
                        f[RIVAL_SCORE] = max(f[RIVAL_SCORE], p)
                    if iou > 0.5:
                        f[RIVAL_SUM] += p
                    f[OTHER_IOU] = max(f[OTHER_IOU], iou)
                    f[OTHER_WEIGHTED] = max(f[OTHER_WEIGHTED], iou * p)
                    f[OTHER_MINE] = max(f[OTHER_MINE], mine * mine * p)
                    f[OTHER_THEIRS] = max(f[OTHER_THEIRS], theirs * theirs * p)
                elif j < i:
                    f[CLASS_RANK] += 1
                    if iou > f[STRONGER_IOU]:
                        f[STRONGER_IOU], f[STRONGER_SCORE] = iou, p
                    f[STRONGER_WEIGHTED] = max(f[STRONGER_WEIGHTED], iou * p)
                    f[STRONGER_MINE] = max(f[STRONGER_MINE], mine * p)
                    f[STRONGER_THEIRS_SUM] += theirs * p
                    f[STRONGER_MINE_SUM] += mine * p
                else:
                    if iou > f[WEAKER_IOU]:
                        f[WEAKER_IOU], f[WEAKER_SCORE] = iou, p
                    f[WEAKER_IOU_SUM] += iou * p
                    f[WEAKER_MINE] = max(f[WEAKER_MINE], mine * mine * p)
                    f[WEAKER_THEIRS_SUM] += theirs * theirs * p
                    f[WEAKER_COUNT] += iou > 0.5
                if same:
                    f[PEER_SUM] += p
                    f[PEER_BEST] = max(f[PEER_BEST], p)
                    if iou < 0.3:
                        peers += p
                        f[PEER_APART] = max(f[PEER_APART], p)
                        f[PEER_AREA] += p * (shape[i, 0] - shape[j, 0])
                        f[PEER_ASPECT] += p * (shape[i, 1] - shape[j, 1])
                        f[PEER_BASELINE] += p * abs(xyxy[i, 3] - xyxy[j, 3]) / sides[i, 1]
                if iou > 0.3:
                    weight = p * iou * iou
                    f[SUPPORT_SAME] += weight * same
                    f[SUPPORT_ANY] += weight
                    closest = same and iou * p > nearest
                    if closest:
                        nearest = iou * p
                    for e in range(4):
                        offset = (xyxy[j, e] - xyxy[i, e]) / sides[i, e & 1]
                        vote[SAME, e] += weight * offset * same
                        vote[ANY, e] += weight * offset
                        vote[SPREAD, e] += weight * abs(offset)
                        if closest:
                            vote[NEAREST, e] = offset
            for column in (PEER_AREA, PEER_ASPECT, PEER_BASELINE):
                f[column] /= peers
            for e in range(4):  # the row votes for where it is, with its own score
                vote[SAME, e] /= f[SUPPORT_SAME] + score[i] + 1e-9
                vote[ANY, e] /= f[SUPPORT_ANY] + score[i] + 1e-9
                vote[SPREAD, e] /= f[SUPPORT_ANY] + 1e-9
