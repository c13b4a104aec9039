"""The report on stdout. It opens with the answer, and repeats its headline where the eye rests."""

from rich import box
from rich import table as tables
from rich.console import Console
from rich.text import Text

from odgcn_cli.evaluation.summary import Summary
from odgcn_cli.report import budget, masks, wording
from odgcn_cli.report.answer import Answer
from odgcn_cli.report.text import printable
from odgcn_cli.report.wording import Table, points, signed

CLASSES_AT_EACH_END = 5
STYLES = {"good": "bold green", "bad": "bold red", "neutral": "bold"}


def show(summary: Summary, answer: Answer, title: str | None = None, note: str | None = None) -> None:
    # Soft wrapping leaves sentences whole for grep, and names are never read as markup.
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str | None, style: str = "") -> None:
        if text:
            console.print(printable(text), style=style, soft_wrap=True)

    say(title, "bold")
    say(note, "yellow")
    say(f"{answer.action.headline}.", STYLES[answer.action.tone])
    say(answer.action.detail)
    for reason in answer.reasons:
        say(f"- {reason.headline}. {reason.detail}")
    for purpose, code in answer.lines:
        say(f"{purpose}:")
        for line in code.split("\n"):
            say(f"  {line}", "cyan")
    say(wording.ranking_note(summary), "yellow")
    say(budget.note(summary))
    console.print()
    say(" ".join(filter(None, (answer.sides, wording.rows_note(summary)))))
    say(wording.scope(summary))
    say(wording.yolo_val_note(summary), "dim")
    console.print(_drawn(wording.deployment_table(answer.deployment)))
    if answer.costs:
        console.print(_drawn(wording.costs_table(answer.costs)))
    console.print(_drawn(masks.figures_table(summary)))
    if classes := _classes(summary):
        console.print(_drawn(classes))
    if summary.fusion:
        console.print(_drawn(wording.fusion_table(summary, summary.fusion)))
        say(wording.fusion_note(summary.fusion))
    if summary.budget and summary.budget.choices:
        console.print(_drawn(budget.table(summary.budget)))
    if summary.stages:
        shares = [
            [
                f"{s.name}: {s.purpose}" if s.purpose else s.name,
                "not kept" if s.gain is None else signed(s.gain),
            ]
            for s in summary.stages
        ]
        console.print(_drawn(Table(["Stage", f"{summary.measure} gain"], shares)))
    console.print()
    say(
        f"In short: {answer.action.headline[0].lower()}{answer.action.headline[1:]}.",
        STYLES[answer.action.tone],
    )


def _classes(summary: Summary) -> Table | None:
    present = [row for row in summary.classes if row.objects]
    if summary.after is None:
        header = ["Class", "Objects", summary.measure]
        ranked = sorted(present, key=lambda row: -(row.before or 0))
    else:
        header = ["Class", "Objects", "Before", "After", "Change"]
        ranked = sorted((row for row in present if row.gain), key=lambda row: -(row.gain or 0))
    rows = [
        [row.name, f"{row.objects:,}", points(row.before), points(row.after), signed(row.gain)][: len(header)]
        for row in ranked
    ]
    if (left_out := len(rows) - 2 * CLASSES_AT_EACH_END) > 1:
        rows[CLASSES_AT_EACH_END:-CLASSES_AT_EACH_END] = [[f"({left_out:,} more: --csv)"]]
    return Table(header, rows) if rows else None


def _drawn(table: Table) -> tables.Table:
    drawn = tables.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, title=" ")
    for position, name in enumerate(table.header):
        drawn.add_column(name, justify="right" if position else "left", overflow="fold")
    for name, *values in table.rows:
        colours = [{"+": "green", "-": "red"}.get(value[:1], "") for value in values]
        drawn.add_row(Text(printable(name)), *map(Text, values, colours, strict=True))
    return drawn
