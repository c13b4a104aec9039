"""Which modules to train, and the graph that supervises each."""

import logging
from collections.abc import Sequence
from pathlib import Path

from graphs import KINDS, Graph, Kind, bundled_for, cooccurrence, relationships_from_boxes
from odgcn_cli.errors import InputError
from odgcn_cli.knowledge.graph_file import read_graph
from odgcn_cli.knowledge.graph_sources import carried_over
from odgcn_cli.structures import GroundTruth

MODULES = (*KINDS, "spatial")
PAPER_MODULES = ("attribute", "relationship", "spatial")

log = logging.getLogger(__name__)


def parse_modules(text: str) -> set[str]:
    words = set(text.lower().replace(",", " ").split())
    if words == {"none"}:
        return set()
    if words == {"all"}:
        return set(PAPER_MODULES)
    if not words or words - set(MODULES):
        raise InputError(f"--modules takes all, none, or some of {','.join(MODULES)}; not {text!r}.")
    return words


def choose_graphs(modules: set[str] | None, files: Sequence[Path], truth: GroundTruth) -> list[Graph]:
    """One graph for each explicit module: the user's, the bundled one, or one counted from `truth`.

    With no `modules` named, they are the paper's as far as the classes allow, and one for each file.
    """
    given = [_users_graph(path, truth) for path in files]
    wanted = {*PAPER_MODULES, *(graph.kind for graph in given)} if modules is None else modules
    for path, graph in zip(files, given, strict=True):
        if graph.kind not in wanted:
            raise InputError(f"{path} is a graph of the kind {graph.kind}, which --modules leaves out.")
    chosen = []
    for kind in (kind for kind in KINDS if kind in wanted):
        if mine := [graph for graph in given if graph.kind == kind]:
            chosen += mine
        elif (default := _default(kind, truth)) is not None:
            chosen.append(default)
        else:
            lack = (
                "No attribute graph knows these classes; make one with `odgcn graph build` and pass --graph"
            )
            if modules is not None:
                raise InputError(f"{lack}.")
            log.info("%s. Training without that module.", lack)
    for graph in chosen:
        log.info("The %s graph: %s", graph.kind, graph.source)
    return chosen


def _users_graph(path: Path, truth: GroundTruth) -> Graph:
    graph, unmatched = carried_over(read_graph(path), truth.classes.names)
    if unmatched:
        log.info("%s does not know %d of the classes, such as %r.", path, len(unmatched), unmatched[0])
    return graph


def _default(kind: Kind, truth: GroundTruth) -> Graph | None:
    names, objects = truth.classes.names, truth[~truth.crowd]
    graph = bundled_for(kind, names)
    if graph is not None or kind == "attribute":
        return graph
    if kind == "cooccurrence":
        return cooccurrence(names, objects.image, objects.label)
    return relationships_from_boxes(names, objects.image, objects.label, objects.xywh)
