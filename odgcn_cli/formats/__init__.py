"""Reading ground truth and detections, working out how the two relate, and writing detections back."""

from odgcn_cli.formats.alignment import Aligned, align
from odgcn_cli.formats.detection_file import DetectionFile
from odgcn_cli.formats.detections import read_detections
from odgcn_cli.formats.ground_truth import read_ground_truth, warn_if_memorised
from odgcn_cli.formats.reading import Reading, decode
from odgcn_cli.formats.splits import read_aligned
from odgcn_cli.formats.stated import AS_WRITTEN, Stated
from odgcn_cli.formats.writer import write_detections

__all__ = [
    "AS_WRITTEN",
    "Aligned",
    "DetectionFile",
    "Reading",
    "Stated",
    "align",
    "decode",
    "read_aligned",
    "read_detections",
    "read_ground_truth",
    "warn_if_memorised",
    "write_detections",
]
