"""The options that shape a report, and the one function that gives it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from odgcn_cli.runtime.outputs import replacing

if TYPE_CHECKING:
    from odgcn_cli.evaluation.summary import Summary
    from odgcn_cli.report.usage import Usage

log = logging.getLogger(__name__)


def _a_score(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:  # typer's own range lets NaN through
        raise typer.BadParameter(f"{value:g} is not a score from 0 to 1.")
    return value


Json = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Write every figure, as fractions.")
]
Html = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Write the full report, as one self-contained page."),
]
Csv = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write each class's AP.")]
Threshold = Annotated[
    float | None,
    typer.Option(
        "--threshold",
        metavar="SCORE",
        callback=_a_score,
        help="The score threshold that you use now, such as 0.25: shows precision and recall there.",
    ),
]
Calibrated = Annotated[
    bool,
    typer.Option(
        "--calibrated",
        help="Write the probability of being right at IoU 0.5, not a score on the detector's own scale.",
    ),
]
Groups = Annotated[
    str | None,
    typer.Option(
        "--groups",
        metavar="REGEX",
        help="Images whose names match this alike are held out and resampled together:  '^(.*)_frame'. "
        "[default: frames and copies are found from names and boxes]",
    ),
]
MaxDets = Annotated[
    int | None,
    typer.Option(
        "--max-dets",
        metavar="N",
        min=1,
        max=1_000_000,
        help="Boxes that count for each class of an image (with LVIS, for an image), before and after. "
        "[default: 100, or more for dense scenes; LVIS 300]",
    ),
]


def present(
    summary: Summary,
    *,
    json: Path | None = None,
    html: Path | None = None,
    csv: Path | None = None,
    images: Path | None = None,
    title: str | None = None,
    note: str | None = None,
    compared: Sequence[Path | None] = (),
    usage: Usage | None = None,
) -> None:
    """Print the report and write its files.

    `note` is a caveat that stands out, such as "Simulated data". `compared` are the files before and after,
    and `usage` says how to run a model that was just saved.
    """
    from odgcn_cli.alignment.source_order import distinct_names
    from odgcn_cli.report import terminal
    from odgcn_cli.report.answer import answer
    from odgcn_cli.report.class_csv import class_csv

    paths = [str(path) for path in compared if path]
    names = distinct_names(paths) if paths else []
    title, opening = title or " against ".join(names[::-1]), answer(summary, names, usage)
    files: dict[Path, str] = {}
    more: dict[str, object] = {}
    if html:
        from odgcn_cli.evaluation.diagnostics import diagnose
        from odgcn_cli.report.page import render

        diagnosis = diagnose(summary)
        files[html] = render(
            summary,
            diagnosis,
            opening,
            images=images,
            title=title,
            note=note,
        )
        more["diagnostics"] = diagnosis.numbers
        if opening.costs:
            more["error_costs"] = opening.costs
    if json:
        files[json] = summary.to_json(**more)
    if csv:
        files[csv] = class_csv(summary)
    for path, text in files.items():
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace", newline="")
    terminal.show(summary, opening, title, note)  # last, so that a closed pipe cannot cost the files
    if html:
        log.info("The full report is in %s.", html)
