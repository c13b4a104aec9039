"""A fitted refiner, and running it on rows of any number of images."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from odgcn_cli.refiner.chain import Chain, blocks, ranked
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import Fingerprints
from odgcn_cli.runtime.prefetching import prefetched
from odgcn_cli.structures import Detections, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

THREADS = min(os.cpu_count() or 1, 4)  # past this, the writer cannot keep up


@dataclass(frozen=True)
class Refined:
    detections: Detections  # in the order of their input rows
    familiar: int  # images that the model was fitted on, and that got their held-out result


class Model(msgspec.Struct, frozen=True):
    classes: ClassSubset
    chain: Chain
    fold_chains: tuple[Chain, ...]  # each fitted without the images of its fold
    fingerprints: Fingerprints
    scores_only: bool
    uses_sizes: bool = False  # it was fitted on input that gave its images' sizes
    extra: dict[str, tuple[int, ...]] = {}  # the input's extra columns, and the shape of one row's
    main_source: int = 0  # the best alone

    def __post_init__(self) -> None:
        if not ((self.fingerprints.fold >= 0) & (self.fingerprints.fold < len(self.fold_chains))).all():
            raise ValueError("an image belongs to a fold that is not there")
        if {len(chain.priors.count) for chain in self.chains} != {len(self.classes.kept)}:
            raise ValueError("the folds have different classes")

    @property
    def chains(self) -> tuple[Chain, ...]:
        """By fold, and last the one for new images, so that fold -1 finds it."""
        return (*self.fold_chains, self.chain)

    def prepared(self, detections: Detections) -> Detections:
        """The rows that the stages take, ranked, with the columns that they had in training."""
        rows = ranked(self.classes.select(detections)).with_extra(self.extra)
        return rows if self.uses_sizes or rows.image_sizes is None else replace(rows, image_sizes=None)

    def refine(self, detections: Detections, pixels: Pixels | None = None) -> Refined:
        """A few whole images. Rows of other classes than the model's, such as -1, come back as they are."""
        rows, main = self.prepared(detections), detections.of_source(self.main_source)
        if not (len(rows) and self.chain.stages):
            return Refined(main, 0)
        fold = self.fingerprints.folds_of(rows)
        if not (fold >= 0).any():
            return Refined(self.classes.restore(self.chain.apply(rows, pixels), main), 0)
        parts = [self.chains[k].apply(rows[fold == k], pixels).bare() for k in np.unique(fold)]
        familiar = len(np.unique(rows.image[fold >= 0]))
        return Refined(self.classes.restore(Detections.join(parts), main), familiar)

    def refine_all(self, detections: Detections, pixels: Pixels | None = None) -> Iterator[Refined]:
        """Any number of images, a block at a time. Rows stay in order if their images' rows lie together."""
        together = bool((detections.image[1:] >= detections.image[:-1]).all())
        refined = self._in_threads(
            detections, None if together else np.argsort(detections.image, kind="stable"), pixels
        )
        if together or not (self.scores_only or not self.chain.stages):
            yield from refined
            return
        score, familiar = np.empty(len(detections)), 0
        for part in refined:
            score[part.detections.row] = part.detections.score
            familiar += part.familiar
        yield Refined(replace(detections, score=score), familiar)

    def _in_threads(
        self, detections: Detections, order: Ints | None, pixels: Pixels | None
    ) -> Iterator[Refined]:
        image = detections.image if order is None else detections.image[order]
        cuts = blocks(image, len(self.chain.priors.count))
        parts = (detections[rows if order is None else order[rows]] for rows in cuts)
        return prefetched(lambda part: self.refine(part, pixels), parts, THREADS, THREADS)
