"""Working out which of a file's classes is which of the ground truth's.

Names come first, then orderly numberings, and last a pairing class by class. The orderly ones also settle
the classes that are too rare to have matching boxes. D: the file's classes; `labels` is (D,), -1 for none.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from odgcn_cli.alignment.decisions import is_clear, raises_doubt
from odgcn_cli.alignment.numberings import Numbering, Numberings, as_stated, by_names, names_in
from odgcn_cli.alignment.placement import Placement
from odgcn_cli.alignment.votes import DOMINANCE, Votes
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.ids import number, positions, some, spelt_like
from odgcn_cli.structures import GroundTruth, Id, Ints

log = logging.getLogger(__name__)

SAMPLE = 15_000  # confident boxes: enough for a swap of two uncommon classes to show
WHOLE = 1_000_000  # once classes must be paired one by one, the rarest need every box
ONE_SIDED = 20  # images, to move a class when no other is seen to take its place
FEW_CLASSES = 3  # a swap of no more than these says nothing about the others
ENOUGH_NAMES = 3  # to trust a numbering that agrees with them for the other classes


@dataclass(frozen=True)
class ClassMatch:
    rule: str  # as --class-ids takes it
    numbering: Numbering
    labels: Ints  # (D,)
    moved: tuple[int, ...] = ()  # file classes that were paired by their boxes, against the rule


def match_classes(
    file: DetectionFile, truth: GroundTruth, placement: Placement, flag: str | None, like: Numbering | None
) -> ClassMatch:
    matcher = _Matcher(file, truth, placement)
    if flag:
        chosen = matcher.candidate(flag, as_stated(file, truth, flag))
    else:
        plain = matcher.by_name() or matcher.candidate("id", like or truth.classes.ids)
        chosen = matcher.search(plain, trusted=like is not None or plain.rule == "name")
    if len(file) and not (chosen.labels[matcher.used] >= 0).any():
        raise InputError(
            f"None of the {matcher.used.sum():,} classes of {file.path} ({some(file.class_ids)}) is one of "
            f"the ground truth's {len(truth.classes):,} ({some(truth.classes.ids)}). Say which is which with "
            "--class-ids."
        )
    return replace(chosen, numbering=_in_files_spelling(file, chosen))


class _Matcher:
    def __init__(self, file: DetectionFile, truth: GroundTruth, placement: Placement) -> None:
        self.file, self.truth, self.placement = file, truth, placement
        self.numberings = Numberings(truth)
        self.used = np.bincount(file.category, minlength=len(file.class_ids)) > 0
        self.loose_ids = [id_ if (value := number(id_)) is None else value for id_ in file.class_ids]

    def candidate(self, rule: str, numbering: Numbering) -> ClassMatch:
        labels = positions(self.file.class_ids, numbering)
        loose = positions(self.loose_ids, numbering)
        return ClassMatch(rule, numbering, np.where((labels >= 0) | np.isin(loose, labels), labels, loose))

    def votes(self, most: int) -> Votes:
        rows = self.placement.confident_rows(self.file, self.truth, most)
        return Votes.cast(self.file, self.truth, self.placement, rows)

    def orderly(self, category: Ints, label: Ints, weight: Ints) -> list[ClassMatch]:
        seen = [self.file.class_ids[place] for place in category.tolist()]
        rules = dict.fromkeys(self.numberings.likely_rules(seen, label, weight))
        return [self.candidate(rule, self.numberings.by_rule(rule)) for rule in rules]

    def by_name(self) -> ClassMatch | None:
        names = names_in(self.file)
        if not names:
            return None
        named = self.candidate("name", by_names(self.truth, names))
        known = np.flatnonzero(named.labels >= 0)
        if len(known) <= min(len(names), len(self.truth.classes)) / 2:
            return None
        for each in self.orderly(known, named.labels[known], np.ones_like(known)):
            if len(known) >= ENOUGH_NAMES and (each.labels[known] == named.labels[known]).all():
                # A class with another name keeps its number only if a box bears that out.
                votes, labels = self.votes(SAMPLE), named.labels.copy()
                borne_out = votes.category[votes.agree(each.labels)]
                labels[borne_out] = each.labels[borne_out]
                return ClassMatch("name", each.numbering, labels)
        return named

    def explained(self, match: ClassMatch) -> int:
        return int(np.count_nonzero(match.labels[self.used] >= 0))

    def search(self, plain: ClassMatch, trusted: bool) -> ClassMatch:
        votes = self.votes(SAMPLE)
        total, complete = int(votes.count.sum()), self.explained(plain) == self.used.sum()
        options = [plain, *self.orderly(votes.category, votes.label, votes.count)]
        best = max(options, key=lambda each: (votes.support(each.labels), self.explained(each)))
        wins, losses = votes.contest(best.labels, plain.labels)
        chosen = self.pair_by_boxes(best if is_clear(wins, losses) else plain, votes)
        if chosen.moved:
            return chosen
        if chosen is plain:
            if not trusted:
                self.question(plain, best, votes)
            if (support := votes.support(plain.labels)) < total / 4 and total >= (
                ONE_SIDED if support else 2
            ):
                log.warning(
                    f"Few boxes of {self.file.path} have the class of the object that they lie on, and no "
                    "other numbering fits clearly better. If the classes are misread, pass --class-ids."
                )
            return plain
        rivals = [each for each in options if self.rivals(votes, best, each)]
        if rivals or (complete and 2 * votes.support(best.labels) <= total):
            raise self.unclear(votes, [best, *rivals[:1], plain])
        return best

    def question(self, plain: ClassMatch, best: ClassMatch, votes: Votes) -> None:
        """Nothing clearly beats the plain numbering. Stop, or warn, if another still has a lead."""
        wins, losses = votes.contest(best.labels, plain.labels)
        knows_more = self.explained(best) - self.explained(plain)
        knows_all = knows_more > 0 and self.explained(best) == self.used.sum()
        if (knows_all and votes.support(best.labels)) or (knows_more >= 0 and raises_doubt(wins, losses)):
            raise self.unclear(votes, [best, plain])
        if knows_more >= 0 and wins and not losses:
            log.warning(
                f"{self.file.path} is read with the ground truth's class ids, though `--class-ids "
                f"{best.rule}` fits one box more. Pass that, or `--class-ids id`, to settle it."
            )

    def rivals(self, votes: Votes, best: ClassMatch, other: ClassMatch) -> bool:
        """Whether `other` reads some row differently, and does as well."""
        both = self.used & (best.labels >= 0) & (other.labels >= 0)
        wins, losses = votes.contest(best.labels, other.labels)
        differs = (best.labels[both] != other.labels[both]).any()
        return bool(differs) and wins <= 2 * losses and self.explained(other) >= self.explained(best)

    def pair_by_boxes(self, base: ClassMatch, votes: Votes) -> ClassMatch:
        """`base`, but for the classes that are clearly something else."""
        # A true renumbering moves classes in chains; a detector that mistakes one class moves it alone.
        alone, chained = votes.displaced(base.labels)
        displaced = alone | chained
        category, label, count = votes.category[displaced], votes.label[displaced], votes.count[displaced]
        vacant = (base.labels[category] < 0) & ~np.isin(label, base.labels[self.used])
        wholesale = len(category) > max(int((votes.held(base.labels) >= DOMINANCE).sum()), FEW_CLASSES)
        sure = chained[displaced] | vacant | (count >= ONE_SIDED) | wholesale
        for place, true in zip(category[~sure].tolist(), label[~sure].tolist(), strict=True):
            log.warning(
                f"Class {self.file.class_ids[place]!r} of {self.file.path} mostly lies on objects of class "
                f"{self.truth.classes.names[true]!r}, in too few images to be sure. It is read as it is; "
                "--class-ids can say otherwise."
            )
        if not sure.any():
            return base
        free = np.isin(np.arange(len(base.labels)), category[sure]) | np.isin(base.labels, label[sure])
        if wholesale and base.rule != "name":
            base, free = replace(base, numbering=(None,) * len(base.numbering)), np.ones_like(free)
        labels = self.votes(WHOLE).assign(base.labels, free)
        # What is left over pairs up, if there is one of each.
        spare = np.arange(len(base.numbering)) if free.all() else base.labels[free & (base.labels >= 0)]
        spare, left = np.setdiff1d(spare, labels), np.flatnonzero(free & (labels < 0))
        if len(spare) == len(left) == 1 and not free.all():
            labels[left] = spare
        moved = np.flatnonzero(free if free.all() else labels != base.labels)
        return ClassMatch(base.rule, base.numbering, labels, tuple(moved.tolist()))

    def unclear(self, votes: Votes, candidates: list[ClassMatch]) -> InputError:
        listed = "; ".join(
            f"`--class-ids {each.rule}` gives {votes.support(each.labels):,} the right class and knows "
            f"{self.explained(each):,} of the {self.used.sum():,} ids"
            for each in candidates
        )
        return InputError(
            f"{self.file.path}: too little evidence to tell how its classes are numbered. Of "
            f"{votes.count.sum():,} boxes on objects, {listed}. Pass the flag that is right."
        )


def _in_files_spelling(file: DetectionFile, match: ClassMatch) -> Numbering:
    """The file's own id for each class that it has; for the others the rule's, in the type that it uses."""
    taken = {*map(number, file.class_ids), *file.class_ids} - {None}

    def is_free(id_: Id | None) -> bool:
        value = None if id_ is None else number(id_)
        return id_ not in taken and value not in taken and (value or 0) >= 0

    numbering = [spelt_like(id_, file.class_ids) if is_free(id_) else None for id_ in match.numbering]
    for id_, label in zip(file.class_ids, match.labels.tolist(), strict=True):
        if label >= 0:
            numbering[label] = id_
    return tuple(numbering)
