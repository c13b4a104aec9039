"""Each view's boxes on labelled images, kept so that training again, as with another budget, is quick."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import torch

from odgcn_cli.detectors.batches import Outcome, detect_files
from odgcn_cli.detectors.interface import Detector, ImageDetections
from odgcn_cli.detectors.journal import FORMAT_VERSION
from odgcn_cli.runtime.caches import open_cache


def detect_cached(detector: Detector, paths: Sequence[Path], batch_size: int) -> Iterator[Outcome]:
    """`detect_files`, for the images whose content these weights and settings have not yet seen."""
    decisive = msgspec.structs.replace(detector.settings, spec="", class_names={})
    run = msgspec.json.encode([FORMAT_VERSION, str(torch.__version__), detector.device.type, decisive])
    keys, left = {}, []
    with open_cache("views") as cache:
        for path in paths:
            detections = None
            with suppress(OSError, msgspec.DecodeError):  # detecting reports the one and replaces the other
                keys[path] = hashlib.sha256(run + path.read_bytes()).hexdigest()[:40]
                stored = cache.get(keys[path], b"", retry=True)
                detections = msgspec.msgpack.decode(stored, type=ImageDetections)
            if detections:
                yield path, detections
            else:
                left.append(path)
        for path, outcome in detect_files(detector, left, batch_size):
            if isinstance(outcome, ImageDetections) and path in keys:
                cache.set(keys[path], msgspec.msgpack.encode(outcome), retry=True)
            yield path, outcome
