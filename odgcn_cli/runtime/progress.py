"""The progress of every long job: a bar on stderr in a terminal, and otherwise a line in the log."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread
from time import monotonic

from rich.console import Console

log = logging.getLogger(__name__)

Advance = Callable[[int, str], None]  # steps done since the last call, and what is happening now

SECONDS_BETWEEN_LINES = 30.0


@contextmanager
def progress(title: str, total: int) -> Iterator[Advance]:
    console = Console(stderr=True)
    if os.environ.get("RANK", "0") != "0":  # torchrun's processes share one stderr
        yield lambda steps, status: None
        return
    with _bar(title, total, console) if console.is_terminal else _lines(Tally(title, total)) as advance:
        yield advance


class Tally:
    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done, self.status = title, total, 0, ""
        self._first: tuple[float, int] | None = None  # the time and count of the first call
        self._seconds_a_step = self._last_step = 0.0

    def advance(self, steps: int, status: str) -> None:
        now, self.done, self.status = monotonic(), self.done + steps, status
        if self._first is None:  # these steps may be a resumed run's, which took no time
            self._first = now, self.done
        elif steps:
            since, before = self._first
            self._seconds_a_step, self._last_step = (now - since) / (self.done - before), now

    def line(self) -> str:
        parts = [f"{self.title}: {self.done:,} of {self.total:,}"]
        left = self._seconds_a_step * (self.total - self.done) - (monotonic() - self._last_step)
        if self._seconds_a_step and left >= 1:
            parts.append(f"about {timedelta(seconds=round(left))} left")
        return ", ".join(filter(None, [*parts, self.status]))


@contextmanager
def _lines(tally: Tally) -> Iterator[Advance]:
    finished = Event()

    def report() -> None:  # on a thread, since one step can take minutes
        while not finished.wait(SECONDS_BETWEEN_LINES):
            log.info("%s", tally.line())

    reporter = Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield tally.advance
    finally:
        finished.set()
        reporter.join()


@contextmanager
def _bar(title: str, total: int, console: Console) -> Iterator[Advance]:
    from rich import progress as bars  # slow to import, and a log needs none of it

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    with bars.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(title, total=total, status="")
        yield lambda steps, status: bar.update(task, advance=steps, status=status)
