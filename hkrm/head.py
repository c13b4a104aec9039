"""The paper's figure 2: every module reads the same regions, and their outputs are concatenated.

B: images. R: regions, padded to one length. D: features. C: classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hkrm.explicit import ExplicitModule, Normalisation
from hkrm.spatial import GEOMETRY, SpatialModule


class HKRMHead(nn.Module):
    """One explicit module for each (C, C) graph, and the spatial module. The sizes default to the paper's."""

    def __init__(
        self,
        in_features: int = 2048,
        graphs: Sequence[Tensor] = (),
        spatial: bool = True,
        *,
        module_features: int = 256,
        edge_hidden: Sequence[int] = (256, 128, 64),
        spatial_graphs: int = 10,
        spatial_hidden: int = 5,
        normalise: Normalisation = "sum",
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = in_features + module_features * (len(graphs) + spatial)
        self.explicit = nn.ModuleList(
            ExplicitModule(in_features, graph, module_features, edge_hidden, normalise) for graph in graphs
        )
        self.spatial = (
            SpatialModule(in_features, module_features, spatial_graphs, spatial_hidden) if spatial else None
        )

    def forward(
        self, features: Tensor, mask: Tensor, geometry: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The concatenated features, zero on padding, and the sum of the edge losses, zero without `labels`.

        features: (B, R, D). mask: (B, R), False on padding. geometry: (B, R, 5). labels: (B, R), -1 for
        background. The result is (B, R, out_features): the input, each graph's module, the spatial module.
        """
        expected = {"features": (features, self.in_features), "geometry": (geometry, GEOMETRY)}
        for name, (tensor, width) in expected.items():
            if tensor.shape != (*mask.shape, width):
                raise ValueError(f"{name} must have shape {(*mask.shape, width)}, not {tuple(tensor.shape)}")
        parts, loss = [features.masked_fill(~mask[..., None], 0)], geometry.new_zeros(())
        for module in self.explicit:
            enhanced, edge_loss = module(features, mask, labels)
            parts.append(enhanced)
            loss = loss + edge_loss
        if self.spatial is not None:
            parts.append(self.spatial(features, mask, geometry))
        return torch.cat(parts, dim=-1), loss
