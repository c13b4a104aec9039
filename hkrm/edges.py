"""Equation 1, e_ij = MLP(|f_i - f_j|), without its (B, R, R, D) tensor.

B: images. R: regions. D: features. H: width of the first layer. K: R // 2 + 1 offsets.

The edges are symmetric, so half of the pairs are enough. Put the regions in a ring and pair each with
the one k places on, for k = 0 .. R // 2: that covers every pair, and each offset is a mere view of the
features. The first layer takes a few offsets at a time, and works their differences out again going backward.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

# Differences held at once. A CPU wants them in its cache; a GPU wants few, large kernels.
TILE_ELEMENTS = {"cpu": 2**20}
ACCELERATOR_TILE_ELEMENTS = 2**23


class EdgeNetwork(nn.Module):
    """The stacked MLP of equation 1: (B, R, D) features to (B, R, R) symmetric edges."""

    def __init__(self, in_features: int, hidden: Sequence[int] = (256, 128, 64)) -> None:
        super().__init__()
        self.first = nn.Linear(in_features, hidden[0])
        self.rest = nn.Sequential()
        for width, next_width in pairwise([*hidden, 1]):
            self.rest.extend([nn.ReLU(inplace=True), nn.Linear(width, next_width)])

    def forward(self, features: Tensor) -> Tensor:
        images, regions, _ = features.shape
        device = features.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else features.dtype
        inputs = (tensor.to(dtype) for tensor in (features, self.first.weight, self.first.bias))
        edges = self.rest(_FirstLayer.apply(*inputs)).view(regions // 2 + 1, images, regions)
        return edges.transpose(0, 1).flatten(1)[:, _pair_index(regions, features.device)]

    def direct(self, features: Tensor) -> Tensor:
        """The equation as it is written, to check and time `forward` against."""
        return self.rest(self.first((features[:, :, None] - features[:, None]).abs())).squeeze(-1)


def _pair_index(regions: int, device: torch.device) -> Tensor:
    """(R, R) where the pair (i, j) lies in a flattened (K, R) table of offset by region."""
    region = torch.arange(regions, device=device)
    onward = (region - region[:, None]) % max(regions, 1) * regions + region[:, None]
    return torch.minimum(onward, onward.T)  # the shorter way round


def _differences(features: Tensor) -> Iterator[tuple[int, slice, Tensor]]:
    """Tiles of f_i - f_(i+k): the first offset, the rows of the (K * B * R) pairs, and (k, B, R, D) values.

    The tiles share one buffer, so each is valid only until the next.
    """
    images, regions, _ = features.shape
    offsets = regions // 2 + 1
    budget = TILE_ELEMENTS.get(features.device.type, ACCELERATOR_TILE_ELEMENTS)
    step = max(1, min(offsets, budget // max(features.numel(), 1)))
    partners = torch.cat([features, features], dim=1).unfold(1, regions, 1).permute(1, 0, 3, 2)
    buffer = features.new_empty(step, *features.shape)
    for first in range(0, offsets, step):
        last = min(first + step, offsets)
        rows = slice(first * images * regions, last * images * regions)
        yield first, rows, torch.sub(features, partners[first:last], out=buffer[: last - first])


class _FirstLayer(torch.autograd.Function):
    """(K * B * R, H) W |f_i - f_(i+k)| + b. Only the features and W are kept for the backward pass."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight)
        images, regions, _ = features.shape
        hidden = features.new_empty((regions // 2 + 1) * images * regions, len(weight))
        for _, rows, tile in _differences(features):
            torch.addmm(bias, tile.abs_().flatten(0, 2), weight.T, out=hidden[rows])
        return hidden

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        features, weight = ctx.saved_tensors
        exact = torch.promote_types(weight.dtype, torch.float32)  # sums over tiles would drift in 16 bits
        weight_grad = torch.zeros_like(weight, dtype=exact)
        features_grad = torch.zeros_like(features, dtype=exact) if ctx.needs_input_grad[0] else None
        for first, rows, tile in _differences(features):
            if features_grad is not None:
                tile_grad = (grad[rows] @ weight).view_as(tile).mul_(tile.sign())
                for offset, part in enumerate(tile_grad, first):
                    features_grad += part - part.roll(offset, dims=1)
            weight_grad += grad[rows].T @ tile.abs_().flatten(0, 2)
        return features_grad, weight_grad, grad.sum(0)
