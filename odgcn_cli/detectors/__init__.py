"""Running detectors on images: one adapter for each library, behind one interface."""

from odgcn_cli.detectors.settings import DetectorSettings, Overrides
from odgcn_cli.detectors.specs import is_detector

__all__ = ["DetectorSettings", "Overrides", "is_detector"]
