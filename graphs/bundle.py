"""The graphs of COCO's classes that ship in tables/, and which class lists they may stand in for."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from graphs.graph import KINDS, Graph, GraphError, Kind
from graphs.names import match_names
from graphs.storage import load

MIN_COCO_CLASSES = 60  # of 80. A sample of COCO lacks a few; a list that lacks more is of other scenes.

# What lists of COCO's classes hold beside the 80: placeholders, and the classes that were never labelled.
_FILLERS = (
    *("background", "N/A", "none", "unlabeled", "objects", "street sign", "hat", "shoe", "eye glasses"),
    *("plate", "mirror", "window", "desk", "door", "blender", "hair brush"),
)


@cache
def bundled(kind: Kind) -> Graph:
    if kind not in KINDS:
        raise GraphError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    graph = load(Path(__file__).parent / "tables" / f"coco-{kind}.npz")
    graph.weights.flags.writeable = False  # every caller gets this same array
    return graph


def bundled_for(kind: Kind, names: Sequence[str]) -> Graph | None:
    """The bundled graph on these classes, or None where it would say little or mislead.

    What appears with what depends on the scenes, so those graphs serve COCO's own classes only. What a
    class looks like does not, so the attribute graph serves wherever it knows most of the classes.
    """
    graph = bundled(kind)
    nodes = match_names(names, graph.names)
    known = len(set(nodes) - {None})
    others = [name for name, node in zip(names, nodes, strict=True) if node is None]
    unknown = match_names(others, _FILLERS).count(None)
    if kind == "attribute":
        suits = known >= 2 and known > unknown
    else:
        suits = known >= MIN_COCO_CLASSES and unknown == 0
    return graph.for_classes(names)[0] if suits else None
