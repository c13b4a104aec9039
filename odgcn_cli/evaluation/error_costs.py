"""The kinds of error, and the AP that each one costs, after TIDE (Bolya et al., 2020).

N: rows. G: labelled boxes. T: IoU thresholds.
"""

from dataclasses import replace

import numpy as np

from odgcn_cli.evaluation.average_precision import Ranking
from odgcn_cli.evaluation.matching import IOU_THRESHOLDS, Matcher, Matches, nearest
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.structures import Bools, Floats, Ints

KINDS = ("right", "class", "location", "duplicate", "background")


def error_kinds(scored: Scored) -> Ints:
    """(N,) positions in KINDS."""
    return _classify(scored)[0]


def error_costs(scored: Scored) -> dict[str, float]:
    """The AP that fixing one kind alone would add, largest first. All rows count, whatever their score."""
    truth, rows, matches = scored.truth, scored.detections, scored.matches
    kind, target, overlap = _classify(scored)
    wrong = {name: (kind == n) & ~matches.ignored[:, 0] for n, name in enumerate(KINDS) if n}
    found = np.asarray(Matcher(truth, rows).match()[1].any(axis=1))  # (G,)
    present = truth.class_counts() > 0

    def class_ap(
        verdicts: Matches, ranking: Ranking = scored.ranking, objects: Bools | None = None
    ) -> Floats:
        return np.nan_to_num(ranking.class_ap(verdicts, objects)[0][present])

    def without(dropped: Bools) -> Matches:  # a duplicate at IoU 0.5 may be the hit at a stricter one
        return Matches(matches.hit.copy(), matches.ignored | (dropped[:, None] & ~matches.hit))

    def repaired(name: str) -> Floats:
        """The best such row on each object that is still to find is put right, and the others are dropped."""
        candidates = np.flatnonzero(wrong[name] & ~found[target])
        candidates = candidates[np.argsort(-rows.score[candidates], kind="stable")]
        best = candidates[np.unique(target[candidates], return_index=True)[1]]
        verdicts = without(wrong[name])
        verdicts.hit[best] = True if name == "location" else overlap[best, None] >= IOU_THRESHOLDS
        verdicts.ignored[best] = ~verdicts.hit[best]
        if name == "location":
            return class_ap(verdicts)
        label = rows.label.copy()
        label[best] = truth.label[target[best]]
        return class_ap(verdicts, Ranking.of(truth, replace(rows, label=label)))

    seen = found.copy()
    seen[target[wrong["class"] | wrong["location"]]] = True
    start = class_ap(matches)
    fixed = {
        "loose": start[:, :1],
        "class": repaired("class"),
        "location": repaired("location"),
        "duplicate": class_ap(without(wrong["duplicate"])),
        "background": class_ap(without(wrong["background"])),
        "missed": class_ap(matches, objects=seen & ~truth.crowd),
    }
    costs = {name: max(float((ap - start).mean()), 0.0) for name, ap in fixed.items()}
    return dict(sorted(costs.items(), key=lambda item: -item[1]))


def _classify(scored: Scored) -> tuple[Ints, Ints, Floats]:
    """Each row's kind, the object that it is nearest to in that sense, and their IoU."""
    objects = np.flatnonzero(~scored.truth.crowd)
    (own, own_iou), (other, other_iou) = (
        nearest(scored.truth[objects], scored.detections, same_class) for same_class in (True, False)
    )
    tests = {
        "right": scored.right,
        "duplicate": own_iou >= 0.5,
        "class": other_iou >= 0.5,
        "location": own_iou >= 0.1,
    }
    kind = np.select(list(tests.values()), [KINDS.index(name) for name in tests], KINDS.index("background"))
    confused = kind == KINDS.index("class")
    target = np.append(objects, -1)[np.where(confused, other, own)]
    return kind, target, np.where(confused, other_iou, own_iou)
