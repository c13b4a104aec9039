"""Per-class figures for a spreadsheet, as fractions."""

import csv
import io

from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.structures import Id


def class_csv(summary: Summary) -> str:
    figures = [summary.metric + end for end in (("_before", "_after", "_gain") if summary.after else ("",))]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["class_id", "class", "objects", *figures])
    for row in summary.classes:
        values = (row.before, row.after, row.gain)[: len(figures)]
        writer.writerow([_as_text(row.id), _as_text(row.name), row.objects, *values])
    return text.getvalue()


def _as_text(cell: Id) -> Id:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
