"""Following one image's boxes through a chain's stages."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from odgcn_cli.refiner.chain import Chain, run
from odgcn_cli.refiner.stage import Context, Reason
from odgcn_cli.structures import Detections
from odgcn_cli.structures.boxes import iou


@dataclass(frozen=True)
class State:
    label: int
    score: float
    xywh: tuple[float, ...]


@dataclass(frozen=True)
class Step:
    stage: str
    before: State | None  # None where the stage added the row
    after: State | None  # None where it dropped the row
    reasons: tuple[Reason, ...]  # strongest first


@dataclass
class Story:
    """One output row's, or one dropped row's. Only stages that changed the row have a step."""

    row: int
    first: State | None
    last: State | None
    steps: list[Step] = field(default_factory=list)


def trace(chain: Chain, detections: Detections, context: Context, names: Sequence[str]) -> list[Story]:
    """`detections` is one image's ranked rows."""
    stories = [Story(row, state, state) for row, state in _states(detections)]
    for stage in chain.stages:
        reasons_of = stage.explain(detections, context, names)
        detections = run(stage.apply, detections, context)
        now = {(row, state.label): state for row, state in _states(detections)}
        alive = [(story, story.last) for story in stories if story.last]
        heirs = [now.pop((story.row, last.label), None) for story, last in alive]
        for (story, last), heir in zip(alive, heirs, strict=True):
            if heir is None and not stage.adds_rows:  # its class may have changed
                heir = next((now.pop(key) for key in list(now) if key[0] == story.row), None)
            if heir is None and stage.merges_rows:
                story.last = story.first = None  # it lives on in its cluster's row
            elif heir != last:
                reasons = (
                    reasons_of.get((story.row, heir.label), []) if heir else _dropped(last, detections, names)
                )
                story.steps.append(Step(stage.name(), last, heir, _strongest_first(reasons)))
                story.last = heir
        for key, state in now.items():
            step = Step(stage.name(), None, state, _strongest_first(reasons_of.get(key, [])))
            stories.append(Story(key[0], None, state, [step]))
    if chain.scale:
        rescaled = {(row, state.label): state for row, state in _states(chain.rescaled(detections))}
        for story in stories:
            if story.last:
                before, story.last = story.last, rescaled[story.row, story.last.label]
                story.steps.append(Step("scale", before, story.last, ()))
    return [story for story in stories if story.first or story.last]


def _states(detections: Detections) -> list[tuple[int, State]]:
    columns = zip(
        detections.label.tolist(),
        detections.score.tolist(),
        map(tuple, detections.xywh.tolist()),
        strict=True,
    )
    return list(zip(detections.row.tolist(), (State(*row) for row in columns), strict=True))


def _dropped(state: State, left: Detections, names: Sequence[str]) -> list[Reason]:
    overlap = iou(np.array(state.xywh), left.xywh) * (left.label == state.label) * (left.score >= state.score)
    if not overlap.any():
        return []
    return [Reason(f"overlaps a stronger {names[state.label]} (IoU {overlap.max():.2f})", 0.0)]


def _strongest_first(reasons: list[Reason]) -> tuple[Reason, ...]:
    return tuple(sorted(reasons, key=lambda reason: -abs(reason.effect)))
