"""The compiler settings, and the few inner functions, that all compiled loops share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from odgcn_cli.structures.arrays import Floats

inline = njit(inline="always", error_model="numpy")


class _MachineCodeCache(FunctionCache):
    """numba's own first loads all that its compiler needs, and scipy: a quarter of a short run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., object]) -> Callable[..., Any]:
    """Compile on first use and keep the result on disk. Kernels release the GIL, so threads scale.

    Write plain loops. An array method or numpy reduction makes loading the kernel import the compiler too.
    """
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # a read-only install with no home: each process compiles for itself
        compiled._cache = _MachineCodeCache(function)
    return compiled


@inline
def shared_area(xyxy: Floats, i: int, j: int) -> float:
    width = min(xyxy[i, 2], xyxy[j, 2]) - max(xyxy[i, 0], xyxy[j, 0])
    height = min(xyxy[i, 3], xyxy[j, 3]) - max(xyxy[i, 1], xyxy[j, 1])
    return max(width, 0.0) * max(height, 0.0)


@inline
def pair_iou(xyxy: Floats, i: int, j: int) -> float:
    shared = shared_area(xyxy, i, j)
    return shared / (shared_area(xyxy, i, i) + shared_area(xyxy, j, j) - shared) if shared > 0 else 0.0
