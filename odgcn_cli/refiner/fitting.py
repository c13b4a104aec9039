"""From rows and their labels to a model, and to its held-out output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from odgcn_cli.evaluation.bootstrap import paired_interval
from odgcn_cli.evaluation.summary import StageShare, Validated
from odgcn_cli.refiner.chain import Chain
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import Fingerprints
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.pipeline import Pipeline
from odgcn_cli.refiner.stage import Stage, Step
from odgcn_cli.refiner.validation.ablation import ablate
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


def fit_model(
    validator: CrossValidator,
    classes: ClassSubset,
    pipeline: Pipeline,
    alone: Sequence[tuple[str, float]] = (),
) -> Fitted:
    """The validator's rows and labels are of `classes` alone. `alone` has each source's name and AP."""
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
        main_source=validator.main_source,
        scores_only=pipeline.scores_only,
        uses_sizes=known.image_sizes is not None,
        extra={name: column.shape[1:] for name, column in known.extra.items()},
    )
    shares = _shares(validator.steps, repeat.shares, {type(stage) for stage in chain.stages})
    fusion = ablate(validator, repeat, alone) if len(alone) > 1 else None
    settled = sum(
        gain for step, gain in zip(validator.steps, repeat.shares, strict=False) if step.kind.merges_rows
    )
    learned = max(paired_interval(sum(repeat.shares), draws)[1] - settled, 0)  # fusing needs few images
    upside = learned * float(np.interp(np.log(truth.class_counts().sum()), np.log(OBJECTS), UPSIDE))
    return Fitted(model, repeat.held_out, Validated(shares, draws, upside, fusion))


def _shares(steps: Sequence[Step], gains: Sequence[float], saved: set[type[Stage]]) -> tuple[StageShare, ...]:
    """The little that some folds gain from a stage which was not saved counts for the next one that was."""
    kept = [n for n, step in enumerate(steps) if step.kind in saved]
    totals = np.append(np.cumsum(gains)[kept[:-1]], sum(gains))
    share = dict(zip(kept, np.diff(totals, prepend=0).tolist(), strict=False))
    return tuple(
        StageShare(step.kind.name(), share.get(n), step.kind.purpose) for n, step in enumerate(steps)
    )


def _worth_using(gain: float, draws: Floats) -> bool:
    """Whether the gain to expect, given the measured one and its noise, is positive."""
    return bool(gain + USUAL_GAIN * np.nanvar(draws) / USUAL_SPREAD**2 > 1e-9)
