"""Choosing where torch runs."""

import os

import torch

from odgcn_cli.errors import InputError


def pick_device(name: str | None) -> torch.device:
    """The named device, or else the GPU if there is one. Under torchrun, each process gets its own GPU."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if name in (None, "auto"):
        name = gpu.type if gpu else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)  # Ultralytics' users write `0`
    except RuntimeError:
        raise InputError(
            f"--device {name} is not a device: give one such as cpu, cuda, cuda:1 or mps. "
            "For several GPUs, start the command with torchrun."
        ) from None
    if device.type == "cpu":
        return torch.device("cpu")
    count = torch.accelerator.device_count() if gpu and gpu.type == device.type else 0
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= count:
        raise InputError(
            f"There is no device {device.type}:{index}: torch sees {count} of that kind. "
            "Choose another with --device, such as cpu."
        )
    return torch.device(device.type, index)


def fastest_layout(device: torch.device) -> torch.memory_format:
    """For convolutions. Apple's GPU keeps torch's default, which its kernels are best tested with."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last
