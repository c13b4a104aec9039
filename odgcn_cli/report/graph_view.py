"""A class graph in the terminal."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from graphs import Graph, match_names
from odgcn_cli.errors import InputError
from odgcn_cli.report.text import printable

TITLES = {
    "cooccurrence": (
        "Co-occurrence graph",
        "P(neighbour | class): the share of a class's images that hold both",
    ),
    "attribute": ("Attribute graph", "1 - the Jensen-Shannon divergence of two classes' attributes"),
    "relationship": ("Relationship graph", "how often two classes are related, against how often each is"),
}
BAR = 24


def find_nodes(graph: Graph, names: Sequence[str]) -> list[int]:
    nodes = match_names(names, graph.names)
    for name, node in zip(names, nodes, strict=True):
        if node is None:
            near = [known for known in graph.names if name.casefold() in known.casefold()]
            near = near[:5] or get_close_matches(name, graph.names)
            hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise InputError(f"The graph has no class {name!r}.{hint}")
    return [node for node in nodes if node is not None]


def neighbour_list(graph: Graph, node: int, count: int) -> str:
    others = graph.neighbours(node, count)
    listed = " | ".join(f"{graph.names[other]} {graph.weights[node, other]:.2g}" for other in others)
    return printable(listed) or "no edges"


def print_heading(graph: Graph) -> None:
    title, meaning = TITLES[graph.kind]
    print(f"{title} of {len(graph):,} classes, from {printable(graph.source)}")
    print(f"An edge is {meaning}.")


def print_build(graph: Graph, unmatched: Sequence[str], output: Path) -> None:
    print_heading(graph)
    if unmatched:
        print(f"Not matched, so without edges ({len(unmatched):,}): {printable(' | '.join(unmatched))}")
    if (alone := len(graph) - graph.linked().sum() - len(unmatched)) > 0:
        print(f"Known, but linked to no other class: {alone:,}")
    print(f"Wrote {output}")


def print_overview(graph: Graph, count: int) -> None:
    width = min(max(map(len, graph.names), default=0), 28)
    print()
    for node, name in enumerate(graph.names):
        print(f"{printable(name):<{width}}  {neighbour_list(graph, node, count)}")


def print_neighbours(graph: Graph, nodes: Sequence[int], count: int) -> None:
    for node in nodes:
        others, row = graph.neighbours(node, count), graph.weights[node]
        print(f"\n{printable(graph.names[node])}" + ("" if others else ": no edges"))
        for other in others:
            bar = "#" * round(BAR * float(row[other] / row[others[0]]))
            print(f"  {row[other]:.3f}  {bar:<{BAR}}  {printable(graph.names[other])}")
