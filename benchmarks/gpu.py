"""Every GPU check and timing of HKRM: `python -m benchmarks.gpu`.

It needs torch, torchvision and hkrm/, downloads nothing, and uses random weights and images. On a CPU it runs
the same code at a smaller size. The exit status is 1 if a check fails; a missed speed goal is only printed.
"""

import argparse
import copy
import statistics
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models import resnet18, resnet50
from torchvision.models.detection import FasterRCNN

from hkrm import EdgeNetwork
from hkrm.faster_rcnn import REGIONS, add_hkrm
from hkrm.precision import fastest_dtype, mixed_precision
from hkrm.pyramid import pyramid_detector

FEATURES, CLASSES = 2048, 80
Work = Callable[[], object]


def detector(device: torch.device, size: int, modules: bool, large: bool = False) -> FasterRCNN:
    """Frozen as `odgcn hkrm train` freezes it. With or without modules, it trains on 128 regions an image."""
    torch.manual_seed(0)
    trunk = (resnet50 if large else resnet18)(zero_init_residual=True)
    widths = [(256 if large else 64) * 2**level for level in range(4)]
    model = pyramid_detector(trunk, widths, CLASSES, min_size=size, box_score_thresh=0.0)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) or layer in (trunk.conv1, trunk.layer1):
            layer.requires_grad_(False).eval()
    add_hkrm(model, [torch.rand(CLASSES, CLASSES)] * 2 * modules, spatial=modules)
    return model.to(device, memory_format=torch.channels_last)


def batch(
    device: torch.device, size: int, seed: int, count: int
) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
    torch.manual_seed(seed)
    corners = torch.rand(count, 7, 2, device=device) * size / 2
    labels = torch.arange(1, 8, device=device)
    targets = [{"boxes": torch.cat([xy, xy + size / 3], 1), "labels": labels} for xy in corners]
    return list(torch.rand(count, 3, size, size * 4 // 3, device=device)), targets


def training_step(model: FasterRCNN, inputs: tuple[Any, Any], dtype: torch.dtype) -> Callable[[], Tensor]:
    optimiser = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.005, momentum=0.9)
    scaler = torch.amp.GradScaler(inputs[0][0].device.type, init_scale=256, enabled=dtype == torch.float16)

    def step() -> Tensor:
        optimiser.zero_grad()
        with mixed_precision(model, dtype):
            loss = sum(model(*inputs).values())
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss.detach()

    return step


def gradient(model: torch.nn.Module) -> Tensor:
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual - expected).norm() / expected.norm()).item()


def edge_error(device: torch.device, dtype: torch.dtype) -> float:
    """Of the tiled edges and their gradients, against the direct form in float32."""
    network, results = EdgeNetwork(FEATURES).to(device), []
    features = torch.randn(1, REGIONS, FEATURES, device=device).relu()
    for form, kind in ((network, dtype), (network.direct, torch.float32)):
        network.zero_grad()
        with torch.autocast(device.type, kind, enabled=kind != torch.float32):
            edges = form(features).float()
        (edges - 1).square().sum().div(REGIONS).backward()
        results.append((edges.detach(), gradient(network)))
    return max(relative_error(*pair) for pair in zip(*results, strict=True))


@torch.no_grad()
def conversion_error(device: torch.device) -> float:
    plain, (images, _) = detector(device, 96, modules=False).eval(), batch(device, 96, 0, 1)
    converted = add_hkrm(copy.deepcopy(plain), [torch.rand(CLASSES, CLASSES)] * 2)
    (before,), (after,) = plain(images), converted(images)
    return max((before[key] - after[key]).abs().max().item() for key in before)


def loss_left(device: torch.device, dtype: torch.dtype) -> float:
    step = training_step(detector(device, 96, modules=True), batch(device, 96, 0, 1), dtype)
    losses = [step() for _ in range(10)]
    return (losses[-1] / losses[0]).item()


def share_of_gradient(rank: int, device: torch.device, folder: Path) -> None:
    two_gpus = device.type == "cuda" and torch.cuda.device_count() > 1
    if two_gpus:
        torch.cuda.set_device(device := torch.device("cuda", rank))
    distributed.init_process_group(
        "nccl" if two_gpus else "gloo", (folder / "store").as_uri(), rank=rank, world_size=2
    )
    model = detector(device, 96, modules=True)
    network = torch.nn.parallel.DistributedDataParallel(model)
    sum(network(*batch(device, 96, rank, 1)).values()).backward()
    torch.save(gradient(model).cpu(), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def two_process_error(device: torch.device) -> float:
    model = detector(device, 96, modules=True)
    for seed in range(2):
        (sum(model(*batch(device, 96, seed, 1)).values()) / 2).backward()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(share_of_gradient, (device, Path(folder)), nprocs=2)
        return relative_error(torch.load(Path(folder) / "0.pt"), gradient(model).cpu())


def checks(device: torch.device, dtypes: dict[str, torch.dtype]) -> Iterator[tuple[str, float, float]]:
    for name, dtype in dtypes.items():
        limit = 1e-3 if dtype == torch.float32 else 0.05
        yield f"Tiled edges and gradients against the direct form, {name}", edge_error(device, dtype), limit
        yield f"Share of the loss left after ten steps, {name}", loss_left(device, dtype), 0.8
    yield "Change in a converted detector's outputs", conversion_error(device), 0
    yield "Gradients of two processes against one", two_process_error(device), 0.01


def milliseconds(device: torch.device, *works: Work) -> list[float]:
    """The median for each. They take turns, so that a change in the machine's speed falls on all."""
    warm_up, rounds = (1, 5) if device.type == "cpu" else (10, 50)
    times: list[list[float]] = [[] for _ in works]
    for _ in range(warm_up + rounds):
        for work, taken in zip(works, times, strict=True):
            started = time.perf_counter()
            work()
            torch.get_device_module(device).synchronize()
            taken.append(time.perf_counter() - started)
    return [1000 * statistics.median(taken[warm_up:]) for taken in times]


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made within the block hold at once, on any device."""

    def __init__(self) -> None:
        super().__init__()
        self.live: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


def megabytes(work: Work) -> float:
    with PeakMemory() as memory:
        work()
    return memory.peak / 1e6


def timings(
    device: torch.device, name: str, dtype: torch.dtype
) -> Iterator[tuple[str, list[float], float | None]]:
    """What is measured, its peer's figure and ours, and the most that ours should be of the peer's."""
    gpu = device.type != "cpu"
    network = EdgeNetwork(FEATURES).to(device)
    features = torch.randn(2 if gpu else 1, REGIONS, FEATURES, device=device).relu().to(dtype)
    autocast = torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
    forward = [autocast(lambda form=form: form(features)) for form in (network.direct, network)]
    both = [lambda run=run: run().float().square().mean().backward() for run in forward]
    with torch.no_grad():
        times = milliseconds(device, *forward)
    yield f"Edges, forward, {name}, ms", times, None if gpu else 1 / 2
    yield f"Edges, forward and backward, {name}, ms", milliseconds(device, *both), 1 / 3 if gpu else None
    yield f"Edges, peak memory, {name}, MB", list(map(megabytes, both)), 1 / 4
    size = 600 if gpu else 320
    inputs = batch(device, size, 0, len(features))
    steps = [
        training_step(detector(device, size, modules, large=gpu), inputs, dtype) for modules in (False, True)
    ]
    title = f"Training step, ResNet-{50 if gpu else 18} at {size} pixels, {name}, ms"
    yield title, milliseconds(device, *steps), 1.1 if gpu else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(parser.parse_args().device)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    else:
        print(
            f"CPU, {torch.get_num_threads()} threads, torch {torch.__version__}. No GPU figure is measured.\n"
        )
    dtypes = {str(dtype).removeprefix("torch."): dtype for dtype in (torch.float32, fastest_dtype(device))}

    passed = []
    print("| Check | Value | At most | Result |\n|---|---|---|---|")
    for title, value, limit in checks(device, dtypes):
        passed.append(value <= limit)
        print(f"| {title} | {value:.2g} | {limit:g} | {'passed' if passed[-1] else 'FAILED'} |", flush=True)

    print("\n| Measure | Direct form, or no modules | Ours | Ratio | Goal |\n|---|---|---|---|---|")
    for name, dtype in dtypes.items():
        for title, (peer, ours), goal in timings(device, name, dtype):
            verdict = f"{goal:.2f}: {'met' if ours / peer <= goal else 'missed'}" if goal else ""
            print(f"| {title} | {peer:.1f} | {ours:.1f} | {ours / peer:.2f} | {verdict} |", flush=True)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
