"""The sentences and tables that the terminal and the HTML page share. Figures are shown in points."""

from dataclasses import dataclass
from typing import Literal

from odgcn_cli.evaluation.deployment import Deployment, OperatingPoint
from odgcn_cli.evaluation.summary import FEWEST_IMAGES, Fusion, Summary

Tone = Literal["good", "bad", "neutral"]
IDLE_SOURCE = 0.001  # of AP
POINT_HEADER = ["Threshold", "Precision", "Recall", "F1", "FP/image"]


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
    return f"{threshold:.3g}" if threshold < 0.99 else f"{threshold:.6g}"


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


def verdict(summary: Summary) -> Statement:
    before, after, gain = summary.before, summary.after, summary.gain
    if after is None or gain is None:
        return Statement(f"AP {points(before.AP)}", f"From {count(summary.rows_before, 'row')}.")
    nothing_kept = bool(summary.stages) and all(stage.gain is None for stage in summary.stages)
    moved = f"AP goes from {points(before.AP)} to {points(after.AP)}"
    moved += " on held-out images" if summary.held_out else ""
    moved += "." if gain.low is None else f" (95% interval {signed(gain.low)} to {signed(gain.high)})."
    if summary.verdict == "unchanged":
        same = "No stage helped, so the refiner changes nothing" if nothing_kept else "No change"
        return Statement(same, f"The detections are the same before and after, with AP {points(before.AP)}.")
    if nothing_kept:
        detail = f"Refining was measured at {signed(gain.AP)} AP: {moved}"
        return Statement("No stage helped, so the refiner changes nothing", detail)
    if summary.verdict == "gain" and not summary.scores_rank:
        return Statement(f"The scores ranked nothing, and new ones give {signed(gain.AP)} AP", moved)
    if summary.verdict == "gain":
        return Statement(f"Better: {signed(gain.AP)} AP", moved, "good")
    if summary.verdict == "loss":
        return Statement(f"Worse: {signed(gain.AP)} AP", f"{moved} Keep the original detections.", "bad")
    if summary.verdict == "too_few_images":
        detail = (
            f"{moved} With fewer than {FEWEST_IMAGES} unrelated images or groups, no interval can be trusted."
        )
        return Statement(f"Too few images to tell: {signed(gain.AP)} AP", detail)
    detail = f"{moved} The interval includes zero, so this may be chance."
    return Statement(f"No clear gain: {signed(gain.AP)} AP", detail)


def yolo_val_note(summary: Summary) -> str | None:
    note = (  # benchmarks/yolo_val.py measures each cause
        "`yolo val` can differ by a point or two: it interpolates the precision-recall curve in its own way, "
        "pads images more than `predict` does, and scores boxes before clipping them to the image."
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
        f"{signed(summary.gain.at_equal_rows)} AP. The other {signed(extra)} comes from the extra "
        "low-scored rows, which a score threshold would drop."
    )


def fusion_table(summary: Summary, fusion: Fusion) -> Table:
    rows = [[s.name + " (before)" * s.best, points(s.AP), signed(-s.worth)] for s in fusion.sources]
    rows.append(["Weighted Boxes Fusion, untuned", points(fusion.wbf), ""])
    rows.append(["odgcn (after)", points(summary.after.AP if summary.after else None), ""])
    return Table(["Source", "AP", "Fusing without it"], rows)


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
    if deployment.same_threshold is None:
        named = {"As given": deployment.before}
    else:
        options = {
            "Before": deployment.before,
            "After, same threshold": deployment.same_threshold,
            "After, equal precision": deployment.equal_precision,
            "After, equal recall": deployment.equal_recall,
        }
        rescored = deployment.benefit is not None and deployment.benefit.measure == "recall"
        named = {name: point for name, point in list(options.items())[: 4 if rescored else 2] if point}
    return Table(["At IoU 0.5", *POINT_HEADER], [[name, *_cells(point)] for name, point in named.items()])


def thresholds_table(deployments: list[Deployment]) -> Table:
    """One line for each old threshold."""
    if deployments[0].equal_precision is None:
        return Table(POINT_HEADER, [_cells(deployment.before) for deployment in deployments])
    rows = []
    for deployment in deployments:
        old, new, benefit = deployment.before, deployment.equal_precision, deployment.benefit
        if new and benefit:
            outcome = signed(benefit.change) if benefit.low > 0 or benefit.high < 0 else "none clear"
            pairs = ((old.precision, new.precision), (old.recall, new.recall))
            moves = [f"{points(start)} → {points(end)}" for start, end in pairs]
            rows.append([score(old.threshold), score(new.threshold), *moves, outcome])
    rescored = any(
        deployment.benefit and deployment.benefit.measure == "recall" for deployment in deployments
    )
    return Table(["Old", "New", "Precision", "Recall", "Recall gain" if rescored else "F1 gain"], rows)


def _cells(point: OperatingPoint) -> list[str]:
    rates = map(points, (point.precision, point.recall, point.f1))
    return [score(point.threshold), *rates, f"{point.false_positives_per_image:.2f}"]


def deployment_verdict(summary: Summary, deployment: Deployment) -> Statement | None:
    benefit, new, old = deployment.benefit, deployment.equal_precision, score(deployment.before.threshold)
    if new is None:
        return None
    if benefit is None:
        return Statement(f"No original box reaches {old}", "So there is nothing to compare with.")
    change = f"{signed(benefit.change)} points (95% interval {signed(benefit.low)} to {signed(benefit.high)})"
    if benefit.measure == "recall":
        detail = f"A refined score of {score(new.threshold)} is as precise, and recall changes by {change}."
    else:
        detail = f"Scores did not change, so the threshold stays. F1 changes by {change}."
    if summary.groups < FEWEST_IMAGES:
        return Statement(f"Too few images to tell at threshold {old}", detail)
    if benefit.low > 0:
        return Statement(f"Better at threshold {old}", detail, "good")
    if benefit.high < 0:
        return Statement(f"Worse at threshold {old}", detail, "bad")
    if summary.verdict == "gain":
        return Statement(f"The gain in AP brings nothing measurable at threshold {old}", detail)
    return Statement(f"No clear change at threshold {old}", detail)
