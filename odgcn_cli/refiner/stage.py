"""What a stage is, and what it is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import msgspec

from graphs import Graph
from odgcn_cli.refiner.priors import Priors
from odgcn_cli.structures import Detections, GroundTruth, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

Method = Literal["auto", "odgcn"]
Pooling = Literal["max", "mean", "sum"]
MODULES = ("attribute", "relationship", "spatial")


@dataclass(frozen=True)
class Options:
    """The user's choices for training."""

    method: Method = "auto"
    scores_only: bool = False
    without: tuple[str, ...] = ()  # stages that are not to be tried
    fixed_boxes: bool = False  # rows carry masks or keypoints, which must stay with their boxes
    unnamed: tuple[int, ...] = ()  # classes that the detector has no id for, so no row can be given them
    nms_iou: float = 0.7
    pooling: Pooling = "max"
    graphs: tuple[Graph, ...] = ()  # over the data's own classes; each replaces the default of its kind
    modules: tuple[str, ...] = MODULES
    seed: int = 0

    @property
    def moves_boxes(self) -> bool:
        return not (self.scores_only or self.fixed_boxes or "boxes" in self.without)


@dataclass(frozen=True)
class Context:
    """What a fitted stage may consult besides the rows."""

    priors: Priors
    pixels: "Pixels | None" = None


@dataclass(frozen=True)
class Lesson:
    """The training images: their labels, and their detections as the earlier stages left them."""

    truth: GroundTruth  # in the detections' own coordinates
    found: Detections
    context: Context
    options: Options


@dataclass(frozen=True)
class Reason:
    """One piece of evidence about a row, and how far it moved the log-odds of the row's score."""

    text: str
    effect: float


class Stage(msgspec.Struct, frozen=True, dict=True, tag_field="stage", tag=str.lower):
    """A fitted step from detections to detections. Its fields are what the model file stores.

    Rows arrive sorted by image and then by falling score, and may leave in any order.
    """

    can_change_only_scores: ClassVar[bool] = False
    adds_rows: ClassVar[bool] = False
    needs_pixels: ClassVar[bool] = False
    methods: ClassVar[tuple[Method, ...]] = ("auto",)

    @classmethod
    def name(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def suits(cls, options: Options, has_pixels: bool) -> bool:
        allowed = cls.name() not in options.without and (
            cls.can_change_only_scores or not options.scores_only
        )
        return allowed and options.method in cls.methods and (has_pixels or not cls.needs_pixels)

    @classmethod
    def fit(cls, lesson: Lesson) -> Self | None:
        """None if the lesson shows no use for the stage."""
        raise NotImplementedError

    def apply(self, found: Detections, context: Context) -> Detections:
        raise NotImplementedError

    def rehearse(self, found: Detections, context: Context, groups: Ints) -> Detections:
        """The output on the stage's own training images, which the next stage learns from."""
        return self.apply(found, context)

    def explain(
        self, found: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        """For one image, the evidence behind each output row, by the row's source and label."""
        return {}
