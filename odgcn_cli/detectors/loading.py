"""From a DETECTOR argument, the user's options and a model's stored settings to a detector that is ready."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec

import msgspec
import torch

from odgcn_cli.detectors.classes import labels_for
from odgcn_cli.detectors.interface import Detector
from odgcn_cli.detectors.settings import DetectorSettings, Family, Overrides
from odgcn_cli.detectors.specs import family_of
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.folders import house_libraries

log = logging.getLogger(__name__)

# The libraries read these when they are imported. A user's own setting wins.
ENVIRONMENT = {
    "YOLO_AUTOINSTALL": "0",
    "YOLO_OFFLINE": "1",  # no telemetry; named weights still download
    "YOLO_VERBOSE": "0",  # it would print to stdout
    "ULTRALYTICS_SAFE_LOAD": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # asks a service on the hub to convert old weights
    "USE_HUB_KERNELS": "0",  # downloads compiled code
}
LONGEST_WAIT = 2_000_000  # seconds


def load_detector(
    spec: str, asked: Overrides, device: torch.device, stored: DetectorSettings | None = None
) -> Detector:
    family = family_of(spec)
    if family is None:
        raise InputError(
            f"{spec} is not a detector. Give Ultralytics weights (best.pt), a torchvision builder or "
            "checkpoint (fasterrcnn_resnet50_fpn_v2, model.pth), a Hugging Face model "
            "(facebook/detr-resnet-50) or a folder from `odgcn hkrm train`."
        )
    detector = _adapter(family)(spec, _filled_in(asked, stored, family) if stored else asked, device)
    settings = detector.settings
    _warn_of_unused(asked, settings)
    names = stored.class_names if stored and stored.digest == settings.digest else settings.class_names
    if asked.class_names:
        labels = labels_for(names, len(asked.class_names))
        if len(asked.class_names) != len(labels):
            raise InputError(
                f"--class-names has {len(asked.class_names)} names; {spec} has {len(names)} classes."
            )
        names = dict(zip(labels, asked.class_names, strict=True))
    detector.settings = msgspec.structs.replace(settings, class_names=names)
    if stored:
        _warn_of_changes(stored, settings)
    return detector


def cap_hub_timeout() -> None:
    """Mirrors of the hub ask for a timeout of decades, which overflows `select` in its HTTP client."""
    if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > LONGEST_WAIT:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(LONGEST_WAIT)


def require(library: str, user: str) -> None:
    """Call before importing a library: stops its telemetry, and says how to install it if it is an extra."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    cap_hub_timeout()
    house_libraries()
    if not find_spec(library):
        raise InputError(f'{user} needs {library}. In odgcn\'s folder, run: pip install ".[{library}]"')


def _adapter(family: Family) -> Callable[[str, Overrides, torch.device], Detector]:
    require("torchvision" if family == "finetuned" else family, "This detector")
    if family == "ultralytics":
        from odgcn_cli.detectors.adapters.ultralytics import UltralyticsDetector

        return UltralyticsDetector
    if family == "transformers":
        from odgcn_cli.detectors.adapters.transformers import TransformersDetector

        return TransformersDetector
    from odgcn_cli.detectors.adapters.torchvision import TorchvisionDetector

    return TorchvisionDetector


def _filled_in(asked: Overrides, stored: DetectorSettings, family: Family) -> Overrides:
    """What is stored, wherever the user has not asked for something else."""
    names = ["floor", "max_boxes"]
    if family == stored.family:  # a size or an IoU does not carry over to another library
        names += ["size"] if asked.nms_free else ["size", "nms_iou"]
        asked = replace(asked, nms_free=asked.nms_free or (asked.nms_iou is None and stored.nms_iou is None))
    return replace(asked, **{name: getattr(stored, name) for name in names if getattr(asked, name) is None})


def _warn_of_unused(asked: Overrides, used: DetectorSettings) -> None:
    if asked.size and asked.size != used.size:
        log.warning(
            "%s cannot run at --size %d, and runs at %s.", used.spec, asked.size, used.size or "its own"
        )
    if asked.nms_iou is not None and used.nms_iou is None:
        log.warning("--nms-iou has no effect: %s has no NMS to set.", used.spec)
    if asked.nms_free and used.nms_iou is not None:
        log.warning("--nms-free has no effect: %s has no NMS-free head.", used.spec)


def warn_of_other_weights(stored: DetectorSettings, digest: str, name: str) -> None:
    if stored.digest != digest:
        log.warning(
            f"The model was fitted on other weights than these ({stored.spec}, as it then was). Unless "
            f"{name} is an export of those, train again: a refiner can harm another detector's results."
        )


def _warn_of_changes(stored: DetectorSettings, used: DetectorSettings) -> None:
    warn_of_other_weights(stored, used.digest, used.spec)
    for name in ("floor", "max_boxes", "size", "nms_iou"):
        if (then := getattr(stored, name)) != (now := getattr(used, name)):
            log.warning(
                "The model was fitted with --%s %s, and this run has %s.", name.replace("_", "-"), then, now
            )
