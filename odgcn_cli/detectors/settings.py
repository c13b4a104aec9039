"""What a detector was run with. A model stores this, so that use sees the candidates that training saw."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from odgcn_cli.errors import InputError

Family = Literal["ultralytics", "torchvision", "transformers", "finetuned"]

FLOOR = 0.001
MAX_BOXES, MOST_BOXES = 100, 3000  # an image: by default, and at most
TOP_CLASSES = 5  # entries of a row's `class_scores`, at most
LEAST_CLASS_SCORE = 0.001
MOST_TILES = 8  # across


@dataclass(frozen=True)
class Overrides:
    """What the user asked for. None leaves the choice to the stored settings, or else to the detector."""

    floor: float | None = None
    max_boxes: int | None = None
    size: int | None = None
    nms_iou: float | None = None
    nms_free: bool = False  # use the NMS-free head of an Ultralytics model that has both kinds
    class_names: tuple[str, ...] | None = None  # in order of label, without a background

    def __post_init__(self) -> None:
        ranges = {"floor": (0, 1), "max_boxes": (1, MOST_BOXES), "size": (32, 8192), "nms_iou": (0, 1)}
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {value}.")
        if self.nms_free and self.nms_iou is not None:
            raise InputError("--nms-free and --nms-iou contradict each other; give one of them.")

    @property
    def floor_or_default(self) -> float:
        return FLOOR if self.floor is None else self.floor

    @property
    def max_boxes_or_default(self) -> int:
        return self.max_boxes or MAX_BOXES


NO_OVERRIDES = Overrides()


class View(msgspec.Struct, frozen=True):
    """How an image is shown to the detector."""

    flip: Literal["mirrored", "upside down"] | None = None
    size: int | None = None  # in place of the detector's own
    tiles: Annotated[int, msgspec.Meta(ge=1, le=MOST_TILES)] = 1  # across, and as many down
    augment: bool = False  # Ultralytics' own test-time augmentation, to compare with
    nms_iou: float | None = None  # in place of the detector's own, also to compare with
    bfloat16: bool = False  # where the hardware has it

    def __str__(self) -> str:
        tiles = self.tiles > 1 and f"{self.tiles} x {self.tiles} tiles"
        words = (self.flip, tiles, self.size and f"at {self.size}", self.augment and "augment=True")
        return " ".join(word for word in words if word) or "plain" + ", in bfloat16" * self.bfloat16


PLAIN, QUICK_PLAIN = View(), View(bfloat16=True)


class DetectorSettings(msgspec.Struct, frozen=True, kw_only=True):
    family: Family
    spec: str  # the weights or name, as the user gave it
    digest: str = ""  # of the weights, which may change under the same name
    floor: float = FLOOR
    max_boxes: int = MAX_BOXES
    size: int | None = None  # Ultralytics' longer side, the others' shorter side; None if no one number says
    nms_iou: float | None = None  # None where there is no NMS to set
    class_names: dict[int, str] = {}  # by the detector's own label
    view: View = PLAIN

    def predict_arguments(self) -> dict[str, Any]:
        """Keywords with which an Ultralytics model's `predict` gives the same candidates."""
        if self.family != "ultralytics":
            raise InputError(f"These settings are for {self.spec}, which is not an Ultralytics model.")
        arguments: dict[str, Any] = {"conf": self.floor, "max_det": self.max_boxes}
        arguments |= {"nms": False} if self.nms_iou is None else {"iou": self.nms_iou}
        return arguments if self.size is None else arguments | {"imgsz": self.size}
