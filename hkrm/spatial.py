"""The implicit knowledge module, on spatial layout: equation 4.

B: images. R: regions. D: features. E: enhanced features. M: graphs. H: hidden units of a graph's MLP.
"""

import torch
from torch import Tensor, nn

GEOMETRY = 5  # x, y, width and height as shares of the image, and the chance of being an object


class SpatialModule(nn.Module):
    """Learns M graphs from where the regions lie, with no supervision, and passes features along their mean.

    Each graph's MLP reads signed differences, as in the authors' code, so that "above" differs from "below".
    Its rows go through a softmax: otherwise the output would grow with the number of regions.
    """

    def __init__(self, in_features: int, out_features: int = 256, graphs: int = 10, hidden: int = 5) -> None:
        super().__init__()
        self.first = nn.Linear(GEOMETRY, graphs * hidden)  # the M first layers, side by side
        # (M, 1, H). A bias would cancel in the softmax.
        self.second = nn.Parameter(torch.empty(graphs, 1, hidden).uniform_(-(hidden**-0.5), hidden**-0.5))
        self.transform = nn.Linear(in_features, out_features, bias=False)

    def forward(self, features: Tensor, mask: Tensor, geometry: Tensor) -> Tensor:
        """(B, R, E) enhanced features, zero on padding."""
        values = self.transform(features.masked_fill(~mask[..., None], 0))
        return self.weights(geometry, mask) @ values + values  # equation 4: the second term is the identity

    def weights(self, geometry: Tensor, mask: Tensor) -> Tensor:
        """(B, R, R) the mean of the M graphs: the share that region i takes from region j."""
        images, regions = mask.shape
        graphs, _, hidden = self.second.shape
        # W (q_i - q_j) + b = (W q_i + b) - W q_j, so the first layer runs once a region, not once a pair.
        projected = (self.first.weight @ geometry.masked_fill(~mask[..., None], 0).mT).to(self.second.dtype)
        units = ((projected + self.first.bias[:, None])[..., None] - projected[:, :, None]).relu_()
        edges = self.second @ units.view(images, graphs, hidden, regions * regions)
        edges = edges.view(images, graphs, regions, regions)
        edges = edges.masked_fill(~mask[:, None, None], torch.finfo(edges.dtype).min)
        return edges.softmax(-1).mean(1) * mask[..., None]
