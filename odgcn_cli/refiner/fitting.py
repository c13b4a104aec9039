"""From rows and their labels to a model, and to its held-out output."""

from dataclasses import dataclass

import numpy as np

from odgcn_cli.evaluation.summary import StageShare, Validated
from odgcn_cli.refiner.chain import Chain
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import Fingerprints
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.pipeline import Pipeline
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.structures import Detections, Floats

# What a refiner usually gains on a small set, and how much that varies, as fractions of AP. A measured loss
# is weighed against this, as on a hundred images the measurement is mostly noise.
USUAL_GAIN, USUAL_SPREAD = 0.002, 0.002
# The saved model has 1.5 times the images of the measured ones. That is worth most where objects are few.
OBJECTS, UPSIDE = (3_000, 40_000), (0.25, 0.05)


@dataclass(frozen=True)
class Fitted:
    model: Model
    held_out: Detections  # what was measured, even if the model then changes nothing
    validated: Validated


def fit_model(validator: CrossValidator, classes: ClassSubset, pipeline: Pipeline) -> Fitted:
    """The validator's rows and labels are of `classes` alone."""
    truth, known = validator.truth, validator.detections
    validation = validator.run(1 if validator.pixels else None)  # those fits are slow
    chain, repeat, draws = validation.chain, validation.repeat, validation.gain_draws
    chains = repeat.chains
    if pipeline.method == "auto" and not (chain.stages and _worth_using(sum(repeat.shares), draws)):
        chain, chains, known = Chain(chain.priors, ()), (), known[:0]
    model = Model(
        classes=classes,
        chain=chain,
        fold_chains=chains,
        fingerprints=Fingerprints.of(known, truth.images.groups, repeat.fold),
        scores_only=pipeline.scores_only,
        uses_sizes=known.image_sizes is not None,
        extra={name: column.shape[1:] for name, column in known.extra.items()},
    )
    saved = {type(stage) for stage in chain.stages}
    shares = tuple(
        StageShare(step.kind.name(), share if step.kind in saved else None, step.kind.purpose)
        for step, share in zip(validator.steps, repeat.shares, strict=True)
    )
    upside = float(np.interp(np.log(truth.class_counts().sum()), np.log(OBJECTS), UPSIDE))
    return Fitted(model, repeat.held_out, Validated(shares, draws, upside))


def _worth_using(gain: float, draws: Floats) -> bool:
    """Whether the gain to expect, given the measured one and its noise, is positive."""
    return bool(gain + USUAL_GAIN * np.nanvar(draws) / USUAL_SPREAD**2 > 1e-9)
