"""Graph files, with their faults as the user's errors."""

from pathlib import Path

import graphs
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import replacing

BUNDLED = {f"coco-{kind}": kind for kind in graphs.KINDS}


def read_graph(path: Path) -> graphs.Graph:
    """A file from `odgcn graph build`, or a bundled graph by its name, such as coco-attribute."""
    if not path.exists():
        if str(path) in BUNDLED:
            return graphs.bundled(BUNDLED[str(path)])
        raise InputError(f"{path} does not exist, and is not a bundled graph ({', '.join(BUNDLED)}).")
    try:
        return graphs.load(path)
    except graphs.GraphError as error:
        raise InputError(str(error)) from error


def write_graph(path: Path, graph: graphs.Graph) -> None:
    with replacing(path) as scratch:
        graphs.save(graph, scratch)
