"""Trying views on a few hundred labelled images, with the `fuse` stage alone, to choose among them."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL.Image import Image

from odgcn_cli.api.budget import Plan, candidates, cost_of, frontier, in_order, room, saving, search
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.api.live import LiveRefiner
from odgcn_cli.api.refining import Refiner
from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.settings import PLAIN, QUICK_PLAIN, View
from odgcn_cli.detectors.views import viewed
from odgcn_cli.evaluation.budget import Budget, Choice
from odgcn_cli.evaluation.operating import Curve
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.formats.images import open_image
from odgcn_cli.knowledge.defaults import graph_for
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.stage import Context, TrainSet
from odgcn_cli.refiner.stages.fuse import Fuse
from odgcn_cli.refiner.stages.nms import survivors
from odgcn_cli.structures import Detections, Ints

log = logging.getLogger(__name__)

TRIAL_IMAGES, TIMED_IMAGES = 300, 3
NMS_IOUS = (0.4, 0.5, 0.6)
AUGMENT = View(augment=True)


class ViewTrial:
    def __init__(
        self, labelled: Labelled, plain: Detections, budget: float, reserved: float, seed: int
    ) -> None:
        """`plain` has the detector's own rows on all the images. `reserved` is the backbone's cost."""
        self.labelled, self.budget, self.reserved, self.seed = labelled, budget, reserved, seed
        self.plain = plain
        truth, read = labelled.truth, np.unique(plain.image)
        self.images = trial_images(plain, seed)
        self.truth = truth[np.isin(truth.image, self.images)]
        self.rows = {PLAIN: self._on_trial(plain)}
        graph = graph_for("cooccurrence", self.truth, {})
        assert graph is not None and plain.image_sizes is not None
        self.context = Context(Priors.fit(self.truth, graph.weights))
        detector = labelled.runner.detector
        self.saving = saving(detector)
        self.first = QUICK_PLAIN if self.saving else PLAIN
        options = candidates(detector, plain.image_sizes[read])
        most = room(detector, budget) + self.saving - reserved
        if not reserved and most < 1 + min(option.cost for option in options):
            log.warning(f"--budget {budget:g} is too small for any second look by this detector.")
        self.plans = frontier(search(options, most, lambda plan: pooled_ap(self._fused(plan))))

    @property
    def views(self) -> list[View]:
        return [option.view for option in in_order(self.plans[-1])]

    def cost(self, plan: Plan) -> float:
        return cost_of(plan) - self.saving if plan else 1

    def figures(self, refiner: Refiner, held_out: Detections) -> Budget:
        """What the views, the model that was then fitted, and the usual alternatives gain and take."""
        detector, plain = self.labelled.runner.detector, self.rows[PLAIN]
        before, objects = Scored.of(self.truth, plain), self.truth.class_counts().sum()
        pictures = [open_image(p) for i in self.images[:TIMED_IMAGES] if (p := self.labelled.files.paths[i])]
        shown = {option.view for plan in self.plans for option in plan} | {PLAIN, self.first}
        shown |= {AUGMENT} if detector.can_augment else set()
        timed = partial(_seconds, pictures=pictures, on_cpu=detector.device.type == "cpu")
        seconds = {view: timed(partial(detect_picture, viewed(detector, view))) for view in shown}

        def choice(name: str, kind: Any, spent: float, scored: Scored, cost: float | None = None) -> Choice:
            score, rows, right = Curve.of(scored).steps()
            f1, score = np.append(2 * right / (rows + objects), 0), np.append(score, 0)
            best = float(f1.max()), float(score[f1.argmax()])
            return Choice(name, kind, spent / seconds[PLAIN], scored.ap - before.ap, *best, cost)

        choices = [choice("The detector", "detector", seconds[PLAIN], before, 1)]
        if scored := {iou: Scored.of(self.truth, rows) for iou, rows in self._with_other_nms().items()}:
            iou = max(scored, key=lambda iou: scored[iou].ap)
            choices.append(choice(f"Best other NMS: {iou}", "alternative", seconds[PLAIN], scored[iou], 1))
        if detector.can_augment:
            augmented = Scored.of(self.truth, self._rows(AUGMENT))
            choices.append(choice(str(AUGMENT), "alternative", seconds[AUGMENT], augmented))
        for plan in self.plans[1:]:
            name = " + ".join(map(str, in_order(plan)))
            spent = seconds[self.first] + sum(seconds[option.view] for option in plan)
            choices.append(choice(f"Fused: {name}", "views", spent, self._fused(plan), self.cost(plan)))
        spent = timed(LiveRefiner(refiner, [detector]))
        after = Scored.of(self.truth, self._on_trial(held_out))
        chosen, cost = list(map(str, self.views)), self.cost(self.plans[-1])
        if backbone := refiner.stored.backbone:
            chosen, cost = [*chosen, f"the backbone at {backbone.side}"], cost + self.reserved
        choices.append(choice("The model", "model", spent, after, cost))
        return Budget(self.budget, tuple(chosen), len(self.images), tuple(choices))

    def _with_other_nms(self) -> dict[float, Detections]:
        """A stricter one only drops rows. A looser one needs the detector again."""
        detector, plain = self.labelled.runner.detector, self.rows[PLAIN]
        own, looser = detector.settings.nms_iou or 1, detector.val_nms_iou
        kept = partial(survivors, plain.image, plain.label, plain.xyxy, plain.score)
        rows = {iou: plain[kept(iou)] for iou in NMS_IOUS if iou < own}
        return rows | {looser: self._rows(View(nms_iou=looser))} if looser and looser > own else rows

    def _on_trial(self, rows: Detections) -> Detections:
        return rows[np.isin(rows.image, self.images)].bare()

    def _rows(self, view: View) -> Detections:
        if view not in self.rows:
            self.rows[view] = self.labelled.rows(view, self.images).bare()
        return self.rows[view]

    def _fused(self, plan: Plan) -> Scored:
        """Each half of the images, fused as the other half taught."""
        sources = [self._rows(self.first), *(self._rows(option.view) for option in in_order(plan))]
        rows, parts = ranked(Detections.stack(sources)), []
        for half in (self.images[::2], self.images[1::2]):
            held, truth = np.isin(rows.image, half), self.truth[~np.isin(self.truth.image, half)]
            stage = Fuse.fit(TrainSet(truth, rows[~held], self.context, seed=self.seed), sources=len(sources))
            parts.append(stage.merge(rows[held]))
        return Scored.of(self.truth, Detections.join(parts))


def trial_images(plain: Detections, seed: int) -> Ints:
    return np.random.default_rng(seed).permutation(np.unique(plain.image))[:TRIAL_IMAGES]


def pooled_ap(scored: Scored) -> float:
    """AP with all classes on one curve, where rare ones count for somewhat more.

    On a few hundred images, most of the noise in COCO's AP comes from its rarest classes. A choice made on
    that would follow the noise, and the same noise would then flatter the gain that is reported.
    """
    counts, order = scored.truth.class_counts(), np.argsort(-scored.detections.score, kind="stable")
    class_weight = (counts > 0) / np.sqrt(counts + 10)
    weight = class_weight[scored.detections.label[order], None] * ~scored.matches.ignored[order]
    hits = weight * scored.matches.hit[order]
    precision = hits.cumsum(axis=0) / (weight.cumsum(axis=0) + 1e-12)
    return float((precision * hits).sum(axis=0).mean() / (class_weight @ counts + 1e-12))


def _seconds(work: Callable[[Image], object], pictures: list[Image], on_cpu: bool) -> float:
    """Each picture's best of three runs: the first at any shape is slow."""

    def once(picture: Image) -> float:
        start, used = time.perf_counter(), time.process_time()
        work(picture)
        wall, cpu = time.perf_counter() - start, time.process_time() - used
        return min(wall, cpu) if on_cpu and cpu else wall  # less CPU time means that others had the core

    return sum(min(once(picture) for _ in range(3)) for picture in pictures)
