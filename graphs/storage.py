"""The graph file: a compressed .npz of the weights and a JSON header. It holds no pickle."""

import json
import zipfile
import zlib
from os import PathLike
from pathlib import Path

import numpy as np

from graphs.graph import MAX_CLASSES, Graph, GraphError

FORMAT_VERSION = 1
_MAX_BYTES = 4 * MAX_CLASSES**2 + 2**26  # unpacked
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, OSError, RuntimeError)


def save(graph: Graph, path: str | PathLike[str]) -> None:
    header = {"version": FORMAT_VERSION, "kind": graph.kind, "source": graph.source, "names": graph.names}
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with Path(path).open("wb") as file:  # given a name, numpy would add ".npz" to it
        np.savez_compressed(file, header=text, weights=graph.weights.astype(np.float32, copy=False))


def load(path: str | PathLike[str]) -> Graph:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
        except GraphError as error:
            raise GraphError(f"{path} cannot be used as a graph: {error}.") from error
        except (*_DAMAGE, MemoryError) as error:
            raise GraphError(
                f"{path} is damaged, or is not a graph file; make one with `odgcn graph build`."
            ) from error


def _read(archive: zipfile.ZipFile) -> Graph:
    if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
        raise GraphError(f"it is larger than a graph of {MAX_CLASSES:,} classes, which is the limit")
    with archive.open("header.npy") as member:
        header = json.loads(np.lib.format.read_array(member).tobytes())
    if header["version"] > FORMAT_VERSION:
        raise GraphError(f"it has format {header['version']}, newer than {FORMAT_VERSION}; upgrade odgcn")
    names = tuple(header["names"])
    if not all(isinstance(text, str) for text in (header["source"], *names)):
        raise GraphError("its names are not text")
    with archive.open("weights.npy") as member:
        weights = np.lib.format.read_array(member).astype(np.float32, copy=False)
    return Graph(names, weights, header["kind"], header["source"])
