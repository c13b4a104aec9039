"""The sentences and tables that the terminal and the HTML page share. Figures are shown in points."""

from dataclasses import dataclass
from typing import Literal

from odgcn_cli.evaluation.deployment import Deployment, OperatingPoint
from odgcn_cli.evaluation.summary import FEWEST_IMAGES, Fusion, Summary

Tone = Literal["good", "bad", "neutral"]
IDLE_SOURCE = 0.001  # of AP
POINT_HEADER = ["Threshold", "Precision", "Recall", "F1", "FP/image"]
ERRORS = {
    "class": ("Wrong class", "a box on an object of another class"),
    "location": ("Misplaced", "the right class, but IoU 0.1 to 0.5"),
    "duplicate": ("Duplicate", "a box on an object already found"),
    "background": ("Background", "any other wrong box"),
    "missed": ("Missed", "an object that no box finds"),
    "loose": ("Loose fit", "right at IoU 0.5, but not at stricter ones"),
}


@dataclass(frozen=True)
class Statement:
    headline: str
    detail: str
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def points(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.2f}"


def signed(fraction: float | None) -> str:
    if fraction is None:
        return "n/a"
    return f"{100 * fraction:+.2f}" if round(100 * fraction, 2) else "0.00"


def score(threshold: float) -> str:
    return f"{threshold:.6g}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}{'es' if noun[-1] in 'sx' else 's'}"


def scope(summary: Summary) -> str:
    cap = "an image" if summary.protocol == "LVIS" else "for each class of an image"
    classes = sum(row.objects > 0 for row in summary.classes)
    return (
        f"{count(summary.images, 'held-out image' if summary.held_out else 'image')}, "
        f"{count(summary.objects, 'object')} of {count(classes, 'class')}. "
        f"{summary.protocol} rules, at most {count(summary.max_dets, 'box')} {cap}."
    )


def nothing_kept(summary: Summary) -> bool:
    """Whether `train` saved a model that changes nothing, whatever it measured."""
    return bool(summary.stages) and all(stage.gain is None for stage in summary.stages)


def verdict(summary: Summary) -> Statement:
    before, after = summary.value(summary.before), summary.value(summary.after)
    name, gain = summary.measure, summary.gain
    opening = name[0].upper() + name[1:]
    if after is None or gain is None:
        return Statement(f"{opening} {points(before)}", f"From {count(summary.rows_before, 'row')}.")
    moved = f"{opening} goes from {points(before)} to {points(after)}"
    moved += " on held-out images" if summary.held_out else ""
    moved += "." if gain.low is None else f" (95% interval {signed(gain.low)} to {signed(gain.high)})."
    if summary.verdict == "unchanged":
        same = "No stage helped, so the refiner changes nothing" if nothing_kept(summary) else "No change"
        return Statement(same, f"The detections are the same before and after, with {name} {points(before)}.")
    if nothing_kept(summary):
        detail = f"Refining was measured at {signed(gain.AP)} {name}: {moved}"
        return Statement("No stage helped, so the refiner changes nothing", detail)
    if summary.verdict == "gain" and not summary.scores_rank:
        return Statement(f"The scores ranked nothing, and new ones give {signed(gain.AP)} {name}", moved)
    if summary.verdict == "gain":
        return Statement(f"Better: {signed(gain.AP)} {name}", moved, "good")
    if summary.verdict == "loss":
        return Statement(f"Worse: {signed(gain.AP)} {name}", moved, "bad")
    if summary.verdict == "too_few_images":
        detail = (
            f"{moved} With fewer than {FEWEST_IMAGES} unrelated images or groups, no interval can be trusted."
        )
        return Statement(f"Too few images to tell: {signed(gain.AP)} {name}", detail)
    detail = f"{moved} The interval includes zero, so this may be chance."
    return Statement(f"No clear gain: {signed(gain.AP)} {name}", detail)


def yolo_val_note(summary: Summary) -> str | None:
    note = (  # benchmarks/yolo_val.py measures each cause
        "`yolo val` can differ by a point or two: it pads images more than `predict` does, has a looser NMS, "
        "and scores boxes before clipping them. Older releases also smooth the precision-recall curve."
    )
    return note if summary.sides[0].scored.truth.from_data_yaml else None


def ranking_note(summary: Summary) -> str | None:
    if summary.scores_rank:
        return None
    effect = "" if summary.after is None else ", and a gain only stands in for the missing scores"
    return (
        "The original scores ranked nothing: they are all equal, or no higher for right boxes than for wrong "
        f"ones. So their AP understates the detector{effect}. Export its real scores."
    )


def rows_note(summary: Summary) -> str | None:
    if summary.gain is None or summary.rows_after is None:
        return None
    counts = f"Rows: {summary.rows_before:,} before, {summary.rows_after:,} after."
    if summary.rows_after <= summary.rows_before:
        return counts
    extra = summary.gain.AP - summary.gain.at_equal_rows
    return (
        f"{counts} With only the best {summary.rows_before:,}, the change is "
        f"{signed(summary.gain.at_equal_rows)} {summary.measure}. The other {signed(extra)} comes from "
        "the extra low-scored rows, which a score threshold would drop."
    )


def fusion_table(summary: Summary, fusion: Fusion) -> Table:
    rows = [[s.name + " (before)" * s.best, points(s.AP), signed(-s.worth)] for s in fusion.sources]
    rows.append(["Weighted Boxes Fusion, untuned", points(fusion.wbf), ""])
    rows.append(["odgcn (after)", points(summary.value(summary.after)), ""])
    return Table(["Source", summary.measure, "Fusing without it"], rows)


def fusion_note(fusion: Fusion) -> str | None:
    idle = min(fusion.sources, key=lambda source: source.worth)
    if idle.worth > IDLE_SOURCE:
        return None
    return f"{idle.name} adds next to nothing: you can train again without it, and save its time."


def figures_table(summary: Summary) -> Table:
    before = summary.named(summary.before)
    if summary.after is None:
        return Table(["Figure", "Points"], [[name, points(value)] for name, value in before.items()])
    rows = [
        [name, points(old), points(new), signed(None if old is None or new is None else new - old)]
        for (name, old), new in zip(before.items(), summary.named(summary.after).values(), strict=True)
    ]
    return Table(["Figure", "Before", "After", "Change"], rows)


def deployment_table(deployment: Deployment) -> Table:
    named = {"As given": deployment.before}
    if deployment.same_threshold:
        named = {"Before": deployment.before, "After": deployment.same_threshold}
    return Table(["At IoU 0.5", *POINT_HEADER], [[name, *_cells(point)] for name, point in named.items()])


def thresholds_table(summary: Summary, deployments: list[Deployment], best: float) -> Table:
    """One line for each threshold, which is the same before and after."""
    rows, pair = [], deployments[0].same_threshold is not None
    yours = summary.deployment.before.threshold if summary.deployment else None
    for deployment in deployments:
        old, new, changes = deployment.before, deployment.same_threshold, deployment.same_threshold_change
        name, *cells = _cells(old)
        if new and changes:
            moves = [
                f"{start} →\N{NO-BREAK SPACE}{end}"
                for start, end in zip(cells[:3], _cells(new)[1:], strict=False)
            ]
            clear = summary.groups >= FEWEST_IMAGES and (changes.f1.low > 0 or changes.f1.high < 0)
            cells = [*moves, signed(changes.f1.change) if clear else "unclear"]
        marks = ["yours"] * (old.threshold == yours) + ["best F1"] * (old.threshold == best)
        rows.append([f"{name} ({', '.join(marks)})" if marks else name, *cells])
    return Table([*POINT_HEADER[:-1], "F1 change"] if pair else POINT_HEADER, rows)


def _cells(point: OperatingPoint) -> list[str]:
    rates = map(points, (point.precision, point.recall, point.f1))
    return [score(point.threshold), *rates, f"{point.false_positives_per_image:.2f}"]


def costs_table(costs: dict[str, float]) -> Table:
    return Table(["Error", "AP that it costs"], [[ERRORS[kind][0], points(ap)] for kind, ap in costs.items()])
