"""The stages that each method runs, in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Union, get_args

from odgcn_cli.errors import InputError
from odgcn_cli.refiner.pixels.spec import MODULES
from odgcn_cli.refiner.stage import Stage, Step
from odgcn_cli.refiner.stages.boxes import Boxes
from odgcn_cli.refiner.stages.calibrate import Calibrate
from odgcn_cli.refiner.stages.fuse import Fuse
from odgcn_cli.refiner.stages.hkrm import HKRM
from odgcn_cli.refiner.stages.nms import NMS
from odgcn_cli.refiner.stages.odgcn import ODGCN, Pooling
from odgcn_cli.refiner.stages.relabel import Relabel
from odgcn_cli.refiner.stages.rescore import Rescore

Method = Literal["auto", "odgcn"]

if TYPE_CHECKING:
    AnyStage = Stage
else:
    AnyStage = Union[*Stage.__subclasses__()]  # what a model file may hold


@dataclass(frozen=True)
class Pipeline:
    """The user's choices, and the steps that follow from them."""

    method: Method = "auto"
    scores_only: bool = False
    without: Sequence[str] = ()
    has_pixels: bool = False
    nms_iou: float = 0.7
    pooling: Pooling = "max"
    modules: Sequence[str] = MODULES

    def __post_init__(self) -> None:
        for flag, given, allowed in (
            ("method", [self.method], get_args(Method)),
            ("pooling", [self.pooling], get_args(Pooling)),
            ("modules", self.modules, MODULES),
            ("without", self.without, [kind.name() for kind in Stage.__subclasses__()]),
        ):
            if unknown := [value for value in given if value not in allowed]:
                raise InputError(f"--{flag} takes {', '.join(allowed)}; not {unknown[0]!r}.")
        if not 0 <= self.nms_iou <= 1:
            raise InputError(f"--nms-iou must be from 0 to 1, not {self.nms_iou}.")

    def steps(self, sources: int = 1, fixed_boxes: bool = False, unnamed: Sequence[int] = ()) -> list[Step]:
        """`fixed_boxes`: rows carry masks or keypoints. `unnamed`: classes that have no id in the input."""
        move_boxes = not (self.scores_only or fixed_boxes or Boxes.name() in self.without)
        methods = {
            "odgcn": [
                Step(ODGCN, pooling=self.pooling, keep_classes=self.scores_only),
                Step(NMS, iou=self.nms_iou, always=True),
            ],
            "auto": [
                Step(HKRM, modules=self.modules, move_boxes=move_boxes),
                Step(Boxes),
                Step(Rescore),
                Step(NMS, iou=self.nms_iou),
                Step(Relabel, unnamed=unnamed),
            ],
        }
        allowed = {"scores": True, "boxes": move_boxes, "rows": not self.scores_only}
        steps = [Step(Fuse, sources=sources)] if sources > 1 else []
        for step in methods[self.method]:
            kind = step.kind
            if (
                allowed[kind.changes]
                and kind.name() not in self.without
                and self.has_pixels >= kind.needs_pixels
            ):
                if kind.needs_calibration and not any(earlier.kind.calibrates for earlier in steps):
                    steps.append(Step(Calibrate))
                steps.append(step)
        return steps

    @property
    def looks_at_pixels(self) -> bool:
        return any(step.kind.needs_pixels for step in self.steps())
