"""Features on disk, by image content and backbone. The least recently used go when it is full."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from odgcn_cli.errors import InputError
from odgcn_cli.formats.images import open_image
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.runtime.caches import open_cache
from odgcn_cli.structures import Floats

DESCRIPTOR = b"regions 1"  # a change to `describe` needs a new name here


class GridCache:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.store = backbone, open_cache("features")

    def key(self, image: Path, part: bytes = b"") -> str:
        spec = self.backbone.spec
        part += b"fused" * spec.fused_attention
        digest = hashlib.sha256(f"{spec.digest} {spec.side} ".encode() + image.read_bytes() + part)
        return digest.hexdigest()[:40]

    def grid(self, image: Path) -> Tensor:
        def compute() -> Tensor:
            grid = self.backbone.grid(open_image(image))
            if not np.isfinite(grid.numpy()).all():
                raise InputError(
                    f"The backbone's features for {image} overflow 16 bits; choose another backbone."
                )
            return grid

        return self._cached(self.key(image), compute)

    def regions(self, image: Path, unit_xyxy: Floats) -> Tensor:
        """The boxes' descriptors, so that training again with other options need not pool again."""

        def compute() -> Tensor:
            return self.backbone.regions(self.grid(image), unit_xyxy)

        return self._cached(self.key(image, DESCRIPTOR + unit_xyxy.tobytes()), compute)

    def _cached(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        with suppress(SafetensorError):  # a missing or damaged entry is made again
            return load(self.store.get(key, b"", retry=True))["grid"]
        tensor = compute()
        self.store.set(key, BytesIO(save({"grid": tensor})), read=True, retry=True)  # a stream writes faster
        self.store.cull(retry=True)  # a write alone evicts ten entries at most, however small they are
        return tensor
