"""Gain against time: the table, the plot and the sentence of `train --budget`."""

import math
from dataclasses import replace

from odgcn_cli.evaluation.budget import Budget
from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.report.charts import LEFT, RIGHT, Chart, _chart, _ticks
from odgcn_cli.report.wording import Table, points, signed

LITTLE_GAIN = 0.015
STYLES = {"views": "after dashed dots", "model": "after dots", "alternative": "before dots"}


def table(budget: Budget) -> Table:
    rows = [
        [
            choice.name,
            f"{choice.cost:.2f}" if choice.cost else "",
            f"{choice.time:.2f}",
            signed(choice.gain),
            points(choice.F1),
            f"{choice.threshold:.2f}",
        ]
        for choice in budget.choices
    ]
    return Table(["", "Cost", "Time", "AP gain", "Best F1", "At score"], rows)


def note(summary: Summary) -> str | None:
    budget = summary.budget
    if budget and budget.choices:
        chosen = f"chose {' and '.join(budget.chosen)}" if budget.chosen else "found no view worth its time"
        return (
            f"--budget {budget.limit:g} {chosen}. The table is of the {budget.images:,} images that views "
            "were tried on. Cost is counted and time is measured, both as multiples of the detector's."
        )
    if budget and budget.limit < 2 and summary.gain and summary.gain.AP < LITTLE_GAIN:
        return (
            "For a larger gain, try --budget 2: the detector also looks at a mirrored or resized copy of "
            "each image, in up to twice its time, and the boxes are fused."
        )
    return None


def chart(budget: Budget) -> Chart:
    longest = math.ceil(max(choice.time for choice in budget.choices))
    spots = [(choice.kind, (choice.time / longest, 100 * choice.gain)) for choice in budget.choices]
    lines = [(STYLES["views"], sorted(spot for kind, spot in spots if kind in ("detector", "views")))]
    lines += [(STYLES[kind], [spot]) for kind, spot in spots if kind in ("alternative", "model")]
    caption = "Joined: views, fused and no more. Alone in their colour: the model. Others: the alternatives."
    ticks = _ticks([gain for _, (_, gain) in spots])
    drawn = _chart("Gain against time", caption, "Time (the detector's is 1)", "AP points", ticks, lines)
    times = range(0, longest + 1, math.ceil(longest / 8))
    return replace(drawn, x_ticks=[(round(LEFT + t / longest * (RIGHT - LEFT), 1), str(t)) for t in times])
