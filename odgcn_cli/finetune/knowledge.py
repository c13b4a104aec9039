"""The graph that supervises each explicit module."""

import logging
from collections.abc import Sequence
from pathlib import Path

from graphs import KINDS, Graph
from odgcn_cli.errors import InputError
from odgcn_cli.knowledge.defaults import graph_for, known_graphs
from odgcn_cli.knowledge.graph_file import read_graph
from odgcn_cli.knowledge.graph_sources import carried_over
from odgcn_cli.refiner.pixels.spec import MODULES
from odgcn_cli.structures import GroundTruth

NO_ATTRIBUTES = "No attribute graph knows these classes; make one with `odgcn graph build` and pass --graph."

log = logging.getLogger(__name__)


def choose_graphs(modules: Sequence[str] | None, files: Sequence[Path], truth: GroundTruth) -> list[Graph]:
    """One graph for each explicit module: the user's, the bundled one, or one counted from `truth`.

    With no `modules` named, they are the paper's as far as the classes allow, and one for each file.
    """
    names, chosen = truth.classes.names, []
    for path in files:
        given, unmatched = carried_over(read_graph(path), names)
        if modules is not None and given.kind not in modules:
            raise InputError(f"{path} is a graph of the kind {given.kind}, which --modules leaves out.")
        if unmatched:
            log.info("%s does not know %d of the classes, such as %r.", path, len(unmatched), unmatched[0])
        chosen.append(given)
    missing = set(MODULES if modules is None else modules) - {graph.kind for graph in chosen}
    for kind in (kind for kind in KINDS if kind in missing):
        if (default := graph_for(kind, truth, known_graphs(names, [kind]))) is not None:
            chosen.append(default)
        elif modules is None:
            log.info("%s Training without that module.", NO_ATTRIBUTES)
        else:
            raise InputError(NO_ATTRIBUTES)
    chosen.sort(key=lambda graph: KINDS.index(graph.kind))  # the order of a checkpoint's modules
    for graph in chosen:
        log.info("The %s graph: %s", graph.kind, graph.source)
    return chosen
