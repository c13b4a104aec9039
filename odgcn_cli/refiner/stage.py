"""What a stage is, and what it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import msgspec

from graphs import Graph, Kind
from odgcn_cli.detectors.byproducts import OF_A_BOX
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.structures import Detections, GroundTruth, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

Change = Literal["scores", "boxes", "rows"]
BYPRODUCTS_WEIGHT = 4


@dataclass(frozen=True)
class Context:
    """What a fitted stage may consult besides the rows."""

    priors: Priors
    pixels: Pixels | None = None


@dataclass(frozen=True)
class TrainSet:
    """The training images: their labels, and their detections as the earlier stages left them."""

    truth: GroundTruth  # in the detections' own coordinates
    detections: Detections
    context: Context
    graphs: Mapping[Kind, Graph] = field(default_factory=dict)  # those that need no counting
    seed: int = 0

    @property
    def object_weight(self) -> int:
        """How many a labelled object counts as. With a detector's byproducts, each has more to teach."""
        return BYPRODUCTS_WEIGHT if OF_A_BOX[0] in self.detections.extra else 1


@dataclass(frozen=True)
class Reason:
    """One piece of evidence about a row, and how far it moved the log-odds of the row's score."""

    text: str
    effect: float


class Stage(msgspec.Struct, frozen=True, dict=True, tag_field="stage", tag=str.lower):
    """A fitted step from detections to detections. Its fields are what the model file stores.

    Rows arrive sorted by image and then by falling score, and may leave in any order.
    """

    purpose: ClassVar[str]  # a few words, for the report
    changes: ClassVar[Change] = "scores"  # what it must be allowed to change
    needs_pixels: ClassVar[bool] = False
    needs_calibration: ClassVar[bool] = False  # it takes scores to be match rates
    calibrates: ClassVar[bool] = False
    adds_rows: ClassVar[bool] = False
    merges_rows: ClassVar[bool] = False

    @classmethod
    def name(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def fit(cls, train_set: TrainSet, *args: Any, **parameters: Any) -> Self | None:
        """Its keywords are the stage's parameters. None if the images show no use for the stage."""
        raise NotImplementedError

    def apply(self, detections: Detections, context: Context) -> Detections:
        raise NotImplementedError

    def transform_out_of_fold(self, detections: Detections, context: Context, groups: Ints) -> Detections:
        """The output on the stage's own training images, which the next stage learns from."""
        return self.apply(detections, context)

    def explain(
        self, detections: Detections, context: Context, names: Sequence[str]
    ) -> dict[tuple[int, int], list[Reason]]:
        """For one image, the evidence behind each output row, by its input row and label."""
        return {}


class Step:
    """A stage that is yet to be fitted, with its parameters."""

    def __init__(self, kind: type[Stage], **parameters: Any) -> None:
        self.kind, self.parameters = kind, parameters

    def fit(self, train_set: TrainSet) -> Stage | None:
        return self.kind.fit(train_set, **self.parameters)
