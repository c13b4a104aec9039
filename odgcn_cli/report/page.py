"""The HTML report: one file that loads nothing else. The template escapes every name."""

from pathlib import Path

import jinja2

from odgcn_cli.evaluation.diagnostics import Diagnosis
from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.report import charts, wording
from odgcn_cli.report.gallery import gallery

ERRORS = {
    "class": ("Wrong class", "on an object of another class"),
    "location": ("Misplaced", "right class, but IoU 0.1 to 0.5"),
    "duplicate": ("Duplicate", "on an object already found"),
    "background": ("Background", "any other wrong box"),
    "missed": ("Missed", "an object that no box finds"),
}


def render(
    summary: Summary,
    diagnosis: Diagnosis,
    *,
    images: Path | None = None,
    title: str | None = None,
    note: str | None = None,
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("odgcn_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"points": wording.points, "signed": wording.signed, "score": wording.score}
    return environment.get_template("report.html").render(
        summary=summary,
        numbers=diagnosis.numbers,
        title=title or "Detection report",
        note=note,
        yolo_val=wording.yolo_val_note(summary),
        wording=wording,
        error_kinds=ERRORS,
        plot=charts,
        charts=charts.precision_recall(summary) + charts.calibration(diagnosis.numbers.calibration),
        pictures=gallery(diagnosis.kept, images) if images else {},
    )
