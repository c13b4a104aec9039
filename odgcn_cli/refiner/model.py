"""A fitted refiner, and running it on rows of any number of images."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from odgcn_cli.refiner.chain import Chain, blocks, ranked
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import Fingerprints
from odgcn_cli.structures import Detections, Ints

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

THREADS = min(os.cpu_count() or 1, 4)  # past this, the writer cannot keep up


@dataclass(frozen=True)
class Refined:
    found: Detections  # in the order of their sources
    familiar: int  # images that the model was fitted on, and that got their held-out result


class Model(msgspec.Struct, frozen=True):
    classes: ClassSubset
    chain: Chain
    fold_chains: tuple[Chain, ...]  # each fitted without the images of its fold
    fingerprints: Fingerprints
    scores_only: bool

    def __post_init__(self) -> None:
        if not ((self.fingerprints.fold >= 0) & (self.fingerprints.fold < len(self.fold_chains))).all():
            raise ValueError("an image belongs to a fold that is not there")
        if {len(chain.priors.count) for chain in self.chains} != {len(self.classes.kept)}:
            raise ValueError("the folds have different classes")

    @property
    def chains(self) -> tuple[Chain, ...]:
        """By fold, and last the one for new images, so that fold -1 finds it."""
        return (*self.fold_chains, self.chain)

    def refine(self, found: Detections, pixels: "Pixels | None" = None) -> Refined:
        """A few whole images. Rows of other classes than the model's, such as -1, come back as they are."""
        rows = ranked(self.classes.select(found))
        if not len(rows):
            return Refined(found, 0)
        fold = self.fingerprints.folds_of(rows)
        if not (fold >= 0).any():
            return Refined(self.classes.restore(self.chain.apply(rows, pixels), found), 0)
        parts = [self.chains[k].apply(rows[fold == k], pixels).bare() for k in np.unique(fold)]
        familiar = len(np.unique(rows.image[fold >= 0]))
        return Refined(self.classes.restore(Detections.join(parts), found), familiar)

    def refine_all(self, found: Detections, pixels: "Pixels | None" = None) -> Iterator[Refined]:
        """Any number of images, a block at a time. Rows stay in order if their images' rows lie together."""
        together = bool((found.image[1:] >= found.image[:-1]).all())
        refined = self._in_threads(
            found, None if together else np.argsort(found.image, kind="stable"), pixels
        )
        if together or not (self.scores_only or not self.chain.stages):
            yield from refined
            return
        score, familiar = np.empty(len(found)), 0
        for part in refined:
            score[part.found.source] = part.found.score
            familiar += part.familiar
        yield Refined(replace(found, score=score), familiar)

    def _in_threads(
        self, found: Detections, order: Ints | None, pixels: "Pixels | None"
    ) -> Iterator[Refined]:
        image = found.image if order is None else found.image[order]
        with ThreadPoolExecutor(THREADS) as pool:
            waiting: deque[Future[Refined]] = deque()
            for rows in blocks(image, len(self.chain.priors.count)):
                waiting.append(
                    pool.submit(self.refine, found[rows if order is None else order[rows]], pixels)
                )
                if len(waiting) > THREADS:  # so that finished blocks do not pile up
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
