"""Running detectors on images: one adapter for each library, behind one interface."""

from typing import TYPE_CHECKING, Any

from odgcn_cli.detectors.settings import DetectorSettings, Overrides
from odgcn_cli.detectors.specs import is_detector

if TYPE_CHECKING:
    from odgcn_cli.detectors.run import detect_to_file

__all__ = ["DetectorSettings", "Overrides", "detect_to_file", "is_detector"]


def __getattr__(name: str) -> Any:
    if name != "detect_to_file":
        raise AttributeError(name)
    from odgcn_cli.detectors.run import detect_to_file  # brings torch, which reading a model must not

    return detect_to_file
