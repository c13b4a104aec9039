"""What a report records of the run that made it."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import msgspec

_command: ContextVar[str | None] = ContextVar("command", default=None)


class Provenance(msgspec.Struct, frozen=True):
    version: str
    command: str | None  # quoted for a shell; None for a call from Python
    seed: int


def provenance(seed: int) -> Provenance:
    return Provenance(version(), _command.get(), seed)


@cache
def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("odgcn")
    except metadata.PackageNotFoundError:  # a source tree that was never installed
        return "unknown"


@contextmanager
def running(arguments: Sequence[str]) -> Iterator[None]:
    token = _command.set(encodable(shlex.join(["odgcn", *arguments])))
    try:
        yield
    finally:
        _command.reset(token)


def encodable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()
