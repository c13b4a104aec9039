"""What each source is worth: alone, and to a fusion of them all."""

from collections.abc import Sequence

from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import Fusion, SourceFigures
from odgcn_cli.refiner.features.clusters import weighted_boxes_fusion, within_cap
from odgcn_cli.refiner.stages.fuse import Fuse
from odgcn_cli.refiner.stages.relabel import FULL_IMAGE
from odgcn_cli.refiner.validation.cross_validation import CrossValidator, Repeat
from odgcn_cli.structures import Detections


def ablate(validator: CrossValidator, repeat: Repeat, alone: Sequence[tuple[str, float]]) -> Fusion:
    """Held out, with each fold's `fuse` stage as it was fitted on all the sources, and no later stage."""
    truth, detections = validator.truth, validator.detections
    folds = [detections[repeat.fold[detections.image] == k] for k in range(len(repeat.chains))]
    stages = [stage for chain in repeat.chains for stage in chain.stages if isinstance(stage, Fuse)]

    def without(source: int) -> float:
        parts = [stage.without(source).merge(rows).bare() for stage, rows in zip(stages, folds, strict=True)]
        return Scored.of(truth, Detections.join(parts)).ap

    whole, plain = without(-1), weighted_boxes_fusion(detections.bare(), len(alone))
    sources = (
        SourceFigures(*each, whole - without(s), s == validator.main_source) for s, each in enumerate(alone)
    )
    return Fusion(tuple(sources), Scored.of(truth, plain[within_cap(plain, detections, FULL_IMAGE)]).ap)
