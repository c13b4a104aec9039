"""The data that every other part passes around."""

from odgcn_cli.structures.arrays import Bools, Floats, Ints
from odgcn_cli.structures.detections import Detections
from odgcn_cli.structures.ground_truth import Classes, Federated, GroundTruth, Id, Images

__all__ = ["Bools", "Classes", "Detections", "Federated", "Floats", "GroundTruth", "Id", "Images", "Ints"]
