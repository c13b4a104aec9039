"""Optimiser steps, in one process or in several under torchrun.

A step's images are cut into passes, which are divided among the processes. What a pass holds, and its random
numbers, depend only on the seed and its place in the run. So the number of processes does not change the
gradients, and a resumed run is the run that was killed.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torchvision.models.detection import FasterRCNN

from hkrm.precision import mixed_precision
from odgcn_cli.detectors.adapters.finetuned import WEIGHTS, under
from odgcn_cli.errors import InputError
from odgcn_cli.finetune.examples import Example, Examples, draws
from odgcn_cli.finetune.recipe import Recipe
from odgcn_cli.runtime.devices import fastest_layout
from odgcn_cli.runtime.processes import ProcessGroup

MAX_GRADIENT_NORM = 10.0
WORKERS = {"cpu": 0}  # that decode images. A CPU needs its cores for the network.
ACCELERATOR_WORKERS = 4


class Trainer:
    def __init__(
        self,
        model: FasterRCNN,
        recipe: Recipe,
        device: torch.device,
        dtype: torch.dtype,
        pass_size: int | None,
        processes: ProcessGroup,
    ) -> None:
        """`pass_size` images go through the network together; by default, a GPU's whole share."""
        self.processes = processes
        share, uneven = divmod(recipe.batch_size, self.processes.size)
        # A CPU gains nothing from a batch, and would compute the padding that makes its images one size.
        self.pass_size = pass_size or (1 if device.type == "cpu" else share)
        if uneven or share % self.pass_size:
            multiple = self.processes.size * (pass_size or 1)
            raise InputError(
                f"--batch-size must be a multiple of {multiple} (processes times --micro-batch)."
            )
        self.recipe, self.device, self.dtype, self.step = recipe, device, dtype, 0
        self.model = model.to(device, memory_format=fastest_layout(device))
        model.transform.min_size = recipe.scales(model.transform.min_size[-1])
        _freeze(model, recipe.heads_only)
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.optimiser = recipe.optimiser(self.parameters.values(), device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def run(self, examples: Examples) -> Iterator[dict[str, float]]:
        """Take the remaining steps, and yield the losses of each."""
        network = self.model
        if self.processes.size > 1:
            # The processes talk through the CPU. Gradients need the device's own backend: NCCL on a GPU.
            torch.get_device_module(self.device).set_device(self.device)
            group = distributed.new_group(backend=distributed.get_default_backend_for_device(self.device))
            network = DistributedDataParallel(self.model, process_group=group, broadcast_buffers=False)
        for batch in self._batches(examples):
            self.optimiser.zero_grad()
            try:
                losses = self.backward(network, batch)
            except torch.OutOfMemoryError as error:
                raise InputError(f"{self.device} is out of memory; lower --micro-batch or --size.") from error
            self._update(sum(losses.values()))
            yield losses

    def backward(
        self, network: FasterRCNN | DistributedDataParallel, batch: list[Example]
    ) -> dict[str, float]:
        """Gradients of the mean loss over all processes' batches, and those losses."""
        for layer in self.model.modules():  # two images are too few for batch norm's statistics
            layer.training = not isinstance(layer, nn.BatchNorm2d)
        passes, totals = len(batch) // self.pass_size, []
        for number in range(passes):
            place = [self.recipe.seed, self.step, self.processes.rank * passes + number]
            torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
            part = batch[number * self.pass_size : (number + 1) * self.pass_size]
            images = [pixels.to(self.device) / 255 for pixels, _ in part]
            targets = [{key: value.to(self.device) for key, value in target.items()} for _, target in part]
            more_to_come = isinstance(network, DistributedDataParallel) and number < passes - 1
            with (
                network.no_sync() if more_to_come else nullcontext(),
                mixed_precision(self.model, self.dtype),
            ):
                losses = network(images, targets)
                stacked = torch.stack(list(losses.values())) / passes
                self.scaler.scale(stacked.sum()).backward()
            totals.append(stacked.detach())
        mean = torch.stack(totals).sum(0).cpu() / self.processes.size
        if self.processes.size > 1:
            distributed.all_reduce(mean)
        return dict(zip((name.removeprefix("loss_") for name in losses), mean.tolist(), strict=True))

    def _update(self, loss: float) -> None:
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM)
        # In float16 an overflowing gradient is routine: the scaler skips that step and lowers its scale.
        if not (math.isfinite(loss) and (self.scaler.is_enabled() or norm.isfinite())):
            raise InputError(
                f"Training diverged at step {self.step + 1}. Start again, in a new folder, with --lr "
                f"under {self.recipe.lr:g} or with --precision float32."
            )
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.learning_rate(self.step)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.step += 1

    def _batches(self, examples: Examples) -> DataLoader:
        """This process's share of each remaining step."""
        size, share = self.recipe.batch_size, self.recipe.batch_size // self.processes.size
        stream, first = draws(len(examples), self.recipe.seed, self.step * size), self.processes.rank * share
        batches = (
            list(islice(stream, size))[first : first + share] for _ in range(self.step, self.recipe.steps)
        )
        workers = WORKERS.get(self.device.type, ACCELERATOR_WORKERS)
        return DataLoader(examples, batch_sampler=batches, num_workers=workers, collate_fn=list)

    def state(self) -> dict[str, Tensor]:
        """The weights and, while steps remain, all else that `restore` needs."""
        tensors = {WEIGHTS + name: value for name, value in self.model.state_dict().items()}
        if self.step < self.recipe.steps:
            for name, parameter in self.parameters.items():
                tensors |= {f"optimiser.{name}/{k}": v for k, v in self.optimiser.state[parameter].items()}
            tensors |= {f"scaler.{k}": torch.tensor(v) for k, v in self.scaler.state_dict().items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor], step: int) -> None:
        self.model.load_state_dict(under(WEIGHTS, tensors))
        saved = self.optimiser.state_dict()
        for index, (name, parameter) in enumerate(self.parameters.items()):
            # The file is row-major, and a fused optimiser takes its state to be laid out as the weight is.
            saved["state"][index] = {
                key: torch.empty_like(parameter).copy_(value) if value.ndim else value.clone()
                for key, value in under(f"optimiser.{name}/", tensors).items()
            }
        self.optimiser.load_state_dict(saved)
        if scaler := under("scaler.", tensors):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler.items()})
        self.step = step


def _freeze(model: FasterRCNN, whole_trunk: bool) -> None:
    """Batch norm always; the trunk up to its first output (the paper's "before conv3"), or all of it."""
    model.requires_grad_(True)
    trunk = model.backbone.body
    for name, stage in trunk.named_children():
        stage.requires_grad_(False)
        if name in trunk.return_layers and not whole_trunk:
            break
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
