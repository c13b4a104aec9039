"""Features on disk, by image content and backbone. The least recently used go when it is full."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from odgcn_cli.errors import InputError
from odgcn_cli.formats.images import open_image
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.regions import describe
from odgcn_cli.runtime.folders import cache_folder
from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import Floats

DEFAULT_GB = 20
DESCRIPTOR = b"regions 1"  # a change to `describe` needs a new name here


class GridCache:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.folder = backbone, cache_folder("features")
        try:
            self.limit = float(os.environ.get("ODGCN_CACHE_GB") or DEFAULT_GB) * 1e9
        except ValueError as error:
            raise InputError(f"ODGCN_CACHE_GB must be a number: {error}.") from error
        self.used = self._trim(self.limit)

    def place_of(self, image: Path, part: bytes = b"") -> Path:
        spec = self.backbone.spec
        key = hashlib.sha256(f"{spec.digest} {spec.side} ".encode() + image.read_bytes() + part)
        return self.folder / f"{key.hexdigest()[:40]}.safetensors"

    def grid(self, image: Path) -> Tensor:
        def compute() -> Tensor:
            grid = self.backbone.grid(open_image(image))
            if not torch.isfinite(grid).all():
                raise InputError(
                    f"The backbone's features for {image} overflow 16 bits; choose another backbone."
                )
            return grid

        return self._remembered(self.place_of(image), compute)

    def regions(self, image: Path, unit_xyxy: Floats) -> Tensor:
        """The boxes' descriptors, so that training again with other options need not pool again."""

        def compute() -> Tensor:
            return describe(self.grid(image), torch.from_numpy(unit_xyxy))

        return self._remembered(self.place_of(image, DESCRIPTOR + unit_xyxy.tobytes()), compute)

    def _remembered(self, place: Path, compute: Callable[[], Tensor]) -> Tensor:
        with suppress(FileNotFoundError, SafetensorError):  # a damaged entry is simply made again
            tensor = load(place.read_bytes())["grid"]
            os.utime(place)
            return tensor
        tensor = compute()
        data = save({"grid": tensor})
        if len(data) <= self.limit:
            if self.used + len(data) > self.limit:
                self.used = self._trim(0.9 * self.limit - len(data))
            with replacing(place) as scratch:
                scratch.write_bytes(data)
            self.used += len(data)
        return tensor

    def _trim(self, most: float) -> int:
        entries = []
        for path in self.folder.glob("[!.]*.safetensors"):
            with suppress(FileNotFoundError):  # another run shares the folder
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used <= most:
                break
            with suppress(OSError):  # another run has removed it or, on Windows, is reading it
                path.unlink()
            used -= size
        return used
