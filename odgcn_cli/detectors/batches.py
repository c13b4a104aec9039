"""Running a detector over image files: decoding ahead on threads, and batching inputs of one shape.

Padding an image to fit its neighbours changes what a network finds in it, so that is never done.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from PIL.Image import Image
from torch import Tensor

from odgcn_cli.detectors.interface import Detector, ImageDetections, Size
from odgcn_cli.errors import InputError
from odgcn_cli.formats.images import open_image
from odgcn_cli.runtime.prefetching import prefetched

THREADS = min(8, os.cpu_count() or 1)
MAX_WAITING_BYTES = 512 << 20  # of inputs that wait for others of their shape
MAX_ASPECT = 250  # a thinner image is resized to nothing
MAX_SCORE = 1.02  # a few steps of an 8-bit export's rounding past 1

Outcome = tuple[Path, ImageDetections | InputError]


class _Input(NamedTuple):
    path: Path
    size: Size
    pixels: Tensor


def detect_files(detector: Detector, paths: Sequence[Path], batch_size: int) -> Iterator[Outcome]:
    """One outcome for each path, in any order: its boxes, or why it cannot be read."""
    waiting: dict[torch.Size, list[_Input]] = defaultdict(list)
    for path, prepared in prefetched(partial(_decode, detector), paths, THREADS, THREADS + batch_size):
        if isinstance(prepared, InputError):
            yield path, prepared
            continue
        waiting[prepared.pixels.shape].append(prepared)
        fullest = max(waiting, key=lambda shape: len(waiting[shape]))
        held = [each.pixels.nbytes for inputs in waiting.values() for each in inputs]
        if len(waiting[fullest]) == batch_size or len(held) > 8 * batch_size or sum(held) > MAX_WAITING_BYTES:
            yield from _detect(detector, waiting.pop(fullest))
    for inputs in waiting.values():
        yield from _detect(detector, inputs)


def detect_picture(detector: Detector, image: Image, name: str = "this frame") -> ImageDetections:
    return _run(detector, detector.prepare(image)[None], [image.size], name)[0]


def _detect(detector: Detector, inputs: list[_Input]) -> Iterator[Outcome]:
    paths, sizes, pixels = zip(*inputs, strict=True)
    return zip(paths, _run(detector, torch.stack(pixels), sizes, str(paths[0])), strict=True)


def _run(detector: Detector, batch: Tensor, sizes: Sequence[Size], name: str) -> list[ImageDetections]:
    try:
        with torch.inference_mode():
            detections = detector.detect(batch, sizes)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The device ran out of memory on a batch of {len(batch)}. Run again with a smaller --batch."
        ) from error
    except (RuntimeError, TypeError, ValueError) as error:  # how torch refuses a shape, an operator or a type
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{detector.settings.spec} fails on {name}: {reason}. It may need another --size, "
            "--batch 1 or --device cpu."
        ) from error
    return [as_probabilities(each, detector.settings.spec) for each in detections]


def as_probabilities(detections: ImageDetections, spec: str) -> ImageDetections:
    best = max(detections.score, default=0)
    if best > MAX_SCORE:
        raise InputError(
            f"{spec} gives a score of {best:.3g}, which is not a probability. An export does that if it has "
            "lost its sigmoid or is badly quantised: export it again, or give the weights that it came from."
        )
    if best <= 1:
        return detections
    score, *alt_score = ([min(p, 1.0) for p in row] for row in (detections.score, *detections.alt_score))
    return msgspec.structs.replace(detections, score=score, alt_score=alt_score)


def _decode(detector: Detector, path: Path) -> tuple[Path, _Input | InputError]:
    try:
        image = open_image(path)
    except InputError as error:
        return path, error
    if max(image.size) > MAX_ASPECT * min(image.size):
        return path, InputError(f"{path} is {image.width} x {image.height}, too thin for a detector.")
    return path, _Input(path, image.size, detector.prepare(image))
