"""A frozen image model that turns a picture into a grid of features."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hkrm.precision import fastest_dtype
from odgcn_cli.detectors.interface import weights_digest
from odgcn_cli.detectors.loading import require
from odgcn_cli.devices import pick_device
from odgcn_cli.errors import InputError
from odgcn_cli.refiner.pixels.spec import BackboneSpec

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class _Network:
    module: nn.Module
    features: Callable[[Tensor], Tensor]  # (1, tokens, D), with the patches last, or (1, D, h, w)
    stride: int
    mean: Any
    std: Any


class Backbone:
    def __init__(self, spec: BackboneSpec, device: str | None) -> None:
        self.device = pick_device(device)
        self.dtype = fastest_dtype(self.device)
        self.network = _load(spec.name)
        digest = weights_digest(self.network.module)
        if spec.digest not in ("", digest):
            raise InputError(
                f"The backbone {spec.name} has other weights than in training; restore it, or train again."
            )
        name = str(Path(spec.name).resolve()) if Path(spec.name).is_dir() else spec.name
        self.spec = msgspec.structs.replace(spec, name=name, digest=digest)
        self.network.module.eval().to(self.device, self.dtype)

    @torch.no_grad()
    def grid(self, picture: Image.Image) -> Tensor:
        """(h, w, D) float16 features, on the CPU, of cells that cover the picture exactly."""
        network = self.network
        width, height = (
            max(1, round(side * (self.spec.side / max(picture.size)) / network.stride))
            for side in picture.size
        )
        resized = picture.resize((width * network.stride, height * network.stride), Image.Resampling.BICUBIC)
        pixels = (torch.from_numpy(np.array(resized)) / 255 - torch.tensor(network.mean)) / torch.tensor(
            network.std
        )
        out = network.features(pixels.permute(2, 0, 1)[None].to(self.device, self.dtype))[0]
        grid = out.permute(1, 2, 0) if out.ndim == 3 else out[-width * height :].view(height, width, -1)
        return grid.half().cpu().contiguous()


def _load(name: str) -> _Network:
    config = Path(name, "config.json")
    local_timm = config.is_file() and b'"pretrained_cfg"' in config.read_bytes()
    from_timm = local_timm or name.startswith("timm/") or not ("/" in name or Path(name).is_dir())
    require("timm" if from_timm else "transformers", f"The backbone {name}")
    try:
        if from_timm:
            return _from_timm(f"local-dir:{name}" if local_timm else name.removeprefix("timm/"))
        return _from_transformers(name)
    except Exception as error:  # the libraries and the hub's client raise many kinds, with no base in common
        raise InputError(f"The backbone {name} cannot be loaded: {error}") from error


def _from_transformers(name: str) -> _Network:
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging as their_logging

    their_logging.disable_progress_bar()
    their_logging.set_verbosity_error()
    model = AutoModel.from_pretrained(name, trust_remote_code=False)
    model = getattr(model, "vision_model", model)
    patch = getattr(model.config, "patch_size", None)
    sized = "interpolate_pos_encoding" in signature(model.forward).parameters
    extra = {"interpolate_pos_encoding": True} if sized else {}
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        mean, std = processor.image_mean, processor.image_std
    except OSError:  # a folder that holds the model alone
        mean, std = IMAGENET

    def features(pixels: Tensor) -> Tensor:
        return model(pixel_values=pixels, **extra).last_hidden_state

    if hasattr(model.config, "window_size"):
        raise ValueError("windowed transformers give no plain grid of patches")
    return _Network(
        model, features, patch if patch and not hasattr(model.config, "depths") else 32, mean, std
    )


def _from_timm(name: str) -> _Network:
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=0)
    stride = 32
    if isinstance(model, timm.models.VisionTransformer):
        model = timm.create_model(name, pretrained=True, num_classes=0, dynamic_img_size=True)
        stride = model.patch_embed.patch_size[0]
    elif model.pretrained_cfg.get("fixed_input_size"):
        raise ValueError("it takes images of one size only")
    config = model.pretrained_cfg
    return _Network(model, model.forward_features, stride, config["mean"], config["std"])
