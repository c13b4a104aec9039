"""The `hkrm` stage: scores, boxes and alternative classes from the pixels, through an HKRM head.

It also leaves its findings on the rows, as evidence and class scores, for the stages after it.
torch is imported only when the stage is fitted or run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

import graphs
from odgcn_cli.refiner.boxes import TYPICAL_ERROR, moved
from odgcn_cli.refiner.logistic import logit, sigmoid
from odgcn_cli.refiner.stage import Context, Lesson, Reason, Stage
from odgcn_cli.structures import Detections, Floats, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.heads import Judgement, Member


class HKRM(Stage, frozen=True):
    can_change_only_scores = True
    needs_pixels = True

    graphs: tuple[str, ...]  # the kinds that routed its explicit modules
    spatial: bool
    weights: tuple[dict[str, Floats], ...]  # of each member
    blend: Floats
    trust_in_edges: float

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        from odgcn_cli.refiner.pixels import fitting

        options, known = lesson.options, _knowledge(lesson)
        assert lesson.context.pixels
        spatial = "spatial" in options.modules
        fitted = fitting.fit(lesson, lesson.context.pixels, [graph.weights for graph in known], spatial)
        if fitted is None:
            return None
        weights = [{k: v.cpu().numpy() for k, v in member.state_dict().items()} for member in fitted.members]
        trust = fitted.trust_in_edges if options.moves_boxes else 0.0
        return cls(tuple(graph.kind for graph in known), spatial, tuple(weights), fitted.blend, trust)

    def apply(self, found: Detections, context: Context) -> Detections:
        return self._changed(found, self._judge(found, context, self._members), context)

    def rehearse(self, found: Detections, context: Context, groups: Ints) -> Detections:
        """Each image through the one member that did not see it: the others know it by heart."""
        from odgcn_cli.refiner.pixels.examples import member_of

        member = member_of(found.image, groups)
        parts = ((found[member == k], self._members[k]) for k in np.unique(member))
        return Detections.join(
            [self._changed(rows, self._judge(rows, context, [one]), context) for rows, one in parts]
        )

    def explain(
        self, found: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        said = self._judge(found, context, self._members)
        # From the middle of the image's rows, since the probes' outputs have no natural zero.
        looks = (said.scalars[:, 1:] - np.median(said.scalars[:, 1:], axis=0)) @ self.blend[1:-1]
        rest = said.log_odds - logit(found.score) - looks - said.correction
        explained = {}
        for i, (source, label) in enumerate(zip(found.source.tolist(), found.label.tolist(), strict=True)):
            best = f"the pixels look most like {names[said.alt_label[i, 0]]} ({said.alt_score[i, 0]:.2f})"
            explained[source, label] = [
                Reason(best, float(looks[i])),
                Reason("the image's other regions", float(said.correction[i])),
                Reason("how often such scores are right", float(rest[i])),
            ]
        return explained

    @cached_property
    def _members(self) -> list["Member"]:
        import torch

        from odgcn_cli.refiner.pixels.fitting import build

        first = self.weights[0]
        features, classes = len(first["probe.mean"]) // 2, len(first["probe.match.weight"])
        unused = [np.zeros((1, 1))] * len(self.graphs)  # only training reads the graphs
        members = build(features, classes, unused, self.spatial, seed=0)
        for member, weights in zip(members, self.weights, strict=True):
            member.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        return members

    def _judge(self, found: Detections, context: Context, members: Sequence["Member"]) -> "Judgement":
        from odgcn_cli.refiner.pixels.heads import judge

        assert context.pixels
        return judge(found, context.pixels, members, self.blend)

    def _changed(self, found: Detections, said: "Judgement", context: Context) -> Detections:
        shift, log_doubt = said.edges[..., 0], said.edges[..., 1]
        quality = (log_doubt.sum(axis=1), log_doubt.max(axis=1), np.abs(shift).sum(axis=1))
        trust = self.trust_in_edges
        return replace(
            found,
            xywh=moved(found, trust * TYPICAL_ERROR * shift, context.priors) if trust else found.xywh,
            score=sigmoid(said.log_odds),
            alt_label=np.hstack([found.alt_label, said.alt_label]),
            alt_score=np.hstack([found.alt_score, said.alt_score]),
            evidence=np.column_stack([said.scalars, said.correction, *quality]),
        )


def _knowledge(lesson: Lesson) -> list[graphs.Graph]:
    """The graphs for the explicit modules: the user's, or else COCO's, or else counted in the lesson."""
    truth, options = lesson.truth, lesson.options
    names, objects, known = truth.classes.names, truth[~truth.crowd], []
    for kind in ("attribute", "relationship"):
        if kind in options.modules:
            given = [graph for graph in options.graphs if graph.kind == kind]
            default = None if given else graphs.bundled_for(kind, names)
            if default is None and not given and kind == "relationship":
                default = graphs.relationships_from_boxes(names, objects.image, objects.label, objects.xywh)
            known += given if default is None else [default]
    return known
