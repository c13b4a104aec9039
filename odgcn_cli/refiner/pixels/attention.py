"""Attention by plain matrix products, for CPUs that compute in bfloat16 and have no AMX.

There torch's fused kernel is no faster than in float32, and takes most of a transformer's time.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

QUERIES_AT_ONCE = 512
LEAST_TOKENS = 200  # the fused kernel is better for many small windows


def fastest_attention(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    slow = device.type == "cpu" and dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
    return PlainAttention() if slow else nullcontext()


class PlainAttention(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func is scaled_dot_product_attention and len(args) == 3 and args[0].shape[-2] >= LEAST_TOKENS:
            scale = options.pop("scale", None) or args[0].shape[-1] ** -0.5
            if not any(isinstance(value, Tensor) or value for value in options.values()):  # such as a mask
                heads = zip(*(each.flatten(0, -3) for each in args), strict=True)
                return torch.stack([_head(q, k, v, scale) for q, k, v in heads]).unflatten(
                    0, args[0].shape[:-2]
                )
        return func(*args, **(kwargs or {}))


def _head(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    # Centring the keys leaves the softmax as it is, and keeps its inputs small enough for 16 bits.
    key, value = (key - key.mean(0)).T.contiguous(), value.contiguous()
    return torch.cat([(part @ key).softmax(1) @ value for part in (query * scale).split(QUERIES_AT_ONCE)])
