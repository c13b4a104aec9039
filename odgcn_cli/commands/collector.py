"""Pausing Python's garbage collector for the length of a command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_cycle_collection() -> Iterator[None]:
    """Imports and rows make many objects and few cycles. Searching them is a sixth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        if "triton" not in sys.modules:  # torch brings it, and it reports frozen objects as leaks
            gc.freeze()  # or they are searched at exit
        gc.enable()
