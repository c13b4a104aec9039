"""Make any object detector more accurate without retraining it. See docs/python.md."""

# Lazy, so that `odgcn --help` loads no numerical library.
lazy from odgcn_cli.alignment.stated import Stated
lazy from odgcn_cli.api.checking import evaluate_model
lazy from odgcn_cli.api.comparing import compare
lazy from odgcn_cli.api.detecting import detect
lazy from odgcn_cli.api.evaluating import evaluate
lazy from odgcn_cli.api.frames import Frame
lazy from odgcn_cli.api.refining import Refiner, load
lazy from odgcn_cli.api.training import Training, train
lazy from odgcn_cli.detectors.adapters.ultralytics_outputs import with_class_scores
lazy from odgcn_cli.detectors.settings import Overrides
lazy from odgcn_cli.errors import InputError
lazy from odgcn_cli.evaluation.comparison import Comparison
lazy from odgcn_cli.evaluation.summary import Summary

__all__ = [
    "Comparison",
    "Frame",
    "InputError",
    "Overrides",
    "Refiner",
    "Stated",
    "Summary",
    "Training",
    "compare",
    "detect",
    "evaluate",
    "evaluate_model",
    "load",
    "train",
    "with_class_scores",
]
