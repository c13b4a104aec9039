"""The answer that a report opens with: what this user should do, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from odgcn_cli.evaluation.deployment import Deployment, OperatingPoint, Outcome, best_point, same_threshold
from odgcn_cli.evaluation.error_costs import error_costs
from odgcn_cli.evaluation.summary import FEWEST_IMAGES, Summary
from odgcn_cli.report import masks, wording
from odgcn_cli.report.wording import Statement, points, score, signed

if TYPE_CHECKING:  # it brings the whole refiner, which `eval` does not need
    from odgcn_cli.report.usage import Usage

WORTH_MOVING = 0.005  # of F1: a threshold that is this near the best is as good
GAINS = ("better", "higher_f1")
AT_THRESHOLD: dict[Outcome, tuple[str, wording.Tone]] = {
    "better": ("Better", "good"),
    "higher_f1": ("Higher F1", "good"),
    "trade": ("A trade between precision and recall", "neutral"),
    "unclear": ("No clear change", "neutral"),
    "worse": ("Worse", "bad"),
}


@dataclass(frozen=True)
class Answer:
    action: Statement
    reasons: list[Statement]
    lines: list[tuple[str, str]]  # what each is for, and its code
    deployment: Deployment  # at the user's threshold, or else at the best one for the original scores
    sides: str | None = None  # which is before and which is after
    costs: dict[str, float] | None = None  # for one file: the AP that each kind of error costs


def answer(summary: Summary, names: Sequence[str] = (), usage: Usage | None = None) -> Answer:
    """`names` are those of the files before and after; `usage` comes with a trained model."""
    opening = _answer(summary, names, usage)
    if (other := masks.other_verdict(summary)) is None:
        return opening
    return replace(
        opening, action=masks.qualified(opening.action, summary), reasons=[*opening.reasons, other]
    )


def _answer(summary: Summary, names: Sequence[str], usage: Usage | None) -> Answer:
    before, *others = (side.scored for side in summary.sides)
    if not others:
        return _one_file(summary, best_point(before))
    at = summary.deployment or same_threshold(before, others[0], best_point(before).threshold, summary.seed)
    trained = bool(usage or summary.stages)
    old, new = names or ("the original detections", "the refiner" if trained else "the new detections")
    sides = f"Before: {old}. After: {'refined' if trained else new}."
    if summary.fusion:
        old = next(source.name for source in summary.fusion.sources if source.best)
        sides = f"Before: {old}, the best single source. After: {len(summary.fusion.sources)} sources, fused."
    in_ap = wording.verdict(summary)

    if summary.verdict == "unchanged" or wording.nothing_kept(summary):
        if not trained:
            return Answer(Statement("Nothing to switch to", f"Keep {old}."), [in_ap], [], at, sides)
        detail = f"Keep {old}: the saved model returns the same boxes. Fusing another detector may gain more."
        if summary.verdict != "unchanged":
            sides += " The figures after are what was tried, and are not in the saved model."
        return Answer(Statement("Do not deploy", detail), [in_ap], [], at, sides)

    outcome = at.outcome if summary.groups >= FEWEST_IMAGES else None
    action, usable = _action(summary, at, outcome, "deploy" if trained else "switch", old, new)
    if in_ap.tone == "good" and outcome != "better":
        in_ap = replace(in_ap, headline=in_ap.headline.replace("Better", "Higher overall"), tone="neutral")
    if summary.verdict == "gain" and summary.gain and summary.gain.at_equal_rows < summary.gain.AP / 2:
        in_ap = replace(in_ap, detail=f"{in_ap.detail} Most of this comes from extra low-scored rows.")
    reasons = [in_ap]
    if summary.scores_rank:
        reasons.insert(0, _at_threshold(at, outcome, yours=summary.deployment is not None))
    if summary.scores_rank and summary.verdict != "loss" and outcome in ("trade", "worse"):
        reasons.append(_own_thresholds(best_point(before), best_point(others[0])))
    elif summary.scores_rank and summary.deployment and outcome == "unclear":
        best = same_threshold(before, others[0], best_point(before).threshold, summary.seed)
        if best.outcome in GAINS:
            reasons.append(replace(_at_threshold(best, "higher_f1", yours=False), tone="neutral"))
    if usage and usable:
        choices = summary.budget.choices if summary.budget else ()
        whole = [
            f" A whole frame took {c.time:.1f} times the detector's time."
            for c in choices
            if c.kind == "model"
        ]
        reasons.append(Statement("Cost", usage.cost() + "".join(whole)))
    return Answer(action, reasons, usage.lines() if usage and usable else [], at, sides)


def _action(
    summary: Summary, at: Deployment, outcome: Outcome | None, verb: str, old: str, new: str
) -> tuple[Statement, bool]:
    """What to do, and whether there is any case for using the new detections."""
    threshold, gained = score(at.before.threshold), summary.verdict == "gain"
    go = f"Deploy {new}" if verb == "deploy" else f"Switch to {new}"
    if summary.verdict == "loss":
        return Statement(f"Do not {verb}", f"Keep {old}, as {summary.measure} falls.", "bad"), False
    if not summary.scores_rank:
        detail = f"Then compare again. Use {new} only if there are none." if gained else "Then compare again."
        return Statement("Export the detector's real scores first", detail), gained
    if summary.verdict == "too_few_images":
        detail = (
            f"A verdict needs {FEWEST_IMAGES} unrelated images or groups of them, and there are "
            f"{summary.groups}. Until then, keep {old}."
        )
        return Statement(f"Check on more images before you {verb}", detail), True
    if outcome in GAINS:
        if summary.deployment:
            detail = f"Keep your threshold of {threshold}."
        else:
            detail = f"It gains at threshold {threshold}; give --threshold to check the one that you use."
        return Statement(go, detail + " The gain in AP itself is not clear." * (not gained), "good"), True
    if outcome == "worse":
        detail = (
            f"Keep {old}" + ", or choose a new threshold: AP rises, but not the result at this one." * gained
        )
        return Statement(f"Do not {verb} at threshold {threshold}", detail + "." * (not gained), "bad"), False
    if not gained:
        saved = " The saved model does change the boxes, if you want to try it." * (verb == "deploy")
        detail = f"Keep {old}: these images cannot tell the change from chance.{saved}"
        return Statement(f"No clear reason to {verb}", detail), True
    if outcome == "trade":
        detail = f"AP rises, but threshold {threshold} no longer gives the same balance."
        return Statement(f"{go} only with a new threshold", detail), True
    detail = f"The gain in {summary.measure} brings nothing measurable at threshold {threshold}."
    return Statement(f"{go} only if {summary.measure} is what you need", detail), True


def _at_threshold(at: Deployment, outcome: Outcome | None, yours: bool) -> Statement:
    old, new, change = at.before, at.same_threshold, at.same_threshold_change
    assert new and change
    where = f"at threshold {score(old.threshold)}" + ("" if yours else " (the original's best)")
    words, tone = AT_THRESHOLD[outcome] if outcome else ("Too few images to tell", "neutral")
    interval = f" (95% interval {signed(change.f1.low)} to {signed(change.f1.high)})" if outcome else ""
    detail = (
        f"Precision goes from {points(old.precision)} to {points(new.precision)} and recall from "
        f"{points(old.recall)} to {points(new.recall)}. F1 changes by {signed(change.f1.change)}{interval}."
    )
    return Statement(f"{words} {where}", detail, tone)


def _own_thresholds(before: OperatingPoint, after: OperatingPoint) -> Statement:
    detail = (
        f"F1 is {points(before.f1)} before, at {score(before.threshold)}, "
        f"and {points(after.f1)} after, at {score(after.threshold)}."
    )
    return Statement("Each at its own best threshold", detail)


def _one_file(summary: Summary, best: OperatingPoint) -> Answer:
    at, costs = summary.deployment or Deployment(best), error_costs(summary.sides[0].scored)
    rates = f"precision {points(best.precision)}, recall {points(best.recall)} and F1 {points(best.f1)}"
    action = Statement(f"Use threshold {score(best.threshold)}", f"It has the best F1 here: {rates}.")
    if not best.recall:
        action = Statement("No box finds an object", "Check that these detections are for these labels.")
    elif not summary.scores_rank:
        action = Statement("Export the detector's real scores first", "No threshold can help these.")
    elif summary.deployment:
        yours = f"{score(at.before.threshold)} gives F1 {points(at.before.f1)}"
        if best.f1 - at.before.f1 < WORTH_MOVING:
            detail = f"Your {yours}, and the best, {score(best.threshold)}, gives {points(best.f1)}."
            action = Statement(f"Keep threshold {score(at.before.threshold)}", detail)
        else:
            action = replace(action, detail=f"{action.detail} Your {yours}.")
    reasons = [wording.verdict(summary)]
    kind, cost = next(iter(costs.items()))
    if cost > 0:
        name, meaning = wording.ERRORS[kind]
        detail = f"Fixing this alone ({meaning}) would add {points(cost)} AP."
        reasons.append(Statement(f"Costliest error: {name.lower()}", detail))
    return Answer(action, reasons, [], at, costs=costs)
