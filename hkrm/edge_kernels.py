"""The whole edge network in three Triton kernels. Under torch's own, a GPU mostly waits for them to start.

B: images. R: regions. D: features. P: pairs, in the ring order of edges.py and padded to whole blocks.
A row of `units` holds a pair's three hidden layers side by side, and a row of `deltas` their gradients.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

H1, H2, H3 = tl.constexpr(256), tl.constexpr(128), tl.constexpr(64)
WIDTH = tl.constexpr(H1.value + H2.value + H3.value)
PADDING = 128  # every block of pairs, and of features, divides this

# By the bytes in a number. They are tuned on an H100, within the 99 KB of shared memory of smaller GPUs.
FORWARD = {
    2: {"PAIRS": 128, "STEP": 32, "num_warps": 8, "num_stages": 3},
    4: {"PAIRS": 64, "STEP": 16, "num_warps": 8, "num_stages": 2},
}
BACKWARD = {
    2: {"PAIRS": 128, "STEP": 32, "num_warps": 8, "num_stages": 1},
    4: {"PAIRS": 32, "STEP": 16, "num_warps": 8, "num_stages": 1},
}
FIRST_GRADIENT = {
    2: {"PAIRS": 32, "UNITS": 256, "COLUMNS": 128, "SHARES": 8, "num_warps": 8, "num_stages": 3},
    4: {"PAIRS": 16, "UNITS": 128, "COLUMNS": 128, "SHARES": 4, "num_warps": 8, "num_stages": 2},
}
PRECISION = tl.constexpr("tf32x3")  # for float32: three products on the matrix units, which lose no accuracy


@triton.jit
def _pairs(row: tl.tensor, count: tl.tensor, regions: tl.tensor) -> tuple:
    """Each row's two regions, among the `count` of all images, and its offset in the ring."""
    own, offset = row % count, row // count
    return own, own - own % regions + (own + offset) % regions, offset


@triton.jit
def _differences(
    features: tl.tensor, own: tl.tensor, partner: tl.tensor, column: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    first = tl.load(features + own[:, None] * D + column[None, :])
    return tl.abs(first - tl.load(features + partner[:, None] * D + column[None, :]))


@triton.jit
def _product(
    rows: tl.tensor,
    weight: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    T: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """The numbers that this block has just stored at `rows`, times a weight or, with T, its transpose."""
    tl.debug_barrier()
    total, out = tl.zeros((rows.shape[0], OUT), tl.float32), tl.arange(0, OUT)[None, :]
    for start in range(0, IN, STEP):
        k = start + tl.arange(0, STEP)
        inputs = tl.load(rows + k[None, :])
        part = tl.load(weight + (out * IN + k[:, None] if T else k[:, None] * OUT + out))
        total = tl.dot(inputs, part.to(inputs.dtype), total, input_precision=PRECISION)
    return total


@triton.jit
def _activate(total: tl.tensor, bias: tl.tensor, rows: tl.tensor) -> tl.tensor:
    unit = tl.arange(0, total.shape[1])[None, :]
    units = tl.maximum(total + tl.load(bias + unit), 0.0, tl.PropagateNan.ALL).to(rows.dtype.element_ty)
    tl.store(rows + unit, units)
    return units


@triton.jit(do_not_specialize=["count", "regions"])
def _forward(
    features: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    w3: tl.tensor,
    b3: tl.tensor,
    w4: tl.tensor,
    b4: tl.tensor,
    units: tl.tensor,
    edges: tl.tensor,
    count: tl.tensor,
    regions: tl.tensor,
    D: tl.constexpr,
    PAIRS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    row = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    own, partner, offset = _pairs(row, count, regions)
    total = tl.zeros((PAIRS, H1), tl.float32)
    for start in range(0, D, STEP):
        column = start + tl.arange(0, STEP)
        part = tl.load(w1 + tl.arange(0, H1)[None, :] * D + column[:, None])
        total = tl.dot(
            _differences(features, own, partner, column, D), part, total, input_precision=PRECISION
        )
    rows = units + row[:, None].to(tl.int64) * WIDTH
    _activate(total, b1, rows)
    _activate(_product(rows, w2, H1, H2, True, STEP), b2, rows + H1)
    last = _activate(_product(rows + H1, w3, H2, H3, True, STEP), b3, rows + H1 + H2)
    edge = tl.sum(last.to(tl.float32) * tl.load(w4 + tl.arange(0, H3))[None, :], 1) + tl.load(b4)
    tl.store(edges + own * regions + partner % regions, edge, 2 * offset <= regions)
    tl.store(edges + partner * regions + own % regions, edge, 2 * offset <= regions)


@triton.jit
def _through_relu(total: tl.tensor, units: tl.tensor, deltas: tl.tensor, bias_grad: tl.tensor) -> tl.tensor:
    unit = tl.arange(0, total.shape[1])
    delta = tl.where(tl.load(units + unit[None, :]) > 0, total, 0.0)
    tl.atomic_add(bias_grad + unit, tl.sum(delta, 0), sem="relaxed")
    tl.store(deltas + unit[None, :], delta)
    return delta.to(deltas.dtype.element_ty)


@triton.jit
def _add_gradient(
    weight_grad: tl.tensor, delta: tl.tensor, inputs: tl.tensor, IN: tl.constexpr, STEP: tl.constexpr
) -> None:
    for start in range(0, IN, STEP):
        k = start + tl.arange(0, STEP)[None, :]
        part = tl.dot(delta.T, tl.load(inputs + k), input_precision=PRECISION)
        tl.atomic_add(weight_grad + tl.arange(0, delta.shape[1])[:, None] * IN + k, part, sem="relaxed")


@triton.jit(do_not_specialize=["count", "regions"])
def _backward(
    grad: tl.tensor,
    w2: tl.tensor,
    w3: tl.tensor,
    w4: tl.tensor,
    units: tl.tensor,
    deltas: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    regions: tl.tensor,
    D: tl.constexpr,
    PAIRS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Every gradient but the first weight's. `sums` has the four weights' and then the four biases'."""
    g2 = sums + H1 * D
    g3 = g2 + H2 * H1
    g4 = g3 + H3 * H2
    biases = g4 + H3
    row = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    own, partner, offset = _pairs(row, count, regions)
    edge = tl.load(grad + own * regions + partner % regions).to(tl.float32)
    edge += tl.load(grad + partner * regions + own % regions)
    # The diagonal was just read twice, and a pair of opposite regions has two rows.
    edge *= tl.where(2 * offset > regions, 0.0, tl.where((offset == 0) | (2 * offset == regions), 0.5, 1.0))
    place, unit = row[:, None].to(tl.int64) * WIDTH, tl.arange(0, H3)
    u1, d1 = units + place, deltas + place
    u2, d2, u3, d3 = u1 + H1, d1 + H1, u1 + H1 + H2, d1 + H1 + H2
    tl.atomic_add(biases + WIDTH, tl.sum(edge), sem="relaxed")
    tl.atomic_add(g4 + unit, tl.sum(edge[:, None] * tl.load(u3 + unit[None, :]), 0), sem="relaxed")
    delta = _through_relu(edge[:, None] * tl.load(w4 + unit)[None, :], u3, d3, biases + H1 + H2)
    _add_gradient(g3, delta, u2, H2, STEP)
    delta = _through_relu(_product(d3, w3, H3, H2, False, STEP), u2, d2, biases + H1)
    _add_gradient(g2, delta, u1, H1, STEP)
    _through_relu(_product(d2, w2, H2, H1, False, STEP), u1, d1, biases)


@triton.jit(do_not_specialize=["count", "regions", "rows"])
def _first_gradient(
    features: tl.tensor,
    deltas: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    regions: tl.tensor,
    rows: tl.tensor,
    D: tl.constexpr,
    PAIRS: tl.constexpr,
    UNITS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SHARES: tl.constexpr,
) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    unit = tl.program_id(1) * UNITS + tl.arange(0, UNITS)
    total = tl.zeros((COLUMNS, UNITS), tl.float32)
    for start in range(tl.program_id(2) * PAIRS, rows, SHARES * PAIRS):
        row = start + tl.arange(0, PAIRS)
        own, partner, _ = _pairs(row, count, regions)
        delta = tl.load(deltas + row[:, None].to(tl.int64) * WIDTH + unit[None, :])
        total = tl.dot(
            _differences(features, own, partner, column, D).T, delta, total, input_precision=PRECISION
        )
    tl.atomic_add(sums + unit[None, :] * D + column[:, None], total, sem="relaxed")


class FusedEdges(torch.autograd.Function):
    """(B, R, R) edges from (B, R, D) features, which get no gradient, and each layer's weight and bias."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, w1: Tensor, *others: Tensor) -> Tensor:
        images, regions, width = features.shape
        rows = -((regions // 2 + 1) * images * regions // -PADDING) * PADDING
        units, edges = features.new_empty(rows, WIDTH.value), features.new_empty(images, regions, regions)
        tuning = FORWARD[features.itemsize]
        _forward[(rows // tuning["PAIRS"],)](
            features, w1.to(features.dtype), *others, units, edges, images * regions, regions, width, **tuning
        )
        ctx.save_for_backward(features, units, *others[1::2])
        return edges

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, units, *weights = ctx.saved_tensors
        (images, regions, width), rows = features.shape, len(units)
        shapes = [(H1.value, width), *(weight.shape for weight in weights)]
        sizes = [a * b for a, b in shapes] + [a for a, _ in shapes]
        sums, deltas = units.new_zeros(sum(sizes), dtype=torch.float32), torch.empty_like(units)
        tuning, first = BACKWARD[features.itemsize], FIRST_GRADIENT[features.itemsize]
        _backward[(rows // tuning["PAIRS"],)](
            grad.contiguous(), *weights, units, deltas, sums, images * regions, regions, width, **tuning
        )
        _first_gradient[width // first["COLUMNS"], H1.value // first["UNITS"], first["SHARES"]](
            features, deltas, sums, images * regions, regions, rows, width, **first
        )
        parts = sums.split_with_sizes(sizes)
        return None, *(
            each for n, shape in enumerate(shapes) for each in (parts[n].view(shape), parts[4 + n])
        )
