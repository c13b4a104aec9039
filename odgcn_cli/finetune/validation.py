"""Scoring a detector on held-out images, and comparing two on equal terms."""

import logging
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torchvision.models.detection import FasterRCNN

from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.detectors.settings import FLOOR
from odgcn_cli.errors import InputError
from odgcn_cli.finetune.examples import Examples, only_classes
from odgcn_cli.runtime.devices import fastest_layout
from odgcn_cli.runtime.processes import ProcessGroup
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Bools, Detections, GroundTruth, Ints
from odgcn_cli.structures.boxes import xyxy_to_xywh

log = logging.getLogger(__name__)


def unseen(held_out: Examples, seen: Sequence[int], names: Sequence[str]) -> Examples:
    """The held-out images that no detector here has trained on, and their objects of the classes `names`."""
    fresh = ~np.isin(held_out.fingerprints, seen)
    if not fresh.any():
        raise InputError(
            "The starting or baseline detector was trained on every held-out image; hold out others."
        )
    if not fresh.all():
        log.warning(
            "%d held-out images are left out: the starting or baseline detector trained on them.",
            (~fresh).sum(),
        )
    held_out = held_out.only(fresh)
    known = known_classes(held_out.truth, names)
    if not held_out.truth.class_counts()[known].any():
        raise InputError("The held-out images have no object of a class that the training images name.")
    if unknown := np.count_nonzero(held_out.truth.class_counts()[~known]):
        log.info("%d classes of the held-out images are not trained, and not scored.", unknown)
    return replace(held_out, truth=only_classes(held_out.truth, known))


def known_classes(truth: GroundTruth, names: Sequence[str]) -> Bools:
    return np.isin(np.arange(len(truth.classes)), _positions(truth, names))


def _positions(truth: GroundTruth, names: Sequence[str]) -> Ints:
    """For each of a detector's classes, the position of the truth's class that it is, or -1."""
    joined = join_classes(dict(enumerate(names)), truth.classes.ids, truth.classes.names)
    return np.array([joined.get(label, -1) for label in range(len(names))])


@torch.no_grad()
def detect(
    model: FasterRCNN, names: Sequence[str], examples: Examples, device: torch.device, processes: ProcessGroup
) -> Detections:
    """In float32 and one image at a time, so that padding and rounding favour neither side."""
    model.to(device, memory_format=fastest_layout(device)).eval()
    model.roi_heads.score_thresh, model.roi_heads.detections_per_img = FLOOR, examples.truth.max_dets
    positions, parts = _positions(examples.truth, names), {}
    with progress("Validating", len(examples)) as advance:
        for image in range(processes.rank, len(examples), processes.size):
            (output,) = model([examples.load(image)[0].to(device) / 255])
            xyxy, label, score = (output[key].cpu().numpy() for key in ("boxes", "labels", "scores"))
            parts[image] = Detections.of(
                np.full(len(score), image), positions[label - 1], xyxy_to_xywh(xyxy), score
            )
            advance(processes.size, "")
    parts = dict(ChainMap(*processes.from_leader(processes.gather(parts))))
    detections = Detections.join([parts[image] for image in range(len(examples))])
    return replace(detections, row=np.arange(len(detections)))[detections.label >= 0]
