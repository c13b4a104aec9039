"""The compiler settings, and the few inner functions, that all compiled loops share."""

from collections.abc import Callable
from typing import Any

from numba import njit

from odgcn_cli.structures.arrays import Floats

inline = njit(inline="always", error_model="numpy")


def kernel(function: Callable[..., object]) -> Callable[..., Any]:
    """Compile on first use and keep the result on disk. Kernels release the GIL, so threads scale."""
    try:
        return njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # a read-only install with no home: each process compiles for itself
        return njit(nogil=True, error_model="numpy")(function)


@inline
def shared_area(xyxy: Floats, i: int, j: int) -> float:
    width = min(xyxy[i, 2], xyxy[j, 2]) - max(xyxy[i, 0], xyxy[j, 0])
    height = min(xyxy[i, 3], xyxy[j, 3]) - max(xyxy[i, 1], xyxy[j, 1])
    return max(width, 0.0) * max(height, 0.0)


@inline
def pair_iou(xyxy: Floats, i: int, j: int) -> float:
    shared = shared_area(xyxy, i, j)
    return shared / (shared_area(xyxy, i, i) + shared_area(xyxy, j, j) - shared) if shared > 0 else 0.0
