"""Telling, without loading anything, which library a DETECTOR argument belongs to."""

import re
import zipfile
from pathlib import Path

from odgcn_cli.detectors.adapters.finetuned import is_finetuned
from odgcn_cli.detectors.settings import Family

_TORCHVISION_NAME = re.compile(r"((faster|mask|keypoint)rcnn|retinanet|fcos|ssd(lite)?\d+)_\w+(:.+)?")
_ULTRALYTICS_NAME = re.compile(r"(yolo(v?\d|e-)|rtdetr-)[\w-]+")
_ULTRALYTICS_FILE = re.compile(r"\.(pt|torchscript|onnx|engine|mlpackage|aimodel|pb|tflite|mnn)$|_\w+_model$")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_DATA_SUFFIXES = {".json", ".jsonl", ".ndjson", ".gz", ".txt", ".csv", ".yaml", ".yml", ".pkl", ".odgcn"}


def is_detector(spec: str) -> bool:
    return family_of(spec) is not None


def family_of(spec: str) -> Family | None:
    path = Path(spec)
    if is_finetuned(path):
        return "finetuned"
    if (path / "preprocessor_config.json").is_file():
        return "transformers"
    if not path.exists() and _TORCHVISION_NAME.fullmatch(spec):
        return "torchvision"
    if path.suffix.lower() in (".pth", ".ckpt", ".safetensors") or _holds_torchvision_weights(path):
        return "torchvision"
    if _ULTRALYTICS_FILE.search(path.name.lower()):
        return "ultralytics"
    if path.exists() or path.suffix.lower() in _DATA_SUFFIXES:
        return None
    if _ULTRALYTICS_NAME.fullmatch(spec):
        return "ultralytics"
    # Beside a folder of that name, "runs/lables" is a mistyped path rather than a model on the hub.
    return "transformers" if _HUB_NAME.fullmatch(spec) and not path.parent.is_dir() else None


def weights_file(spec: str) -> Path:
    """Where the weights would be, if they are a local file."""
    return Path(spec.partition(":")[2] if _TORCHVISION_NAME.fullmatch(spec) else spec).expanduser()


def _holds_torchvision_weights(path: Path) -> bool:
    """Both libraries' users call their files .pt. The pickle is searched here, not loaded."""
    if path.suffix.lower() != ".pt":
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            content = archive.open(pickles[0]).read(1 << 22) if pickles else b""
    except OSError, zipfile.BadZipFile:
        return False
    return b"backbone." in content and b"ultralytics.nn" not in content
