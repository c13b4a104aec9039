"""Nested cross-validation: choosing stages, and measuring them, on images that they were not fitted to.

A view is a set of folds. The chain for a view is chosen by leaving out each of the view's folds in turn,
and is then fitted on them all. The views that lack one fold give that fold's held-out result, so its images
play no part in fitting or in choosing. The view of all folds gives the chain for new images.
"""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

import graphs
from odgcn_cli.evaluation.bootstrap import paired_interval, resample, resampled_ap
from odgcn_cli.evaluation.matching import match
from odgcn_cli.progress import progress
from odgcn_cli.refiner.calibrate import Calibrate
from odgcn_cli.refiner.chain import PAPER, STAGES, Chain, in_input_order, run
from odgcn_cli.refiner.fingerprints import Fingerprints
from odgcn_cli.refiner.folds import FOLDS, assign_folds
from odgcn_cli.refiner.priors import Priors
from odgcn_cli.refiner.stage import Context, Lesson, Options, Stage
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

View = frozenset[int]
Plan = tuple[type[Stage], ...]
F = TypeVar("F", bound=Callable[..., Any])

ALL: View = frozenset(range(FOLDS))
DRAWS = 255
LEAST_GAIN = 0.0001  # of AP, as a fraction: a stage that adds less is not worth running
TOLERATED_LOSS = 0.001  # the interval of a stage's gain must rule out a loss this large
WITHOUT_CLASS_SCORES = 6  # one training image in this many hides them, so that frames without them work


@dataclass(frozen=True)
class Outcome:
    chain: Chain  # for new images
    fold_chains: tuple[Chain, ...]  # for the training images of each fold
    fingerprints: Fingerprints
    held_out: Detections
    shares: tuple[tuple[str, float | None], ...]  # each stage's part in the held-out gain; None if unused


def cross_validate(
    truth: GroundTruth, found: Detections, options: Options, pixels: "Pixels | None" = None
) -> Outcome:
    """`found` is ranked, and `truth` is in its coordinates."""
    forced = options.method == "odgcn"
    kinds = [kind for kind in (PAPER if forced else STAGES) if kind.suits(options, pixels is not None)]
    trials = Trials(truth, found, options, pixels)
    views = [ALL, *(ALL - {k} for k in range(FOLDS))]
    plans: dict[View, Plan] = dict.fromkeys(views, tuple(kinds) if forced else ())
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Training", len(kinds) + 1) as advance:

        def helped_by(kind: type[Stage], asking: list[View], then: Plan = ()) -> list[View]:
            pairs = {view: ((*plans[view], *then), (*plans[view], kind, *then)) for view in asking}
            fits = dict.fromkeys((view - {k}, plan) for view in asking for plan in pairs[view] for k in view)
            list(pool.map(lambda fit: trials.on_other_folds(*fit), fits))
            return list(compress(asking, pool.map(lambda view: trials.helps(view, *pairs[view]), asking)))

        for kind in [] if forced else kinds:
            advance(0, f"trying {kind.name()}")
            keeping = helped_by(kind, views)
            if kind.leaves_evidence:
                readers = tuple(later for later in kinds if later.reads_evidence)
                keeping += helped_by(kind, [view for view in views if view not in keeping], readers)
            plans |= {view: (*plans[view], kind) for view in keeping}
            advance(1, "")
        advance(0, "fitting on all images")
        used = {kind for plan in plans.values() for kind in plan}

        def until(view: View, end: int) -> Plan:
            """The view's plan as far as kinds[end], on the same scale of scores as the other views'."""
            wanted = (
                k if k in plans[view] else Calibrate if k in used and k.calibrates else None
                for k in kinds[:end]
            )
            return tuple(filter(None, wanted))

        chains = pool.map(trials.chain, views, [until(view, len(kinds)) for view in views])
        steps = [tuple(until(ALL - {k}, end) for k in range(FOLDS)) for end in range(len(kinds) + 1)]
        ap = [draws[0] for draws in pool.map(trials.ap, [ALL] * len(steps), steps)]
        chain, *fold_chains = chains
    if not forced and not (plans[ALL] and ap[-1] > ap[0]):
        return Outcome(
            Chain(chain.priors, ()),
            (),
            Fingerprints.of(found[:0], trials.fold),
            found,
            tuple((kind.name(), None) for kind in kinds),
        )
    shares = [(k.name(), float(ap[n + 1] - ap[n]) if k in used else None) for n, k in enumerate(kinds)]
    return Outcome(
        chain,
        tuple(fold_chains),
        Fingerprints.of(found, trials.fold),
        trials.held_out(ALL, steps[-1]),
        tuple(shares),
    )


def _once(method: F) -> F:
    """Remember a method's results. Views that agree on the earlier stages then share their fits."""

    @wraps(method)
    def remembered(self: "Trials", *args: Hashable) -> Any:
        key = (method, args)
        with self.locks.setdefault(key, threading.Lock()):
            if key not in self.results:
                self.results[key] = method(self, *args)
        return self.results[key]

    return cast(F, remembered)


class Trials:
    def __init__(
        self, truth: GroundTruth, found: Detections, options: Options, pixels: "Pixels | None"
    ) -> None:
        self.truth, self.found, self.options, self.pixels = truth, found, options, pixels
        self.groups = truth.images.groups
        self.fold = assign_folds(self.groups, found, options.seed)
        given = [graph for graph in options.graphs if graph.kind == "cooccurrence"]
        self.graph = given[0] if given else graphs.bundled_for("cooccurrence", truth.classes.names)
        self.locks: dict[Hashable, threading.Lock] = {}
        self.results: dict[Hashable, Any] = {}

    def _within(self, view: View, image: Ints) -> Ints:
        return np.flatnonzero(np.isin(self.fold, list(view))[image])

    @_once
    def lesson(self, view: View, plan: Plan) -> Lesson:
        """The view's own images after the plan's stages."""
        if plan:
            lesson, stage = self.lesson(view, plan[:-1]), self.stage(view, plan)
            if stage is None:
                return lesson
            rehearse = partial(stage.rehearse, groups=self.groups)
            return replace(lesson, found=run(rehearse, lesson.found, lesson.context))
        truth, found = self.truth[self._within(view, self.truth.image)], self.found
        found = found[self._within(view, found.image)]
        if self.options.method == "auto":
            hidden = (found.image % WITHOUT_CLASS_SCORES == 0)[:, None]
            alt_label, alt_score = np.where(hidden, -1, found.alt_label), np.where(hidden, 0, found.alt_score)
            found = replace(found, alt_label=alt_label, alt_score=alt_score)
        graph = self.graph or graphs.cooccurrence(truth.classes.names, truth.image, truth.label)
        return Lesson(truth, found, Context(Priors.fit(truth, graph.weights), self.pixels), self.options)

    @_once
    def stage(self, view: View, plan: Plan) -> Stage | None:
        """The plan's last stage, fitted on the view."""
        return plan[-1].fit(self.lesson(view, plan[:-1]))

    def chain(self, view: View, plan: Plan) -> Chain:
        stages = (self.stage(view, plan[: n + 1]) for n in range(len(plan)))
        return Chain(self.lesson(view, ()).context.priors, tuple(filter(None, stages)))

    @_once
    def on_other_folds(self, view: View, plan: Plan) -> Detections:
        if not plan:
            return self.found[self._within(ALL - view, self.found.image)]
        found, stage = self.on_other_folds(view, plan[:-1]), self.stage(view, plan)
        return run(stage.apply, found, self.lesson(view, ()).context) if stage else found

    def held_out(self, view: View, plans: tuple[Plan, ...]) -> Detections:
        """Each fold of the view, through its plan as fitted on the view's other folds."""
        parts = []
        for k, plan in zip(sorted(view), plans, strict=True):
            out = self.on_other_folds(view - {k}, plan)
            parts.append(in_input_order(out[self.fold[out.image] == k], self.found))
        return Detections.join(parts)

    @_once
    def weights(self, view: View) -> Ints:
        """(I, 1 + DRAWS) the view's images once each, then resampled."""
        images = self._within(view, np.arange(len(self.fold)))
        weights = np.zeros((len(self.fold), 1 + DRAWS), np.uint8)
        weights[images, 0], weights[images, 1:] = 1, resample(self.groups[images], DRAWS, self.options.seed)
        return weights

    @_once
    def ap(self, view: View, plans: tuple[Plan, ...]) -> Floats:
        found = self.held_out(view, plans)
        return resampled_ap(self.truth, found, match(self.truth, found), self.weights(view))

    def helps(self, view: View, shorter: Plan, longer: Plan) -> bool:
        before, after = (self.ap(view, (plan,) * len(view)) for plan in (shorter, longer))
        gain = after[0] - before[0]
        return bool(gain > LEAST_GAIN and paired_interval(gain, before[1:], after[1:])[0] > -TOLERATED_LOSS)
