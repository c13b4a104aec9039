"""Writing files so that a failure, or a mistyped path, loses nothing.

A command cannot list its inputs beforehand: a data.yaml leads to lists, images and labels, and a library
opens what it likes. So, inside `guarding_inputs`, Python's audit hook reports every file that is opened, and
the command stops as soon as it would read a file that it is going to replace.
"""

import mimetypes
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from odgcn_cli.errors import InputError

# Compiled libraries open these themselves, out of the hook's sight. No command writes them.
FOREIGN_WEIGHTS = ("model*.safetensors", "*.onnx", "*_openvino_model/*", "*_ncnn_model/*", "*_saved_model/*")

# Device and inode, which every link to a file shares, and its time, as a freed inode is soon reused.
FileId = tuple[int, int, int]


@dataclass
class _Guard:
    to_replace: dict[FileId, Path] = field(default_factory=dict)
    conflict: Path | None = None


class _Conflict(BaseException):
    """Not an `Exception`, which a reader that skips bad files would swallow."""


_guards: list[_Guard] = []


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """In this block, opening a file that `check_outputs` has passed as an output is an InputError."""
    _guards.append(_Guard())
    try:
        yield
    except _Conflict as conflict:
        raise _also_an_input(conflict.args[0]) from None
    finally:
        _guards.pop()


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], *, pictures: bool = False
) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input.

    `pictures` says that the outputs are pictures, and so may replace earlier ones.
    """
    sources = {_file_id(path) for path in inputs if path is not None} - {None}
    seen: set[Path] = set()
    for path in filter(None, outputs):
        if path.resolve() in seen:
            raise InputError(f"{path} is given for two outputs; choose a name for each.")
        seen.add(path.resolve())
        file_id = _file_id(path)
        if file_id in sources:
            raise _also_an_input(path)
        if path.is_dir():
            raise InputError(f"{path} is a folder, which is never written over; give a new name.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{path} cannot be written: {folder} is not a folder that you can write to.")
        if file_id and path.is_file():
            if not pictures:
                _refuse_media_and_weights(path)
            if _guards:
                _install_hook()
                _guards[-1].to_replace[file_id] = path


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
        for guard in _guards:
            if guard.conflict:  # raised in a thread that nobody waits for
                raise _also_an_input(guard.conflict)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _refuse_media_and_weights(path: Path) -> None:
    """Pictures are read late, or only some of them, so the hook is not enough."""
    target = path.resolve()
    kind = mimetypes.guess_type(target.name, strict=False)[0] or ""
    is_media = kind.startswith(("image/", "video/")) and "svg" not in kind
    if is_media or any(map(target.match, FOREIGN_WEIGHTS)):
        raise InputError(
            f"{path} is a picture, a video or a network's weights, and may be an input; "
            "choose another name for the output."
        )


@cache
def _install_hook() -> None:
    """Once, as a hook cannot be removed, and only when there is a file to protect."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _guards and not arguments[2] & os.O_WRONLY and (file_id := _file_id(arguments[0])):
        for guard in _guards:
            if file_id in guard.to_replace:
                guard.conflict = guard.to_replace[file_id]
                raise _Conflict(guard.conflict)


def _file_id(path: Path | str | bytes | int) -> FileId | None:
    try:
        status = os.stat(path)  # noqa: PTH116, the hook also gets bytes and descriptors
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _also_an_input(path: Path) -> InputError:
    return InputError(f"{path} is also an input; choose another name for the output.")
