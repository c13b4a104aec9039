"""From rows and their labels to a model, and to its held-out output."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import graphs
from odgcn_cli.evaluation.summary import StageShare, Validated
from odgcn_cli.refiner.chain import STAGES, Chain
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import Fingerprints
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.stage import Options
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.structures import Detections, Floats, GroundTruth

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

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


def fit_model(
    truth: GroundTruth,
    found: Detections,
    classes: ClassSubset,
    options: Options,
    graph: graphs.Graph | None = None,
    pixels: "Pixels | None" = None,
) -> Fitted:
    """`truth` and the ranked `found` are of `classes` alone, and in the same coordinates."""
    kinds = [kind for kind in STAGES if kind.suits(options, pixels is not None)]
    validation = CrossValidator(truth, found, kinds, options, graph, pixels).run(1 if pixels else None)
    chain, repeat, draws = validation.chain, validation.repeat, validation.gain_draws
    chains, known = repeat.chains, found
    if options.method == "auto" and not (chain.stages and _worth_using(sum(repeat.shares), draws)):
        chain, chains, known = Chain(chain.priors, ()), (), found[:0]
    fingerprints = Fingerprints.of(known, truth.images.groups, repeat.fold)
    saved = {type(stage) for stage in chain.stages}
    shares = (
        StageShare(k.name(), s if k in saved else None) for k, s in zip(kinds, repeat.shares, strict=True)
    )
    model = Model(classes, chain, chains, fingerprints, options.scores_only)
    upside = float(np.interp(np.log(truth.class_counts().sum()), np.log(OBJECTS), UPSIDE))
    return Fitted(model, repeat.held_out, Validated(tuple(shares), draws, upside))


def _worth_using(gain: float, draws: Floats) -> bool:
    """Whether the gain to expect, given the measured one and its noise, is positive."""
    return bool(gain + USUAL_GAIN * np.nanvar(draws) / USUAL_SPREAD**2 > 1e-9)
