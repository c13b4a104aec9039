"""The progress bar that every long job shows, on stderr and only in a terminal."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

Advance = Callable[[int, str], None]  # steps done since the last call, and what is happening now


@contextmanager
def progress(title: str, total: int) -> Iterator[Advance]:
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    shown = console.is_terminal and os.environ.get("RANK", "0") == "0"  # torchrun's processes share it
    with bars.Progress(*columns, console=console, transient=True, disable=not shown) as bar:
        task = bar.add_task(title, total=total, status="")
        yield lambda steps, status: bar.update(task, advance=steps, status=status)
