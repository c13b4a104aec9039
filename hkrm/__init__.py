"""Hybrid Knowledge Routed Modules (Jiang et al., NeurIPS 2018), as plain torch modules on padded batches.

`hkrm.faster_rcnn` puts them into torchvision's Faster R-CNN. Only it and `hkrm.pyramid` import torchvision.
"""

from hkrm.edges import EdgeNetwork
from hkrm.explicit import ExplicitModule
from hkrm.head import HKRMHead
from hkrm.spatial import SpatialModule

__all__ = ["EdgeNetwork", "ExplicitModule", "HKRMHead", "SpatialModule"]
