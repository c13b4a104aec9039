"""Mixed precision for a Faster R-CNN, with its boxes left in float32.

Under one autocast around the whole model, torchvision builds anchors and decodes proposals in the features'
type. In bfloat16 a coordinate over 512 is then a multiple of 4 pixels. So only the heavy parts are autocast.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torchvision.models.detection import FasterRCNN


def fastest_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def mixed_precision(model: FasterRCNN, dtype: torch.dtype) -> Iterator[None]:
    """Within the block, the backbone, the heads and the modules compute in `dtype` and answer in float32."""
    device = next(model.parameters()).device.type

    def autocast(forward: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: _float32(torch.autocast(device, dtype)(forward)(*args))

    heads = [part for name, part in model.roi_heads.named_children() if name in ("box_head", "hkrm")]
    parts = [] if dtype == torch.float32 else [model.backbone, model.rpn.head, *heads]
    for part in parts:
        part.forward = autocast(part.forward)
    try:
        yield
    finally:
        for part in parts:
            del part.forward


def _float32(output: Any) -> Any:
    if isinstance(output, Tensor):
        return output.float()
    if isinstance(output, dict):
        return {name: value.float() for name, value in output.items()}
    return [_float32(part) for part in output]
