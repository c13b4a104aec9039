"""Quicker convolutions for Ultralytics' networks on x86 CPUs, through oneDNN."""

import platform
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import DFL, Conv

from hkrm.precision import fastest_dtype

# The others multiply features by text or by queries, which wants one type on both sides.
CONVOLUTIONAL = ("DetectionModel", "SegmentationModel", "PoseModel")
SHAPES_KEPT = 4  # each holds a copy of the weights; a video has one shape for each view


def fuse_activations(backend: Any) -> None:
    """Have oneDNN apply SiLU inside each convolution, and lay out its weights once, not on every frame.

    The head's last layers and its DFL get quicker forms too. `torch.compile` would do the same, after minutes
    of compiling.
    """
    for layer in backend.model.modules() if _has_onednn(backend) else ():
        if _is_fusable(layer):
            layer.forward = _fused(layer.conv, torch.float32)
        elif type(layer) is nn.Sequential and type(layer[-1]) is nn.Conv2d:  # the head's last layers
            last: Any = layer[-1]
            last.forward = _fused(last, torch.float32, "none")
        elif type(layer) is DFL:
            layer.forward = partial(_expected_bins, layer.conv.weight.flatten())


def suits_bfloat16(backend: Any) -> bool:
    native = _has_onednn(backend) and fastest_dtype(backend.device) == torch.bfloat16
    return native and type(backend.model).__name__ in CONVOLUTIONAL


def to_bfloat16(network: Any) -> nn.Module:
    """In place. Only the fused blocks change type, so the last layers and the boxes keep their precision."""
    for layer in network.modules():
        if _is_fusable(layer):
            layer.forward = _fused(layer.conv, torch.bfloat16)
        elif isinstance(getattr(layer, "weight", None), Tensor):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    for index in network.model[-1].f:  # trackers read the head's sources into NumPy, which has no bfloat16
        network.model[index].register_forward_hook(lambda _, inputs, output: output.float())
    return network


def _has_onednn(backend: Any) -> bool:
    if backend.format != "pt" or backend.device.type != "cpu" or backend.fp16:
        return False
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


def _is_fusable(block: Any) -> bool:
    """A convolution and its SiLU, with the batch norm between them already folded in."""
    return type(block) is Conv and [type(part) for part in block.children()] == [nn.Conv2d, nn.SiLU]


def _expected_bins(bins: Tensor, logits: Tensor) -> Tensor:
    """(B, 4, A) from (B, 4 * bins, A). Ultralytics transposes and convolves, which is slower."""
    return bins @ logits.unflatten(1, (4, -1)).softmax(dim=2)


def _fused(conv: Any, dtype: torch.dtype, activation: str = "swish") -> Callable[[Tensor], Tensor]:
    geometry, mkldnn = (conv.padding, conv.stride, conv.dilation, conv.groups), torch.ops.mkldnn
    convolve, rest = mkldnn._convolution_pointwise.default, (conv.bias, *geometry, activation, (), "")

    @lru_cache(SHAPES_KEPT)
    def weight(shape: torch.Size) -> Tensor:
        # With AVX2 the best layout depends on the shape, and going from one layout to another is very slow.
        return mkldnn._reorder_convolution_weight(conv.weight.to(dtype), *geometry, shape)

    return lambda inputs: convolve(
        inputs if inputs.dtype == dtype else inputs.to(dtype), weight(inputs.shape), *rest
    )
