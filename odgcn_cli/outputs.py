"""Writing files so that a failure, or a mistyped path, loses nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from odgcn_cli.errors import InputError


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    sources = [path for path in inputs if path is not None and path.exists()]
    seen: set[Path] = set()
    for path in filter(None, outputs):
        if path.resolve() in seen:
            raise InputError(f"{path} is given for two outputs; choose a name for each.")
        seen.add(path.resolve())
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file to write.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise InputError(f"{path} is also an input; choose another name for the output.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{path} cannot be written: {folder} is not a folder that you can write to.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe: there is nothing to replace
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
