"""Make any object detector more accurate without retraining it. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odgcn_cli.errors import InputError

if TYPE_CHECKING:
    from odgcn_cli.alignment.stated import Stated
    from odgcn_cli.api.evaluating import evaluate
    from odgcn_cli.api.frames import Frame
    from odgcn_cli.api.refining import Refiner, load
    from odgcn_cli.api.training import Training, train
    from odgcn_cli.detectors.adapters.ultralytics import with_class_scores
    from odgcn_cli.detectors.settings import Overrides
    from odgcn_cli.evaluation.summary import Summary

# Imported on first use, so that `odgcn --help` loads no numerical library.
_HOMES = {
    "Frame": "api.frames",
    "Overrides": "detectors.settings",
    "Refiner": "api.refining",
    "Stated": "alignment.stated",
    "Summary": "evaluation.summary",
    "Training": "api.training",
    "evaluate": "api.evaluating",
    "load": "api.refining",
    "train": "api.training",
    "with_class_scores": "detectors.adapters.ultralytics",
}

__all__ = [
    "Frame",
    "InputError",
    "Overrides",
    "Refiner",
    "Stated",
    "Summary",
    "Training",
    "evaluate",
    "load",
    "train",
    "with_class_scores",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
