"""For programs that run a torchvision detector themselves. See docs/detect.md."""

from odgcn_cli.detectors.adapters.torchvision import with_settings

__all__ = ["with_settings"]
