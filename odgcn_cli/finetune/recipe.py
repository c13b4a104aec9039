"""How to train: the presets, and the learning rate at each step."""

import math
from collections.abc import Iterable
from typing import Literal

import msgspec
import torch

MAX_WARM_UP = 500


class Recipe(msgspec.Struct, frozen=True):
    preset: Literal["quick", "paper"]  # AdamW with a cosine decay, or SGD with three drops
    steps: int
    batch_size: int  # images a step, over all processes
    lr: float
    heads_only: bool
    seed: int

    def scales(self, size: int) -> tuple[int, ...]:
        """The shorter sides to train at. `size` is last, because torchvision detects at the last one."""
        sixths = (4, 5, 7, 8, 6) if self.preset == "paper" else (5, 7, 6)
        return tuple(size * sixth // 6 for sixth in sixths)

    def learning_rate(self, step: int) -> float:
        """At `step`, counted from 0. It rises over the first tenth of the run, or 500 steps."""
        warm_up = min(1, (step + 1) / min(MAX_WARM_UP, math.ceil(self.steps / 10)))
        done = step / self.steps
        if self.preset == "paper":  # "reduce three times (x 0.01)"; the paper does not say when
            return self.lr * warm_up * 0.01 ** (sum(done >= drop for drop in (0.6, 0.8, 0.9)) / 3)
        return self.lr * warm_up * (1 + math.cos(math.pi * done)) / 2

    def optimiser(self, parameters: Iterable[torch.Tensor], device: torch.device) -> torch.optim.Optimizer:
        if self.preset == "paper":  # not fused: that leaves momentum unset if float16 skips the first step
            return torch.optim.SGD(parameters, self.lr, momentum=0.9, weight_decay=1e-4)
        fused = True if device.type == "cpu" else None  # a GPU's default already joins the kernels
        return torch.optim.AdamW(parameters, self.lr, weight_decay=0.05, fused=fused)


def default_lr(preset: str, from_detector: bool) -> float:
    if preset == "paper":
        return 0.01
    return 5e-5 if from_detector else 3e-4  # a trained detector forgets at the rate that new heads need


def default_size(preset: str) -> int:
    return 600 if preset == "paper" else 384
