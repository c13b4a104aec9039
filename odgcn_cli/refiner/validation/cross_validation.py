"""Repeated cross-validation: measuring a list of stages on images that they were not fitted to.

Each stage decides for itself, from its own training images, how much of its correction to apply. So a
fold's images play no part in the chain that refines them. A repeat is one dealing of the images into folds.
"""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphs import Graph, Kind
from odgcn_cli.evaluation.bootstrap import DRAWS, resample
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.knowledge.defaults import graph_for
from odgcn_cli.refiner.chain import Chain, run
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.stage import Context, Step, TrainSet
from odgcn_cli.refiner.validation.folds import FOLDS, assign_folds
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

MOST_REPEATS, REPEATED_IMAGES = 4, 2_000  # a set is dealt as often as it fits into that many images
MOST_ROWS = 400_000  # that one chain is fitted on; the stages sample from fewer still
HIDDEN = 6  # one training image in this many hides its optional columns, so that frames without them work


@dataclass(frozen=True)
class Repeat:
    fold: Ints  # (I,)
    chains: tuple[Chain, ...]  # each fitted without the images of its fold
    held_out: Detections
    unscaled: Floats  # its scores, as the stages gave them
    shares: tuple[float, ...]  # what each step adds to the AP of those before it
    gain_draws: Floats  # on resampled images


@dataclass(frozen=True)
class Validation:
    chain: Chain  # for new images
    repeat: Repeat  # the one whose gain is nearest to the mean of all
    gain_draws: Floats  # of all repeats, so they vary with the fitting as well as with the images


@dataclass(frozen=True)
class CrossValidator:
    truth: GroundTruth  # in the detections' coordinates
    detections: Detections  # ranked
    steps: Sequence[Step]
    graphs: Mapping[Kind, Graph] = field(default_factory=dict)  # each fit counts the others for itself
    pixels: "Pixels | None" = None
    seed: int = 0
    main_source: int = 0  # the best: gains are measured from it, and scores put on its scale

    def run(self, repeats: int | None = None) -> Validation:
        groups, seed = self.truth.images.groups, self.seed
        repeats = repeats or int(np.clip(REPEATED_IMAGES // (groups.max() + 1), 1, MOST_REPEATS))
        repeats = min(repeats, max(MOST_ROWS // len(self.detections), 1))
        folds = [assign_folds(groups, self.detections, seed * MOST_REPEATS + n) for n in range(repeats)]
        weights, baseline = resample(groups, seed=seed), self.detections.of_source(self.main_source)
        with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Training", FOLDS * repeats + 1) as advance:
            final = pool.submit(self.fit, np.ones(len(groups), bool), transform_last=True)
            fits = [[pool.submit(self._hold_out, fold == k) for k in range(FOLDS)] for fold in folds]
            final.add_done_callback(lambda _: advance(1, ""))
            for fit in (fit for each in fits for fit in each):
                fit.add_done_callback(lambda _: advance(1, ""))
            before = Scored.of(self.truth, baseline)

            def score(n: int) -> Repeat:
                chains, outputs, unscaled = zip(*(fit.result() for fit in fits[n]), strict=True)
                fits[n].clear()
                ap, after = [before.ap], before
                for parts in zip(*outputs, strict=True):
                    after = Scored.of(self.truth, Detections.join(parts))
                    ap.append(after.ap)
                draws = weights[:, n:DRAWS:repeats]
                gains = after.resampled_ap(draws) - before.resampled_ap(draws)
                return Repeat(
                    folds[n],
                    chains,
                    after.detections,
                    np.concatenate(unscaled),
                    tuple(np.diff(ap).tolist()),
                    gains,
                )

            results = list(pool.map(score, range(repeats)))
        gains = np.array([sum(result.shares) for result in results])
        typical = results[np.abs(gains - gains.mean()).argmin()]
        # The chain is surer of its own images than of new ones, and the folds' chains, with less data, are
        # less sure. The scores of new images lie between.
        chain, given, seen = final.result()
        scores = (
            np.append(baseline.score, given.of_source(self.main_source).score),
            np.append(typical.unscaled, seen.score),
        )
        chain = chain.on_scale_of(*scores)
        return Validation(chain, typical, np.concatenate([result.gain_draws for result in results]))

    def fit(self, images: Bools, transform_last: bool = False) -> tuple[Chain, Detections, Detections]:
        """The chain for some images, as yet without a scale, and their rows before and after it."""
        share = (
            MOST_ROWS
            * (1 + int(self.detections.source.max()))
            / np.count_nonzero(images[self.detections.image])
        )
        images = images & (np.random.default_rng(self.seed).random(len(images)) < share)
        truth, detections = (
            self.truth[images[self.truth.image]],
            self.detections[images[self.detections.image]],
        )
        labels = self.pixels.all_labels(truth) if self.pixels else truth
        graph = graph_for("cooccurrence", labels, self.graphs)
        assert graph is not None
        context, stages = Context(Priors.fit(labels, graph.weights), self.pixels), []
        given = detections = _partly_hidden(detections)
        for step in self.steps:
            if stage := step.fit(TrainSet(truth, detections, context, self.graphs, self.seed)):
                stages.append(stage)
                if transform_last or step is not self.steps[-1]:
                    transform = partial(stage.transform_out_of_fold, groups=truth.images.groups)
                    detections = run(transform, detections, context)
        return Chain(context.priors, tuple(stages)), given, detections

    def _hold_out(self, images: Bools) -> tuple[Chain, list[Detections], Floats]:
        """The chain of the other images, these images' rows after each step, and their last scores."""
        chain = self.fit(~images)[0]
        detections = self.detections[images[self.detections.image]]
        given = detections.of_source(self.main_source)
        context, stages, outputs = Context(chain.priors, self.pixels), {type(s): s for s in chain.stages}, []
        for step in self.steps:
            if step.kind in stages:
                detections = run(stages[step.kind].apply, detections, context)
            # Folds are scored together, so each is put on the detector's scale first.
            chain = chain.on_scale_of(given.score, detections.score)
            outputs.append(chain.rescaled(detections).bare())
        return chain, outputs, detections.score


def _partly_hidden(detections: Detections) -> Detections:
    shown = detections.image % HIDDEN > 0
    sizes = detections.image_sizes
    return replace(
        detections,
        alt_label=np.where(shown[:, None], detections.alt_label, -1),
        alt_score=detections.alt_score * shown[:, None],
        extra={name: (column.T * shown).T for name, column in detections.extra.items()},
        image_sizes=None if sizes is None else sizes * (np.arange(len(sizes)) % HIDDEN > 0)[:, None],
    )
