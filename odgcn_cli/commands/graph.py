"""`odgcn graph build` and `odgcn graph show`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from odgcn_cli.commands.reading_options import Split
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import check_outputs, replacing

log = logging.getLogger(__name__)
app = typer.Typer(help="Build and inspect class-to-class knowledge graphs.", no_args_is_help=True)

GRAPH = "A graph file, or a bundled graph: coco-cooccurrence, coco-attribute or coco-relationship."
Kind = Literal["cooccurrence", "attribute", "relationship"]  # importing graphs.Kind would load numpy


@app.command()
def build(
    output: Annotated[Path, typer.Option("--output", "-o", help="The graph file to write (.npz).")],
    gt: Annotated[
        Path | None,
        typer.Option(
            help="Build from COCO or LVIS JSON, a YOLO data.yaml, or a VOC, Visual Genome or ADE20K folder."
        ),
    ] = None,
    attributes: Annotated[Path | None, typer.Option(help="Build from a class-by-attribute CSV.")] = None,
    graph: Annotated[Path | None, typer.Option(help=f"Start from a graph. {GRAPH}")] = None,
    kind: Annotated[
        Kind | None, typer.Option(help="What to build from --gt. [default: cooccurrence]")
    ] = None,
    classes: Annotated[
        Path | None,
        typer.Option(help="Carry the graph over to the classes of this ground truth, or of this .txt list."),
    ] = None,
    split: Split = "val",
    top_classes: Annotated[
        int, typer.Option(min=1, help="How many of Visual Genome's most frequent classes to keep.")
    ] = 3000,
    source: Annotated[str | None, typer.Option(help="Your own words for what the graph is from.")] = None,
) -> None:
    """Build a graph from labels or a table of attributes, or carry one over to other classes."""
    from odgcn_cli.knowledge import graph_sources
    from odgcn_cli.knowledge.graph_file import read_graph, write_graph
    from odgcn_cli.knowledge.visual_genome import PARTS, find_part
    from odgcn_cli.report.graph_view import print_build

    if [gt, attributes, graph].count(None) != 2:
        raise InputError("Give exactly one of --gt, --attributes and --graph to build from.")
    parts = [find_part(folder, part) for folder in (gt, classes) if folder for part in PARTS]
    check_outputs([output], [gt, attributes, graph, classes, *parts])
    names = graph_sources.read_class_names(classes, split, top_classes) if classes else None
    if gt:
        built = graph_sources.graph_from_labels(gt, kind or "cooccurrence", split, top_classes)
    elif attributes:
        built = graph_sources.graph_from_table(attributes)
    elif graph:
        built = read_graph(graph)
    if kind and kind != built.kind:
        raise InputError(f"{attributes or graph} gives the {built.kind} graph only; leave --kind out.")
    unmatched: list[str] = []
    if names is not None:
        built, unmatched = graph_sources.carried_over(built, names)
    if not built.linked().any():
        log.warning("No two classes are linked, so this graph adds no knowledge.")
    built = replace(built, source=source or built.source)
    write_graph(output, built)
    print_build(built, unmatched, output)


@app.command()
def show(
    graph: Annotated[Path, typer.Argument(help=GRAPH)] = Path("coco-cooccurrence"),
    classes: Annotated[
        list[str] | None, typer.Argument(metavar="[CLASS]...", help="Show these classes. [default: all]")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Neighbours a class. [default: 15, or 3 when all are shown]")
    ] = None,
    svg: Annotated[
        Path | None, typer.Option(help="Draw the graph, or these classes and their neighbours, to this file.")
    ] = None,
) -> None:
    """List each class's strongest neighbours, or draw the graph."""
    from odgcn_cli.knowledge.graph_file import read_graph
    from odgcn_cli.report import graph_view

    check_outputs([svg], [graph])
    if svg and svg.suffix.lower() in (".png", ".jpg", ".pdf"):
        raise InputError(f"The drawing is SVG; name it {svg.with_suffix('.svg')}.")
    shown = read_graph(graph)
    nodes = graph_view.find_nodes(shown, classes or [])
    count = top or (15 if nodes else 3)
    if svg:
        from odgcn_cli.report.graph_drawing import draw

        with replacing(svg) as scratch:
            scratch.write_text(draw(shown, nodes, count), encoding="utf-8")
    graph_view.print_heading(shown)
    if nodes:
        graph_view.print_neighbours(shown, nodes, count)
    elif not svg:
        graph_view.print_overview(shown, count)
    if svg:
        print(f"Drew {svg}")
