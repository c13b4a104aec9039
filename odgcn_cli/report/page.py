"""The HTML report: one file that loads nothing else. The template escapes every name."""

from pathlib import Path

import jinja2
from msgspec.structs import asdict

from odgcn_cli.evaluation.diagnostics import Diagnosis
from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.report import budget, charts, masks, wording
from odgcn_cli.report.answer import Answer
from odgcn_cli.report.gallery import gallery


def render(
    summary: Summary,
    diagnosis: Diagnosis,
    answer: Answer,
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
        answer=answer,
        provenance={key: v for key, v in asdict(summary.provenance).items() if v is not None},
        numbers=diagnosis.numbers,
        title=title or "Detection report",
        note=note,
        yolo_val=wording.yolo_val_note(summary),
        wording=wording,
        budget=budget,
        figures=masks.figures_table(summary),
        plot=charts,
        charts=charts.precision_recall(summary) + charts.calibration(diagnosis.numbers),
        pictures=gallery(diagnosis.kept, images) if images else None,
    )
