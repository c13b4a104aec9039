"""The peer for fusion: the ensemble-boxes package, and a search for its best settings.

python -m benchmarks.wbf A.json B.json ... OUT.json     fuses files as a user's script would
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ensemble_boxes import weighted_boxes_fusion

Rows = list[dict[str, Any]]
MARGIN, CANVAS = 1000, 10_000  # the package clips to 0..1, which would cut boxes that overhang


class Settings(NamedTuple):
    weights: tuple[float, ...] | None = None
    iou_thr: float = 0.55
    skip_box_thr: float = 0.0
    conf_type: str = "avg"


def fuse(sources: list[Rows], settings: Settings) -> Rows:
    weights = settings.weights or (1.0,) * len(sources)
    sources = [rows for rows, weight in zip(sources, weights, strict=True) if weight]
    options = settings._asdict() | {"weights": [weight for weight in weights if weight]}
    by_image, fused = defaultdict(lambda: [[[] for _ in sources] for _ in range(3)]), []
    for n, rows in enumerate(sources):
        for row in rows:
            (x, y, w, h), (boxes, scores, labels) = row["bbox"], by_image[row["image_id"]]
            boxes[n].append([(edge + MARGIN) / CANVAS for edge in (x, y, x + w, y + h)])
            scores[n].append(row["score"])
            labels[n].append(row["category_id"])
    for image, lists in by_image.items():
        boxes, scores, labels = weighted_boxes_fusion(*lists, **options)
        xywh = np.hstack([boxes[:, :2] * CANVAS - MARGIN, (boxes[:, 2:] - boxes[:, :2]) * CANVAS])
        fused += [
            {"image_id": image, "category_id": int(label), "bbox": box, "score": score}
            for box, score, label in zip(xywh.tolist(), scores.tolist(), labels, strict=True)
        ]
    return fused


def tuned(truth: Any, rows: Any, sources: int) -> Settings:
    """Coordinate search for the best AP on these rows.

    The package would take hours over this, so the search runs on odgcn's own clustering, with its formulas.
    """
    from dataclasses import replace
    from functools import cache

    from odgcn_cli.evaluation.scored import Scored
    from odgcn_cli.refiner.features.clusters import cluster, leaders
    from odgcn_cli.structures.arrays import rank_within
    from odgcn_cli.structures.boxes import xyxy_to_xywh

    @cache
    def ap(settings: Settings) -> float:
        weights = np.array(settings.weights)
        kept = rows[(rows.score >= settings.skip_box_thr) & (weights[rows.source] > 0)]
        if not len(kept):
            return 0.0
        kept = replace(kept, score=kept.score * weights[kept.source])
        cluster_of, xyxy = cluster(kept, kept.score, settings.iou_thr, exclusive=False)
        fused, seen = kept[leaders(cluster_of, kept.score)], np.zeros((len(xyxy), sources))
        seen[cluster_of, kept.source] = 1
        count, total, weight = (np.bincount(cluster_of, w) for w in (None, kept.score, weights[kept.source]))
        score = {
            "avg": total / count * np.minimum(count, np.count_nonzero(weights)),
            "max": fused.score,
            "box_and_model_avg": total / weight * (seen @ weights),
            "absent_model_aware_avg": total / (weight + (1 - seen) @ weights),
        }[settings.conf_type]
        fused = replace(fused, xywh=xyxy_to_xywh(xyxy), score=score)
        return Scored.of(truth, fused[rank_within(fused.image, score) < 100]).ap

    best = Settings((1.0,) * sources)
    choices = {
        "conf_type": ("avg", "max", "box_and_model_avg", "absent_model_aware_avg"),
        "iou_thr": (0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8),
        "skip_box_thr": (0.0, 0.01, 0.03, 0.1, 0.3),
    }
    for _ in range(2):
        for name, values in choices.items():
            best = max((best._replace(**{name: value}) for value in values), key=ap)
        for n in range(sources):
            weights = ((*best.weights[:n], w, *best.weights[n + 1 :]) for w in (1.0, 0.0, 0.5, 2.0, 4.0))
            best = max((best._replace(weights=each) for each in weights), key=ap)
    return best


if __name__ == "__main__":
    *inputs, output = map(Path, sys.argv[1:])
    output.write_text(json.dumps(fuse([json.loads(path.read_text()) for path in inputs], Settings())))
