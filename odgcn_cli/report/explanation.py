"""Views of what the stages did to one image's boxes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.refiner.explain.trace import State, Step, Story
from odgcn_cli.report.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image

REASONS, LEAST_EFFECT = 3, 0.05


def strongest(stories: Sequence[Story], most: int) -> list[Story]:
    """The rows that score best before or after, in the order of the output."""

    def score(state: State | None) -> float:
        return state.score if state else 0.0

    chosen = sorted(stories, key=lambda story: -max(score(story.first), score(story.last)))[:most]
    return sorted(chosen, key=lambda story: -score(story.last))


def describe(stories: Sequence[Story], names: Sequence[str]) -> str:
    lines = []
    for number, story in enumerate(stories, 1):
        state = story.first or story.last
        assert state
        box = ", ".join(f"{value:.4g}" for value in state.xywh)
        origin = f"row {story.row + 1:,}" if story.first else f"the box of row {story.row + 1:,}"
        lines += ["", f"{number}. {_change(story.first, story.last, names)}   {origin}, xywh [{box}]"]
        for step in story.steps:
            lines.append(f"   {step.stage:<9} {_step(step, names)}")
            for reason in step.reasons[:REASONS]:
                if step.after is None:
                    lines.append(f"{'':13}{reason.text}")
                elif abs(reason.effect) >= LEAST_EFFECT or reason is step.reasons[0]:
                    lines.append(f"{'':13}{reason.effect:+.2f}  {reason.text}")
    return "\n".join(map(printable, lines))


def picture(
    image: Image, stories: Sequence[Story], names: Sequence[str], convention: FileConvention
) -> Image:
    """Before and after, numbered as in `describe`. Added rows share a box, and are amber."""
    from odgcn_cli.report.pictures import AMBER, BLUE, Box, side_by_side

    coordinates = convention.coordinates(image.size)

    def boxes(states: list[State | None]) -> list[Box]:
        return [
            Box(
                coordinates.to_pixels(np.array([s.xywh]), np.array([0]))[0].tolist(),
                f"{n}. {names[s.label]} {s.score:.2f}",
                BLUE if story.first else AMBER,
            )
            for n, (story, s) in enumerate(zip(stories, states, strict=True), 1)
            if s
        ]

    return side_by_side(image, boxes([s.first for s in stories]), boxes([s.last for s in stories]))


def _change(before: State | None, after: State | None, names: Sequence[str]) -> str:
    old = f"{names[before.label]} {before.score:.3g}" if before else "added"
    if after is None:
        return f"{old} -> dropped"
    same_class = before and before.label == after.label
    return f"{old} -> {'' if same_class else names[after.label] + ' '}{after.score:.3g}"


def _step(step: Step, names: Sequence[str]) -> str:
    before, after, parts = step.before, step.after, []
    if not (before and after) or (before.label, before.score) != (after.label, after.score):
        parts.append(_change(before, after, names))
    if before and after and before.xywh != after.xywh:
        x, y, width, height = np.subtract(after.xywh, before.xywh)
        shifts = zip(("left", "top", "right", "bottom"), (x, y, x + width, y + height), strict=True)
        parts.append("edges moved: " + ", ".join(f"{edge} {shift:+.2g}" for edge, shift in shifts))
    return "; ".join(parts)
