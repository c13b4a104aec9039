"""A frozen image model that turns a picture into a grid of features. The heads never run on a GPU."""

from contextlib import nullcontext
from copy import copy
from pathlib import Path
from threading import Lock
from typing import Self

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hkrm.precision import fastest_dtype
from odgcn_cli.detectors.interface import weights_digest
from odgcn_cli.errors import InputError
from odgcn_cli.refiner.pixels.attention import fastest_attention
from odgcn_cli.refiner.pixels.encoders import load_encoder
from odgcn_cli.refiner.pixels.regions import describe
from odgcn_cli.refiner.pixels.spec import BackboneSpec
from odgcn_cli.runtime.devices import pick_device
from odgcn_cli.structures import Floats

_GPU = Lock()  # Apple's crashes if two threads call it at once


class Backbone:
    def __init__(self, spec: BackboneSpec, device: str | None) -> None:
        self.device = pick_device(device)
        self.dtype = fastest_dtype(self.device)
        self.encoder = load_encoder(spec.name)
        digest = weights_digest(self.encoder.module, self.encoder.revision)
        if spec.digest not in ("", digest):
            raise InputError(
                f"The backbone {spec.name} has other weights or features than in training; restore it, or "
                "train again."
            )
        name = str(Path(spec.name).resolve()) if Path(spec.name).is_dir() else spec.name
        self.spec = msgspec.structs.replace(spec, name=name, digest=digest)
        self.encoder.module.to(self.device, self.dtype)

    def at(self, side: int) -> Self:
        """The same network, for pictures with another longer side."""
        other = copy(self)
        other.spec = msgspec.structs.replace(self.spec, side=side)
        return other

    @torch.no_grad()
    def grid(self, picture: Image.Image) -> Tensor:
        """(h, w, D) float16 features, on the CPU, of cells that cover the picture exactly."""
        encoder, scale = self.encoder, self.spec.side / max(picture.size)
        width, height = (max(1, round(side * scale / encoder.step)) * encoder.step for side in picture.size)
        resized = torch.from_numpy(np.array(picture.resize((width, height), Image.Resampling.BICUBIC)))
        attention = nullcontext() if self.spec.fused_attention else fastest_attention(self.device, self.dtype)
        try:
            with attention, nullcontext() if self.device.type == "cpu" else _GPU:
                pixels = resized.to(self.device) / 255
                pixels = (pixels - pixels.new_tensor(encoder.mean)) / pixels.new_tensor(encoder.std)
                features = encoder.features(pixels.permute(2, 0, 1)[None].to(self.dtype))
                return features[0].permute(1, 2, 0).half().contiguous().cpu()
        except (RuntimeError, TypeError, AssertionError) as error:  # a shape, an operator or a type
            raise InputError(
                f"The backbone {self.spec.name} fails at {width} x {height} pixels on {self.device}: {error}"
            ) from error

    def regions(self, grid: Tensor, unit_xyxy: Floats) -> Tensor:
        """The descriptors of some boxes, on the CPU."""
        if self.device.type != "cuda":
            return describe(grid, torch.from_numpy(unit_xyxy))
        with _GPU:
            return describe(grid.to(self.device), torch.from_numpy(unit_xyxy)).cpu()
