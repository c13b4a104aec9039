"""A class graph as one self-contained SVG.

Classes stand round a ring in the order of a clustering, so that no two labels can overlap and related
classes are side by side. A graph too large for one ring is cut, between clusters, into several.
"""

import math
from collections.abc import Iterator, Sequence
from html import escape
from textwrap import shorten

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from graphs import Graph
from odgcn_cli.report.graph_view import TITLES, neighbour_list
from odgcn_cli.report.text import printable
from odgcn_cli.structures import Floats, Ints

RING_CLASSES = 90
RADIUS, PANEL, HEADER = 290, 900, 124
WIDEST, THINNEST = 5.0, 0.2  # of a line
LABEL_LETTERS = 20
COLOURS = ("#1f6fb2", "#c4510a", "#2a7f3f", "#b0306e", "#6a4fb3", "#8a6d00", "#0b7f86", "#b3261e", "#55606e")
STYLE = """
text{font:13px system-ui,sans-serif} .title{font-size:22px;font-weight:600} .note{fill:#555}
.class text{dominant-baseline:central} .class:hover text,.chosen text{font-weight:700}
path{fill:none;stroke-linecap:round;opacity:.5} .class:hover path{opacity:1} line{stroke:#888}
"""


def draw(graph: Graph, chosen: Sequence[int], count: int) -> str:
    """Each class with its `count` strongest links; or, if some are `chosen`, those with their neighbours."""
    if chosen:
        nodes = np.unique([*chosen, *(other for node in chosen for other in graph.neighbours(node, count))])
    else:
        nodes = np.flatnonzero(graph.linked())
    strength = graph.weights[np.ix_(nodes, nodes)]
    # A one-way edge says little: nearly everything points to "person".
    strength = np.sqrt(strength * strength.T)
    np.fill_diagonal(strength, 0)
    order, gaps = _cluster(strength)
    figures = (graph.weights[node, other] for node in chosen or nodes for other in graph.neighbours(node, 1))
    peak = float(max(figures, default=0))
    rings = _cut(gaps, RING_CLASSES // 2, RING_CLASSES) if len(nodes) else []
    columns = max(round(math.sqrt(len(rings))), 1)
    width, height = columns * PANEL, HEADER + math.ceil(len(rings) / columns) * PANEL

    notes = [f"From {graph.source}", _caption(graph, len(nodes), len(rings), bool(chosen), count)]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}"><style>{STYLE}</style>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text class="title" x="24" y="36">{TITLES[graph.kind][0]} of {len(graph):,} classes</text>',
        *(
            f'<text class="note" x="24" y="{60 + 20 * row}">{_text(shorten(note, 125 * columns))}</text>'
            for row, note in enumerate(notes)
        ),
        *_key(graph, peak),
    ]
    for place, ring in enumerate(rings):
        x, y = (place % columns + 0.5) * PANEL, HEADER + (place // columns + 0.5) * PANEL
        in_ring = order[ring]
        within = strength[np.ix_(in_ring, in_ring)]
        parts.append(f'<g transform="translate({x:.0f} {y:.0f})">')
        parts.extend(_ring(graph, nodes[in_ring], within, gaps[ring], chosen, count, peak))
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


def _caption(graph: Graph, drawn: int, rings: int, focused: bool, count: int) -> str:
    lines = f"Lines join each {'bold ' * focused}class to its {count} strongest links"
    left_out = (
        "" if focused or drawn == len(graph) else f" {len(graph) - drawn:,} without edges are left out."
    )
    hint = "Point at a name or line for figures."
    return f"{lines}{' in its ring' * (rings > 1)}; colours are clusters. {hint}{left_out}"


def _width(figure: float, peak: float) -> str:
    return f"{max(WIDEST * figure / peak, THINNEST):.2f}"


def _key(graph: Graph, peak: float) -> Iterator[str]:
    if not peak:
        return
    for place, share in enumerate((1, 0.5, 0.1)):
        x, figure = 24 + 90 * place, float(f"{share * peak:.2g}")
        yield f'<line x1="{x}" x2="{x + 32}" y1="100" y2="100" stroke-width="{_width(figure, peak)}"/>'
        yield f'<text class="note" x="{x + 38}" y="104">{figure:g}</text>'
    yield f'<text class="note" x="294" y="104">Width: {_text(TITLES[graph.kind][1])}</text>'


def _cluster(strength: Floats) -> tuple[Ints, Floats]:
    """The nodes in the order of their dendrogram, and how far each is from the one before it."""
    size = len(strength)
    if size < 2:
        return np.arange(size), np.zeros(size)
    tree = linkage(1 - squareform(strength, checks=False).astype(np.float64), "average")
    leaves = np.concatenate([np.ones(size), tree[:, 3]]).astype(int)
    start, gaps = np.zeros(2 * size - 1, int), np.zeros(size)
    for merge in reversed(range(size - 1)):
        left, right = tree[merge, :2].astype(int)
        start[left] = start[size + merge]
        start[right] = start[left] + leaves[left]
        gaps[start[right]] = tree[merge, 2]
    return np.argsort(start[:size]), gaps


def _cut(gaps: Floats, least: int, most: int) -> list[slice]:
    """Runs of `least` to `most` nodes that end at the widest gaps."""
    runs, start = [], 0
    while len(gaps) - start > most:
        last = min(start + most, len(gaps) - least)
        end = last - int(gaps[last : start + least - 1 : -1].argmax())  # among equal gaps, the longest run
        runs.append(slice(start, end))
        start = end
    return [*runs, slice(start, len(gaps))]


def _ring(
    graph: Graph, nodes: Ints, strength: Floats, gaps: Floats, chosen: Sequence[int], count: int, peak: float
) -> Iterator[str]:
    cluster = np.zeros(len(nodes), int)
    for run in _cut(gaps, 3, 14)[1:]:
        cluster[run.start :] += 1
    slots = np.arange(len(nodes)) + 0.6 * cluster  # a little air between clusters
    angles = 2 * np.pi * (slots + 0.8) / (slots[-1] + 1.6) - np.pi / 2
    points = RADIUS * np.stack([np.cos(angles), np.sin(angles)], axis=1)

    for here, node in enumerate(nodes.tolist()):
        colour, (x, y) = COLOURS[cluster[here] % len(COLOURS)], points[here]
        name = graph.names[node]
        yield f'<g class="class{" chosen" * (node in chosen)}" fill="{colour}">'
        yield f"<title>{_text(name)}: {_text(neighbour_list(graph, node, 5))}</title>"
        if chosen:
            links = np.flatnonzero(np.isin(nodes, graph.neighbours(node, count) if node in chosen else []))
        else:
            # Ties go to the nearest on the ring; in order, the first few would look like hubs.
            links = np.lexsort((abs(slots - slots[here]), -strength[here]))[:count]
            links = links[strength[here, links] > 0]
        for there in links:
            # Links between near neighbours stay by the rim, and only far ones cross the middle.
            chord = np.linalg.norm(points[here] - points[there]) / (2 * RADIUS)
            bend = (points[here] + points[there]) / 2 * (0.86 - 0.8 * chord)
            figure, other = float(graph.weights[node, nodes[there]]), graph.names[nodes[there]]
            yield (
                f'<path d="M{x:.0f} {y:.0f}Q{bend[0]:.0f} {bend[1]:.0f} {points[there, 0]:.0f} '
                f'{points[there, 1]:.0f}" stroke="{colour}" stroke-width="{_width(figure, peak)}">'
                f"<title>{_text(name)} → {_text(other)}: {figure:.3f}</title></path>"
            )
        label = name if len(name) <= LABEL_LETTERS else name[: LABEL_LETTERS - 1] + "…"
        turn = math.degrees(angles[here])
        side = f'x="{RADIUS + 10}"' if x >= 0 else f'x="{-RADIUS - 10}" text-anchor="end"'
        yield f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5"/>'
        yield f'<text transform="rotate({turn + 180 * (x < 0):.1f})" {side}>{_text(label)}</text></g>'


def _text(text: str) -> str:
    return escape(printable(text), quote=False)
