"""One run of `odgcn hkrm train`, from its inputs to the detections that its report compares."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from graphs import KINDS, Graph
from hkrm.precision import fastest_dtype
from odgcn_cli.detectors.adapters.finetuned import (
    FILE_NAME,
    Description,
    is_finetuned,
    read_finetuned,
    write_finetuned,
)
from odgcn_cli.detectors.loading import require
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.finetune import validation
from odgcn_cli.finetune.data import Data
from odgcn_cli.finetune.examples import Examples
from odgcn_cli.finetune.held_out_file import write_held_out
from odgcn_cli.finetune.knowledge import choose_graphs
from odgcn_cli.finetune.recipe import Recipe, default_lr, default_size
from odgcn_cli.finetune.start import Start, adapt, from_backbone, from_detector
from odgcn_cli.finetune.trainer import Trainer
from odgcn_cli.refiner.pixels.spec import parse_modules
from odgcn_cli.runtime.processes import ProcessGroup
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Detections, GroundTruth

EPOCHS, MIN_STEPS = 12, 300  # the length of a run, where none is given
NO_BEFORE = (
    "A gain over untrained classes would mean nothing, so none is reported. For a before and after, train "
    "with --modules none as well, and pass that folder as --baseline."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    truth: GroundTruth  # of the held-out images
    sides: tuple[Detections, ...]  # before and after; or after alone, if no trained detector is there to beat
    note: str  # what the sides are


@dataclass(frozen=True, kw_only=True)
class Run:
    """Where it runs, and the command's options."""

    device: torch.device
    processes: ProcessGroup
    data: Data
    output: Path
    backbone: str | None
    start: str | None
    baseline: str | None
    modules: str | None
    graphs: Sequence[Path]
    preset: Literal["quick", "paper"]
    steps: int | None
    batch_size: int | None
    micro_batch: int | None
    lr: float | None
    size: int | None
    heads_only: bool
    precision: str
    val_every: int | None
    save_every: float
    seed: int

    def execute(self) -> Outcome | None:
        if self.start and self.backbone:
            raise InputError("Give --backbone or --from, not both.")
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"--lr must be above 0, not {self.lr}.")
        require("timm", "Training a detector")
        modules = None if self.modules is None else parse_modules(self.modules, (*KINDS, "spatial"))
        train, held_out = self.data.load(self.seed)
        classes = train.truth.classes
        graphs = choose_graphs(modules, self.graphs, train.truth)

        torch.manual_seed(self.seed)
        if self.start:
            start = from_detector(self.start, classes)
        else:
            start = from_backbone(self.backbone or "resnet50", self.size or default_size(self.preset))
        size = self.size or (default_size(self.preset) if self.preset == "paper" else None)
        model, architecture = adapt(
            start, classes.names, graphs, modules is None or "spatial" in modules, size
        )
        recipe = self._recipe(len(train))
        dtype = fastest_dtype(self.device) if self.precision == "auto" else getattr(torch, self.precision)
        trainer = Trainer(model, recipe, self.device, dtype, self.micro_batch, self.processes)
        settings = {"start": self.start, "data": _digest(train, graphs)} | msgspec.structs.asdict(recipe)
        seen = tuple(sorted({*start.seen, *train.fingerprints.tolist()}))
        description = Description(architecture, classes.ids, classes.names, 0, recipe.steps, settings, seen)
        self._resume(trainer, description)
        if self.processes.from_leader(trainer.step) != trainer.step:
            raise InputError(f"To resume, every machine needs the same {self.output}: share it, or copy it.")

        baseline = from_detector(self.baseline, classes) if self.baseline else start
        before = None
        if held_out:
            held_out = validation.unseen(held_out, [*start.seen, *baseline.seen], classes.names)
            before = self._before(baseline, held_out)
            baseline.model.cpu()
            if self.data.test_images and self.processes.leads:
                write_held_out(self.output, held_out.truth)
        log.info(
            "%d images, %d classes, %d held out; %d steps of %d images on %s in %s.",
            *(len(train), len(classes), len(held_out or ()), recipe.steps, recipe.batch_size, self.device),
            str(dtype).removeprefix("torch."),
        )
        self._train(trainer, description, train, held_out)
        if not held_out:
            return None
        after = validation.detect(model, classes.names, held_out, self.device, self.processes)
        if before is None:
            return Outcome(held_out.truth, (after,), f"These figures are the trained detector's. {NO_BEFORE}")
        note = f"Before is {self.baseline or self.start}; after is {self.output}."
        if not self.baseline:
            note += " The gain includes that of training for longer: --baseline can separate the two."
        return Outcome(held_out.truth, (before, after), note)

    def _recipe(self, images: int) -> Recipe:
        batch_size = self.batch_size or 2 * self.processes.size
        steps = self.steps or max(MIN_STEPS, EPOCHS * images // batch_size)
        lr = self.lr or default_lr(self.preset, from_detector=bool(self.start))
        return Recipe(self.preset, steps, batch_size, lr, self.heads_only, self.seed)

    def _resume(self, trainer: Trainer, description: Description) -> None:
        if not is_finetuned(self.output):
            return
        saved, tensors = read_finetuned(self.output)
        old, new = _settings(saved), _settings(description)
        if changed := [name for name in new if old.get(name) != new[name]]:
            raise InputError(
                f"{self.output} holds a run that differs in {', '.join(changed)}. Repeat its command to "
                "resume it, or choose another folder."
            )
        try:
            trainer.restore(tensors, saved.step)
        except RuntimeError as error:
            raise InputError(
                f"{self.output / FILE_NAME} is damaged: its weights do not fit the run."
            ) from error
        log.info("%s has %d of its %d steps already; resuming.", self.output, saved.step, saved.steps)

    def _before(self, baseline: Start, held_out: Examples) -> Detections | None:
        """A detector scores 0 on a class that it never learnt, and beating that is no gain."""
        known = validation.known_classes(held_out.truth, baseline.names)
        unknown = np.flatnonzero(~known & (held_out.truth.class_counts() > 0))
        if not len(unknown):
            return validation.detect(baseline.model, baseline.names, held_out, self.device, self.processes)
        example = held_out.truth.classes.names[unknown[0]]
        lack = f"has not learnt {len(unknown)} of the held-out classes, such as {example!r}"
        if self.baseline:
            raise InputError(f"--baseline {self.baseline} {lack}.")
        log.info("The starting network %s. %s", lack, NO_BEFORE)
        return None

    def _train(
        self, trainer: Trainer, description: Description, train: Examples, held_out: Examples | None
    ) -> None:
        steps, leads = description.steps, self.processes.leads
        val_every, log_every = self.val_every or math.ceil(steps / 4), math.ceil(steps / 20)
        saved_at, recent = time.monotonic(), []
        if leads:
            for leftover in self.output.glob(f".*.{FILE_NAME}"):  # of a run that was killed while it saved
                leftover.unlink()
        with progress("Training", steps) as advance:
            advance(trainer.step, "")
            for losses in trainer.run(train):
                recent.append(list(losses.values()))
                status = ", ".join(
                    f"{k} {v:.3f}" for k, v in zip(losses, np.mean(recent[-20:], 0), strict=True)
                )
                advance(1, status)
                if trainer.step % log_every == 0:
                    log.info("Step %d of %d: %s", trainer.step, steps, status)
                if leads and (trainer.step == steps or time.monotonic() - saved_at >= self.save_every):
                    write_finetuned(self.output, replace(description, step=trainer.step), trainer.state())
                    saved_at = time.monotonic()
                if held_out and trainer.step % val_every == 0 and trainer.step < steps:
                    detections = validation.detect(
                        trainer.model, description.class_names, held_out, self.device, self.processes
                    )
                    ap = Scored.of(held_out.truth, detections).ap
                    log.info("Step %d of %d: held-out AP %.2f", trainer.step, steps, 100 * ap)


def _settings(description: Description) -> dict[str, Any]:
    return description.settings | msgspec.structs.asdict(description.architecture)


def _digest(train: Examples, graphs: Sequence[Graph]) -> str:
    truth = train.truth
    digest = hashlib.sha256(repr(truth.classes).encode())
    arrays = (train.fingerprints, truth.image, truth.label, truth.xywh, *(graph.weights for graph in graphs))
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
