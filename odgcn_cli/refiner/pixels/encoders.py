"""timm's and Hugging Face's image models, behind one interface: pixels in, a map of features out.

Stored models depend on these features. Any that change need a new `revision`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from odgcn_cli.detectors.loading import require
from odgcn_cli.errors import InputError

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CONVOLUTION_STEP = 32
TRIAL_CELLS = (5, 7)
MAX_PREFIX = 16  # class and register tokens, which come before the patches


@dataclass(frozen=True)
class Encoder:
    module: nn.Module
    features: Callable[[Tensor], Tensor]  # (1, 3, H, W) to (1, D, h, w)
    step: int  # H and W are multiples of this
    mean: Any
    std: Any
    revision: str = ""  # joins the weights' digest, and so tells cached grids and stored models apart


def load_encoder(name: str) -> Encoder:
    config = Path(name, "config.json")
    local_timm = config.is_file() and b'"pretrained_cfg"' in config.read_bytes()
    from_timm = local_timm or name.startswith("timm/") or not ("/" in name or Path(name).is_dir())
    require("timm" if from_timm else "transformers", f"The backbone {name}")
    try:
        if from_timm:
            encoder = _from_timm(f"local-dir:{name}" if local_timm else name.removeprefix("timm/"))
        else:
            encoder = _from_transformers(name)
        _check_axes(encoder)
    except Exception as error:  # the libraries and the hub's client raise many kinds, with no base in common
        raise InputError(f"The backbone {name} cannot be loaded: {error}") from error
    return encoder


def _check_axes(encoder: Encoder) -> None:
    """Turning the picture on its side must swap the map's last two axes, and only those."""
    wide, tall = (_trial(encoder.features, encoder.step, cells) for cells in (TRIAL_CELLS, TRIAL_CELLS[::-1]))
    if wide.ndim != 4 or wide.shape != tall.mT.shape:
        raise ValueError("it gives no map of features with the channels first")


@torch.no_grad()
def _trial(features: Callable[[Tensor], Any], step: int, cells: tuple[int, int]) -> Any:
    try:
        return features(torch.zeros(1, 3, cells[0] * step, cells[1] * step))
    except Exception as error:
        raise ValueError(f"it gives no grid of features for an image of any shape ({error})") from error


def _from_timm(name: str) -> Encoder:
    import timm

    try:
        model = timm.create_model(name, pretrained=True, num_classes=0, dynamic_img_size=True).eval()
    except TypeError:  # only transformers have that option
        model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    levels = getattr(model, "feature_info", None)
    stride = levels[-1]["reduction"] if levels else CONVOLUTION_STEP
    output = _trial(model.forward_features, stride, TRIAL_CELLS)
    if getattr(output, "ndim", 0) == 4 and output.shape[-1] != model.num_features:
        return Encoder(model, model.forward_features, CONVOLUTION_STEP, mean, std)

    def features(pixels: Tensor) -> Tensor:  # tokens, or channels last: timm knows how to lay them out
        return model.forward_intermediates(pixels, indices=1, norm=True, intermediates_only=True)[0]

    plain = isinstance(model, timm.models.VisionTransformer) and model.patch_embed.patch_size[0] == stride
    return Encoder(model, features, stride, mean, std, revision="" if plain else "2")


def _from_transformers(name: str) -> Encoder:
    model, mean, std = _load_transformers(name)
    if hasattr(model.config, "window_size"):
        raise ValueError("windowed transformers give no plain grid of patches; try the same model in timm")
    patch = getattr(model.config, "patch_size", None)
    step = patch if patch and not hasattr(model.config, "depths") else CONVOLUTION_STEP
    accepted = signature(model.forward).parameters
    if "noise" in accepted:  # a masked autoencoder hides most patches, and sorts the rest by this noise
        model.config.mask_ratio = 0.0

    def features(pixels: Tensor) -> Tensor:
        rows, columns = (side // step for side in pixels.shape[2:])
        in_order = torch.arange(rows * columns, device=pixels.device)[None].float()
        options = {"interpolate_pos_encoding": True, "noise": in_order}
        options = {key: value for key, value in options.items() if key in accepted}
        tokens = model(pixel_values=pixels.to(model.dtype), **options).last_hidden_state
        if tokens.ndim == 4:
            return tokens
        if not 0 <= tokens.shape[1] - rows * columns <= MAX_PREFIX:
            raise RuntimeError(f"{tokens.shape[1]} tokens for {rows * columns} patches")
        return tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns))

    return Encoder(model, features, step, mean, std)


def _load_transformers(name: str) -> tuple[Any, Any, Any]:
    """The image model, and the mean and deviation that its pixels are normalised with."""
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging as their_logging

    their_logging.disable_progress_bar()
    their_logging.set_verbosity_error()
    model, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    if "pooler.dense.weight" in report["missing_keys"]:  # unused, and random: no two digests would agree
        model.pooler = None
    model = getattr(model, "vision_model", model).eval()
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:  # a folder that holds the model alone
        return model, *IMAGENET
    return model, processor.image_mean, processor.image_std
