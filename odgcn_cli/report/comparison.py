"""The tables of `odgcn compare`: for the terminal, and as Markdown and LaTeX. Figures are in points."""

import re
from collections.abc import Iterator
from operator import itemgetter

from rich import box
from rich import table as tables
from rich.console import Console
from rich.text import Text

from odgcn_cli.evaluation.comparison import Comparison, Result
from odgcn_cli.evaluation.summary import FEWEST_IMAGES
from odgcn_cli.report.text import printable
from odgcn_cli.report.wording import Table, count, points, signed

VERDICTS = {
    None: "baseline",
    "gain": "better",
    "loss": "worse",
    "unclear": "unclear",
    "unchanged": "same",
    "too_few_images": "too few images",
}
MAIN_FIGURES = ("AP", "AP50", "AP75")
PAPER_FIGURES = (*MAIN_FIGURES, "APs", "APm", "APl", "APr", "APc", "APf")
MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$!@]|:(?=/)|(?<=www)\.")  # the last two would make links
LATEX_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # at the start of a row, the last row's \\ would take it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def show(comparison: Comparison) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if len(comparison.results) > 1:
        console.print(_answer(comparison), end="\n\n", style="bold", soft_wrap=True)
    for table in _tables(comparison, MAIN_FIGURES):
        drawn = tables.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        drawn.add_column(table.header[0], overflow="fold")
        for name in table.header[1:]:
            drawn.add_column(name, justify="right", no_wrap=True)
        for row in table.rows:
            drawn.add_row(*map(Text, row))
        console.print(drawn, "")
    console.print(_caption(comparison), soft_wrap=True)


def markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)

    lines = []
    for table in _tables(comparison, PAPER_FIGURES):
        rule = [":--", *["--:"] * (len(table.header) - 1)]
        rows = ([escaped(name), *values] for name, *values in table.rows)
        lines += [*(f"| {' | '.join(cells)} |" for cells in (table.header, rule, *rows)), ""]
    return "\n".join([*lines, _caption(comparison), "", escaped(_made_by(comparison)), ""])


def latex(comparison: Comparison) -> str:
    def line(cells: list[str]) -> str:
        name, *values = (cell.translate(LATEX_ESCAPES) for cell in cells)
        return " & ".join([name, *(re.sub(r"[+-](?=\d)", r"$\g<0>$", value) for value in values)]) + r" \\"

    lines = [f"% {_made_by(comparison)}", f"% {_caption(comparison)}", r"% Needs \usepackage{booktabs}."]
    for table in _tables(comparison, PAPER_FIGURES):
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", line(table.header)]
        lines += [r"\midrule", *map(line, table.rows), r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _answer(comparison: Comparison) -> str:
    """Only gains over the first file have intervals, so it does not call one of the others the best."""
    first, *others = comparison.results
    baseline, metric = printable(first.name), comparison.metric
    if comparison.groups < FEWEST_IMAGES:
        return "Check on more images."
    better = [(each.gain.AP, each.name) for each in others if each.gain and each.verdict == "gain"]
    if not better:
        return f"Keep {baseline}: no other file is clearly better in {metric}."
    gain, name = max(better, key=itemgetter(0))
    return (
        f"For {metric}, use {printable(name)}: it has the largest clear gain over {baseline}, {signed(gain)}."
    )


def _tables(comparison: Comparison, wanted: tuple[str, ...]) -> Iterator[Table]:
    for iou_type, results in comparison.by_iou_type.items():
        figures = [name for name in wanted if name in results[0].figures]
        header = ["Masks" if iou_type == "segm" else "Boxes", *figures]
        header += [f"{comparison.metric} gain", "95% interval", "Verdict"] if len(results) > 1 else []
        yield Table(header, [_cells(result, figures)[: len(header)] for result in results])


def _cells(result: Result, figures: list[str]) -> list[str]:
    gain = result.gain
    trusted = result.verdict != "too_few_images"
    interval = (
        f"{signed(gain.low)} to {signed(gain.high)}" if gain and gain.low is not None and trusted else ""
    )
    values = (points(result.figures[name]) for name in figures)
    return [
        printable(result.name),
        *values,
        signed(gain.AP) if gain else "",
        interval,
        VERDICTS[result.verdict],
    ]


def _caption(comparison: Comparison) -> str:
    cap = "an image" if comparison.protocol == "LVIS" else "for each class of an image"
    text = (
        f"{count(comparison.images, 'image')}, {count(comparison.objects, 'object')}. "
        f"{comparison.protocol} rules, at most {count(comparison.max_dets, 'detection')} {cap}."
    )
    if len(comparison.results) == 1:
        return text
    if comparison.groups < FEWEST_IMAGES:
        return (
            f"{text} With fewer than {FEWEST_IMAGES} unrelated images or groups, no interval can be trusted."
        )
    grouped = comparison.groups < comparison.images
    units = f"{comparison.groups:,} groups of related images" if grouped else "the images"
    several = ", with no correction for multiple comparisons" if len(comparison.results) > 2 else ""
    return (
        f"{text} Gains are against the first row; intervals are from a paired bootstrap "
        f"over {units}{several}."
    )


def _made_by(comparison: Comparison) -> str:
    made = comparison.provenance
    command = f": {made.command}" if made.command else "."
    return printable(f"Made by odgcn {made.version} with seed {made.seed}{command}")
