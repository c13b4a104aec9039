"""A fitted refiner, and running it on rows of any number of images."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from odgcn_cli.refiner.chain import Chain, blocks, in_input_order, ranked
from odgcn_cli.refiner.fingerprints import Fingerprints, marks_of
from odgcn_cli.refiner.relabel import room_for
from odgcn_cli.structures import Detections, Ints
from odgcn_cli.structures.arrays import rank_within

if TYPE_CHECKING:
    from odgcn_cli.refiner.pixels.source import Pixels

THREADS = min(os.cpu_count() or 1, 4)  # past this, the writer cannot keep up


@dataclass(frozen=True)
class Refined:
    found: Detections  # in the order of their sources
    familiar: int  # images that the model was fitted on, and that got their held-out result


class Model(msgspec.Struct, frozen=True):
    chain: Chain
    fold_chains: tuple[Chain, ...]  # each fitted, and chosen, without the images of its fold
    fingerprints: Fingerprints
    scores_only: bool

    def __post_init__(self) -> None:
        if not ((self.fingerprints.fold >= 0) & (self.fingerprints.fold < len(self.fold_chains))).all():
            raise ValueError("an image belongs to a fold that is not there")
        if len({len(chain.priors.count) for chain in self.chains}) != 1:
            raise ValueError("the folds have different classes")

    @property
    def chains(self) -> tuple[Chain, ...]:
        """By fold, and last the one for new images, so that fold -1 finds it."""
        return (*self.fold_chains, self.chain)

    def folds_of(self, found: Detections) -> Ints:
        """For each ranked row, the fold of its image; -1 for an image that the model was not fitted on."""
        images, marks = marks_of(found)
        known = self.fingerprints.closest(marks)
        fold = np.full(len(images), -1)
        fold[known >= 0] = self.fingerprints.fold[known[known >= 0]]
        return fold[np.searchsorted(images, found.image)]

    def refine(self, found: Detections, pixels: "Pixels | None" = None) -> Refined:
        """A few whole images. Rows with label -1, a class that the model lacks, come back as they are."""
        foreign = found.label < 0
        rows = ranked(found[~foreign] if foreign.any() else found)
        if not len(rows):
            return Refined(found, 0)
        fold = self.folds_of(rows)
        parts = [
            in_input_order(self.chains[k].apply(rows[fold == k], pixels), found) for k in np.unique(fold)
        ]
        familiar = len(np.unique(rows.image[fold >= 0]))
        if foreign.any():
            parts = [_within_room(Detections.join([*parts, found[foreign]]), found)]
        elif len(parts) == 1:
            return Refined(parts[0], familiar)
        return Refined(in_input_order(Detections.join(parts), found), familiar)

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


def _within_room(out: Detections, found: Detections) -> Detections:
    """The stages did not see the foreign rows, so an image may have too many: its weakest rows go."""
    images, counts = np.unique(found.image, return_counts=True)
    place = rank_within(out.image, np.where(out.label < 0, np.inf, out.score))
    return out[place < room_for(counts)[np.searchsorted(images, out.image)]]
