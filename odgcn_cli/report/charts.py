"""The page's line charts, laid out for inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from odgcn_cli.evaluation.diagnostics import Diagnostics
from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.report.wording import points

LEFT, RIGHT, TOP, BOTTOM = 46, 388, 10, 240  # the plot's edges, in a 400 x 280 view
SIDES = ("before", "after")


@dataclass(frozen=True)
class Line:
    style: str  # CSS classes
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    figure: str = ""  # a number that sums the chart up


def precision_recall(summary: Summary) -> list[Chart]:
    tables = [side.precision for side in summary.sides]  # each (T, R)
    curves = [
        (f"{side} {style}", [(r / 100, 100 * p) for r, p in enumerate(curve.tolist())])
        for side, table in zip(SIDES, tables, strict=False)
        for style, curve in (("dashed", table[0]), ("", table.mean(axis=0)))
    ]
    caption = "Mean over classes. Solid: IoU 0.50 to 0.95, whose area is AP. Dashed: IoU 0.5."
    charts = [_chart("Precision and recall", caption, "Recall", "Precision (%)", range(0, 101, 25), curves)]
    if len(tables) == 2:
        change = (100 * (tables[1] - tables[0]).mean(axis=0)).tolist()
        curve = [(r / 100, p) for r, p in enumerate(change)]
        lines = [
            ("after area", [(0.0, 0.0), *curve, (1.0, 0.0)]),
            ("guide", [(0.0, 0.0), (1.0, 0.0)]),
            ("after", curve),
        ]
        caption = "The gap between the solid curves. Its mean is the change in AP."
        charts.append(_chart("Change in precision", caption, "Recall", "Points", _ticks(change), lines))
    return charts


def calibration(numbers: Diagnostics) -> list[Chart]:
    bins, errors = numbers.calibration, numbers.calibration_error

    def chart(title: str, caption: str, field: str) -> Chart:
        lines = [(f"{side} dots", [(b.score, 100 * getattr(b, field)) for b in bins[side]]) for side in bins]
        diagonal = ("guide dashed", [(0.0, 0.0), (1.0, 100.0)])
        drawn = _chart(
            title, caption, "Score", "Boxes that are right (%)", range(0, 101, 25), [diagonal, *lines]
        )
        gaps = (points(getattr(errors[side], field)) + f" {side}" * (len(bins) > 1) for side in errors)
        return replace(drawn, figure=f"Calibration error (ECE), in points: {', '.join(gaps)}")

    if not any(bins.values()):
        return []
    return [
        chart(
            "Calibration at IoU 0.5", "On the diagonal, a score is the chance that the box is right.", "right"
        ),
        chart(
            "Calibration at IoU 0.50 to 0.95",
            "The same, averaged over AP's ten IoU thresholds.",
            "match_rate",
        ),
    ]


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that span the values and zero."""
    low, high = min(0, *values), max(0.1, *values)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _chart(
    title: str,
    caption: str,
    x_label: str,
    y_label: str,
    y_ticks: Sequence[float],
    lines: Iterable[tuple[str, Sequence[tuple[float, float]]]],
) -> Chart:
    """x runs from 0 to 1, and y from the first tick to the last."""

    def across(x: float) -> float:
        return round(LEFT + x * (RIGHT - LEFT), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (BOTTOM - TOP), 1)

    return Chart(
        title,
        caption,
        x_label,
        y_label,
        [(across(n / 5), f"{n / 5:g}") for n in range(6)],
        [(up(y), f"{y:g}") for y in y_ticks],
        [Line(style, [(across(x), up(y)) for x, y in line]) for style, line in lines],
    )
