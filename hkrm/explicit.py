"""The explicit knowledge module: equations 1 to 3.

B: images. R: regions. D: features. E: enhanced features. C: classes.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from hkrm.edges import EdgeNetwork

Normalisation = Literal["sum", "softmax"]


class ExplicitModule(nn.Module):
    """Learns edges between regions that imitate a (C, C) class graph, and passes features along them.

    `normalise` is how a region's edges become weights. "softmax" is the authors' code, and is nearly uniform
    for edges in 0..1. "sum" divides the positive edges by their sum, where that is over 1.
    """

    graph: Tensor

    def __init__(
        self,
        in_features: int,
        graph: Tensor,
        out_features: int = 256,
        hidden: Sequence[int] = (256, 128, 64),
        normalise: Normalisation = "sum",
    ) -> None:
        super().__init__()
        if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
            raise ValueError(f"graph must have shape (C, C), not {tuple(graph.shape)}")
        if normalise not in ("sum", "softmax"):
            raise ValueError(f"normalise must be 'sum' or 'softmax', not {normalise!r}")
        self.normalise = normalise
        self.edges = EdgeNetwork(in_features, hidden)
        self.transform = nn.Linear(in_features, out_features, bias=False)
        # Only the loss reads the graph, so saved weights leave it out. The added last row and column are
        # the background's, which label -1 finds: it has no edges.
        self.register_buffer("graph", nn.functional.pad(graph.float(), (0, 1, 0, 1)), persistent=False)

    def forward(self, features: Tensor, mask: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(B, R, E) enhanced features, zero on padding, and the edge loss, zero without `labels`."""
        features = features.masked_fill(~mask[..., None], 0)
        # Detached, as in the authors' code: the edge loss must not reshape the detector's features.
        edges = self.edges(features.detach()).to(self.graph.dtype)
        enhanced = self.weights(edges, mask) @ self.transform(features)  # equation 3
        return enhanced, edges.new_zeros(()) if labels is None else self.loss(edges, mask, labels)

    def weights(self, edges: Tensor, mask: Tensor) -> Tensor:
        """(B, R, R) the share that region i takes from region j."""
        padding = ~(mask[:, :, None] & mask[:, None])
        if self.normalise == "softmax":
            return edges.masked_fill(padding, torch.finfo(edges.dtype).min).softmax(-1) * mask[..., None]
        positive = edges.relu().masked_fill(padding, 0)
        return positive / positive.sum(-1, keepdim=True).clamp(min=1)

    def loss(self, edges: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        """Equation 2 as the authors' code has it, a mean of squares: within each image, then over images."""
        labels = labels.masked_fill(~mask, -1)
        pairs = mask[:, :, None] & mask[:, None]
        errors = (edges - self.graph[labels[:, :, None], labels[:, None]]).square() * pairs
        per_image = errors.sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)
        return per_image.sum() / mask.any(1).sum().clamp(min=1)
