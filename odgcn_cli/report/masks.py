"""What a report says of rows that have both boxes and masks."""

from dataclasses import replace

from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.report import wording
from odgcn_cli.report.wording import Statement, Table


def other_verdict(summary: Summary) -> Statement | None:
    """By masks, if the report is by boxes; and the reverse."""
    if summary.other is None:
        return None
    stated = wording.verdict(summary.other)
    return replace(stated, headline=f"{_kind(summary.other)}: {stated.headline.replace('mask ', '')}")


def qualified(action: Statement, summary: Summary) -> Statement:
    """Advice to use the new detections must not hide that they are worse by the other measure."""
    if action.tone != "good" or summary.other is None or summary.other.verdict != "loss":
        return action
    better, worse = _kind(summary).lower(), _kind(summary.other).lower()
    return Statement(
        f"{action.headline} only if you use the {better} alone",
        f"The {worse} score worse. {action.detail}",
    )


def figures_table(summary: Summary) -> Table:
    """The report's own figures, and then the other kind's three APs."""
    table = wording.figures_table(summary)
    if summary.other is None:
        return table
    prefix = "Mask" if summary.other.iou_type == "segm" else "Box"
    more = [[f"{prefix} {name}", *cells] for name, *cells in wording.figures_table(summary.other).rows[:3]]
    return Table([_kind(summary), *table.header[1:]], table.rows + more)


def _kind(summary: Summary) -> str:
    return "Masks" if summary.iou_type == "segm" else "Boxes"
