"""Which graph serves a data set: the user's, else COCO's where it suits, else one counted in the labels."""

from collections.abc import Mapping, Sequence

import graphs
from graphs import Graph, Kind
from odgcn_cli.structures import GroundTruth


def known_graphs(
    names: Sequence[str], kinds: Sequence[Kind], given: Sequence[Graph] = ()
) -> dict[Kind, Graph]:
    """Those that need no labels. `given` are over `names`, and the first of each kind counts."""
    own = {graph.kind: graph for graph in reversed(given)}
    chosen = {kind: own[kind] if kind in own else graphs.bundled_for(kind, names) for kind in kinds}
    return {kind: graph for kind, graph in chosen.items() if graph is not None}


def graph_for(kind: Kind, truth: GroundTruth, known: Mapping[Kind, Graph]) -> Graph | None:
    """None for attributes that are not known, as boxes say nothing of them."""
    return known[kind] if kind in known else counted_graph(kind, truth)


def counted_graph(kind: Kind, truth: GroundTruth) -> Graph | None:
    """A crowd shows that its class is present, but its box is no object's."""
    if kind == "cooccurrence":
        return graphs.cooccurrence(truth.classes.names, truth.image, truth.label)
    if kind == "relationship":
        objects = truth[~truth.crowd]
        return graphs.relationships_from_boxes(
            truth.classes.names, objects.image, objects.label, objects.xywh
        )
    return None
