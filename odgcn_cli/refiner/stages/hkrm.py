"""The `hkrm` stage: scores, boxes and alternative classes from the pixels, through an HKRM head.

It also leaves its outputs on the rows, as extra columns and class scores, for the stages after it.
torch is imported only when the stage is fitted or run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from graphs import KINDS
from odgcn_cli.knowledge.defaults import graph_for
from odgcn_cli.refiner.features.scene import Scene
from odgcn_cli.refiner.learners.logistic import logit, sigmoid
from odgcn_cli.refiner.pixels.packing import Weights, pack, unpack
from odgcn_cli.refiner.pixels.spec import MODULES
from odgcn_cli.refiner.stage import Context, Reason, Stage, TrainSet
from odgcn_cli.refiner.stages.boxes import TYPICAL_ERROR, moved
from odgcn_cli.structures import Detections, Floats, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.heads import Head, HeadOutput

COLUMNS = tuple(
    f"pixel_{name}"
    for name in (
        *("old_score", "class_log_probability", "class_margin", "class_logit", "objectness", "match"),
        *("log_presence", "presence", "prototype_log_probability", "prototype_margin", "prototype_logit"),
        *("correction", "edge_doubt", "worst_edge_doubt", "edge_shift"),
    )
)


class HKRM(Stage, frozen=True):
    purpose = "rescores and moves boxes from the pixels"
    calibrates = True
    needs_pixels = True

    graphs: tuple[str, ...]  # the kinds that routed its explicit modules
    spatial: bool
    weights: tuple[Weights, ...]  # of each head, packed
    blend: Floats
    trust_in_edges: float

    @classmethod
    def fit(
        cls, train_set: TrainSet, *, modules: Sequence[str] = MODULES, move_boxes: bool = True
    ) -> Self | None:
        from odgcn_cli.refiner.pixels import fitting

        assert train_set.context.pixels
        labels = train_set.context.pixels.all_labels(train_set.truth)
        wanted = (graph_for(kind, labels, train_set.graphs) for kind in KINDS if kind in modules)
        known = [graph for graph in wanted if graph is not None]
        spatial = "spatial" in modules
        fitted = fitting.fit(train_set, train_set.context.pixels, [graph.weights for graph in known], spatial)
        if fitted is None:
            return None
        weights = [{k: v.cpu().numpy() for k, v in head.state_dict().items()} for head in fitted.heads]
        if fitted.heads[0].reasoner is None:
            known, spatial = [], False
        trust = fitted.trust_in_edges if move_boxes else 0.0
        return cls(tuple(graph.kind for graph in known), spatial, pack(weights), fitted.blend, trust)

    def apply(self, detections: Detections, context: Context) -> Detections:
        return self._updated(detections, self._run_heads(detections, context, self._heads), context)

    def transform_out_of_fold(self, detections: Detections, context: Context, groups: Ints) -> Detections:
        """Each image through the one head that did not see it: the others were fitted on it."""
        from odgcn_cli.refiner.pixels.examples import head_of

        head = head_of(detections.image, groups)
        parts = ((detections[head == k], self._heads[k]) for k in np.unique(head))
        return Detections.join(
            [self._updated(rows, self._run_heads(rows, context, [one]), context) for rows, one in parts]
        )

    def explain(
        self, detections: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        output = self._run_heads(detections, context, self._heads)
        # From the middle of the image's rows, since the probes' outputs have no natural zero.
        appearance = (output.scalars[:, 1:] - np.median(output.scalars[:, 1:], axis=0)) @ self.blend[1:-1]
        rest = output.log_odds - logit(detections.score) - appearance - output.correction
        explained = {}
        for i, (row, label) in enumerate(np.column_stack([detections.row, detections.label]).tolist()):
            best = f"the pixels look most like {names[output.alt_label[i, 0]]} ({output.alt_score[i, 0]:.2f})"
            explained[row, label] = [
                Reason(best, float(appearance[i])),
                *(
                    [Reason("the image's other regions", float(output.correction[i]))]
                    if self._reasons
                    else []
                ),
                Reason("how often such scores are right", float(rest[i])),
            ]
        return explained

    @property
    def _reasons(self) -> bool:
        return any(name.startswith("reasoner.") for name in self.weights[0])

    @cached_property
    def _heads(self) -> list[Head]:
        import torch

        from odgcn_cli.refiner.pixels.fitting import build

        first = self.weights[0]
        features, classes = len(first["probe.mean"]) // 2, len(first["probe.match.weight"])
        unused = [np.zeros((1, 1))] * len(self.graphs)  # only training reads the graphs
        heads = build(features, classes, unused, self.spatial, seed=0)
        for head, weights in zip(heads, unpack(self.weights), strict=True):
            if not self._reasons:
                head.reasoner = None
            head.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        return heads

    def _run_heads(self, detections: Detections, context: Context, heads: Sequence[Head]) -> HeadOutput:
        from odgcn_cli.refiner.pixels.heads import run_heads

        assert context.pixels
        return run_heads(detections, context.pixels, heads, self.blend)

    def _updated(self, detections: Detections, output: HeadOutput, context: Context) -> Detections:
        shift, log_doubt = output.edges[..., 0], output.edges[..., 1]
        quality = (log_doubt.sum(axis=1), log_doubt.max(axis=1), np.abs(shift).sum(axis=1))
        xywh, step = detections.xywh, self.trust_in_edges * TYPICAL_ERROR
        if self.trust_in_edges:
            xywh = moved(Scene(detections, context.priors), slice(None), step * shift)
        return replace(
            detections,
            xywh=xywh,
            score=sigmoid(output.log_odds),
            alt_label=np.hstack([detections.alt_label, output.alt_label]),
            alt_score=np.hstack([detections.alt_score, output.alt_score]),
            extra=detections.extra
            | dict(zip(COLUMNS, (*output.scalars.T, output.correction, *quality), strict=True)),
        )
