"""Repeated cross-validation: measuring a list of stages on images that they were not fitted to.

Each stage decides for itself, from its own training images, how much of its correction to apply. So a
fold's images play no part in the chain that refines them. A repeat is one dealing of the images into folds.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import graphs
from odgcn_cli.evaluation.bootstrap import DRAWS, resample
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.progress import progress
from odgcn_cli.refiner.chain import Chain, run
from odgcn_cli.refiner.priors import Priors
from odgcn_cli.refiner.stage import Context, Lesson, Options, Stage
from odgcn_cli.refiner.validation.folds import FOLDS, assign_folds
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

MOST_REPEATS, REPEATED_IMAGES = 4, 2_000  # a set is dealt as often as it fits into that many images
MOST_ROWS = 400_000  # that one chain is fitted on; the stages sample from fewer still
WITHOUT_CLASS_SCORES = 6  # one training image in this many hides them, so that frames without them work


@dataclass(frozen=True)
class Repeat:
    fold: Ints  # (I,)
    chains: tuple[Chain, ...]  # each fitted without the images of its fold
    held_out: Detections
    unscaled: Floats  # its scores, as the stages gave them
    shares: tuple[float, ...]  # what each kind of stage adds to the AP of those before it
    gain_draws: Floats  # on resampled images


@dataclass(frozen=True)
class Validation:
    chain: Chain  # for new images
    repeat: Repeat  # the one whose gain is nearest to the mean of all
    gain_draws: Floats  # of all repeats, so they vary with the fitting as well as with the images


class CrossValidator:
    def __init__(
        self,
        truth: GroundTruth,
        found: Detections,
        kinds: Sequence[type[Stage]],
        options: Options,
        graph: graphs.Graph | None = None,
        pixels: "Pixels | None" = None,
    ) -> None:
        """`found` is ranked, and `truth` is in its coordinates. Without `graph`, each fit counts its own."""
        self.truth, self.found, self.kinds, self.options = truth, found, kinds, options
        self.graph, self.pixels = graph, pixels

    def run(self, repeats: int | None = None) -> Validation:
        groups, seed = self.truth.images.groups, self.options.seed
        repeats = repeats or int(np.clip(REPEATED_IMAGES // (groups.max() + 1), 1, MOST_REPEATS))
        repeats = min(repeats, max(MOST_ROWS // len(self.found), 1))
        folds = [assign_folds(groups, self.found, seed * MOST_REPEATS + n) for n in range(repeats)]
        weights = resample(groups, seed=seed)
        with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Training", FOLDS * repeats + 1) as advance:
            final = pool.submit(self.fit, np.ones(len(groups), bool))
            fits = [[pool.submit(self._hold_out, fold == k) for k in range(FOLDS)] for fold in folds]
            for fit in (final, *(fit for each in fits for fit in each)):
                fit.add_done_callback(lambda _: advance(1, ""))
            before = Scored.of(self.truth, self.found)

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
                    after.found,
                    np.concatenate(unscaled),
                    tuple(np.diff(ap).tolist()),
                    gains,
                )

            results = list(pool.map(score, range(repeats)))
        gains = np.array([sum(result.shares) for result in results])
        typical = results[np.abs(gains - gains.mean()).argmin()]
        # A chain is surer of its own training images than of new ones, so its scale comes from the folds.
        unscaled = np.concatenate([result.unscaled for result in results])
        chain = final.result().on_scale_of(np.tile(self.found.score, repeats), unscaled)
        return Validation(chain, typical, np.concatenate([result.gain_draws for result in results]))

    def fit(self, images: Bools) -> Chain:
        """The chain for some images, as yet without a scale."""
        share = MOST_ROWS / np.count_nonzero(images[self.found.image])
        images = images & (np.random.default_rng(self.options.seed).random(len(images)) < share)
        truth, found = self.truth[images[self.truth.image]], self.found[images[self.found.image]]
        if self.options.method == "auto":
            hidden = (found.image % WITHOUT_CLASS_SCORES == 0)[:, None]
            alt_label, alt_score = np.where(hidden, -1, found.alt_label), np.where(hidden, 0, found.alt_score)
            found = replace(found, alt_label=alt_label, alt_score=alt_score)
        graph = self.graph or graphs.cooccurrence(truth.classes.names, truth.image, truth.label)
        context, stages = Context(Priors.fit(truth, graph.weights), self.pixels), []
        for kind in self.kinds:
            if stage := kind.fit(Lesson(truth, found, context, self.options)):
                stages.append(stage)
                if kind is not self.kinds[-1]:
                    found = run(partial(stage.rehearse, groups=truth.images.groups), found, context)
        return Chain(context.priors, tuple(stages))

    def _hold_out(self, images: Bools) -> tuple[Chain, list[Detections], Floats]:
        """The chain of the other images, these images' rows after each kind of stage, and their last scores."""
        chain = self.fit(~images)
        given = found = self.found[images[self.found.image]]
        context, stages, outputs = Context(chain.priors, self.pixels), {type(s): s for s in chain.stages}, []
        for kind in self.kinds:
            if kind in stages:
                found = run(stages[kind].apply, found, context)
            # Folds are scored together, so each is put on the detector's scale first.
            chain = chain.on_scale_of(given.score, found.score)
            outputs.append(chain.rescaled(found).bare())
        return chain, outputs, found.score
