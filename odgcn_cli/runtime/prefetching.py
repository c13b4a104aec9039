"""Working ahead of a consumer on threads, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetched[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Result]:
    """`map(work, items)`, with at most `ahead` results waiting."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items, buffersize=ahead)
