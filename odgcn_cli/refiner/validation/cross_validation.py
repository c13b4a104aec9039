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
from odgcn_cli.refiner.validation.layouts import novelty
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Bools, Detections, Floats, GroundTruth, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

MOST_REPEATS, REPEATED_IMAGES = 4, 2_000  # a set is dealt as often as it fits into that many images
FUSION_REPEATS = 2  # its fits are slower, and its gain is large beside what the dealing changes
MOST_ROWS = 400_000  # that one chain is fitted on; the stages sample from fewer still
IDLE_GAIN, IDLE_GROUPS = 0.0001, 1_000  # of AP; with that many images, so small a gain can be told from noise
HIDDEN = 6  # one training image in this many hides its optional columns, so that frames without them work

Output = tuple[Chain, Detections, Floats]  # some stages, what they make of a fold, and its unscaled scores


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
    pixels: Pixels | None = None
    seed: int = 0
    main_source: int = 0  # the best: gains are measured from it, and scores put on its scale
    plain: Detections | None = None  # gains are from these, if that source is a quicker stand-in for them

    def run(self, repeats: int | None = None) -> Validation:
        groups, seed = self.truth.images.groups, self.seed
        most = FUSION_REPEATS if self.detections.source.any() else MOST_REPEATS
        repeats = repeats or int(np.clip(REPEATED_IMAGES // (groups.max() + 1), 1, most))
        repeats = min(repeats, max(MOST_ROWS // len(self.detections), 1))
        folds = [assign_folds(groups, self.detections, seed * MOST_REPEATS + n) for n in range(repeats)]
        weights, baseline = resample(groups, seed=seed), self.detections.of_source(self.main_source)
        with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Training", FOLDS * repeats + 1) as advance:
            final = pool.submit(self.fit, np.ones(len(groups), bool), transform_last=True)
            fits = [[pool.submit(self._hold_out, fold == k) for k in range(FOLDS)] for fold in folds]
            final.add_done_callback(lambda _: advance(1, ""))
            for fit in (fit for each in fits for fit in each):
                fit.add_done_callback(lambda _: advance(1, ""))
            before = Scored.of(self.truth, baseline if self.plain is None else self.plain)

            def score(n: int) -> Repeat:
                by_step = list(zip(*(fit.result() for fit in fits[n]), strict=True))
                fits[n].clear()
                ap = [before.ap] + [self._scored(parts).ap for parts in by_step]
                if self._adds_idle_rows(ap):
                    by_step[-1], ap[-1] = by_step[-2], ap[-2]
                after, draws = self._scored(by_step[-1]), weights[:, n:DRAWS:repeats]
                chains, _, unscaled = zip(*by_step[-1], strict=True)
                gains = after.resampled_ap(draws) - before.resampled_ap(draws)
                shares = tuple(np.diff(ap).tolist())
                return Repeat(folds[n], chains, after.detections, np.concatenate(unscaled), shares, gains)

            results = list(pool.map(score, range(repeats)))
        gains = np.array([sum(result.shares) for result in results])
        typical = results[np.abs(gains - gains.mean()).argmin()]
        # The chain is surer of its own images than of new ones, and the folds' chains, with less data, are
        # less sure. The scores of new images lie between.
        chain, given, seen = final.result()
        if self._adds_idle_rows(np.cumsum([0, *typical.shares]).tolist()):
            chain = Chain(chain.priors, tuple(stage for stage in chain.stages if not stage.adds_rows))
            seen = seen[np.argsort(-seen.score)[: len(given.of_source(self.main_source))]]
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
        # Frames that repeat each other would pass for more evidence than they are, so most are left out.
        chance = min(share, 1) * novelty(self.truth[images[self.truth.image]])
        images = images & (np.random.default_rng(self.seed).random(len(images)) < chance)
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

    def _hold_out(self, images: Bools) -> list[Output]:
        """These images after each step, as fitted on the others."""
        whole = self.fit(~images)[0]
        detections = self.detections[images[self.detections.image]]
        given, stages = detections.of_source(self.main_source), {type(stage): stage for stage in whole.stages}
        chain, outputs = Chain(whole.priors, ()), []
        for step in self.steps:
            if stage := stages.get(step.kind):
                detections = run(stage.apply, detections, Context(chain.priors, self.pixels))
                # Folds are scored together, so each is put on the detector's scale first.
                chain = Chain(chain.priors, (*chain.stages, stage)).on_scale_of(given.score, detections.score)
            outputs.append((chain, chain.rescaled(detections).bare(), detections.score))
        return outputs or [(chain, detections.bare(), detections.score)]

    def _scored(self, folds: Sequence[Output]) -> Scored:
        return Scored.of(self.truth, Detections.join([rows for _, rows, _ in folds]))

    def _adds_idle_rows(self, ap: Sequence[float]) -> bool:
        """Whether the last step surely costs time and rows for nothing. `ap` is after each step."""
        sure = len(self.steps) > 1 and int(self.truth.images.groups.max()) >= IDLE_GROUPS
        return sure and self.steps[-1].kind.adds_rows and ap[-1] - ap[-2] < IDLE_GAIN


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
