"""Working out where a file's boxes are: on which images, and in which convention.

S: sampled rows. I: the ground truth's images.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.formats.conventions import LAYOUTS, UNIT_REACH, Layout, looks_normalised, to_xywh
from odgcn_cli.formats.detection_file import DetectionFile
from odgcn_cli.formats.evidence import LANDS, is_clear, raises_doubt
from odgcn_cli.formats.ids import number, some
from odgcn_cli.formats.image_joins import RULES, UNPROVEN, has_names, join_images
from odgcn_cli.formats.reading import box_convention, corner_share
from odgcn_cli.formats.stated import Stated
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints

log = logging.getLogger(__name__)

SAMPLE = 600  # confident boxes
MARGIN = 0.1  # of IoU, by which a box must fit one reading better than another to count for it
YOLO_BOXES: tuple[Layout, bool] = ("cxcywh", True)
ENOUGH_IMAGES = 10  # to tell a fit from chance


@dataclass(frozen=True)
class Placement:
    rule: str  # of image_joins
    join: Ints
    layout: Layout
    normalised: bool

    @property
    def flags(self) -> str:
        return f"--image-ids {self.rule} --boxes {box_convention(self.layout, self.normalised)}"

    @property
    def covered(self) -> Ints:
        """The ground truth's images that the file has."""
        return np.unique(self.join[self.join >= 0])

    def scale(self, truth: GroundTruth) -> Floats:
        """(I, 2) from the file's coordinates to the ground truth's."""
        sizes = truth.images.sizes
        return np.nan_to_num(sizes, nan=1.0) if self.normalised else np.ones_like(sizes)

    def confident_rows(self, file: DetectionFile, truth: GroundTruth, most: int) -> Ints:
        """The best rows on joined images: at most `most`, and not many more than there are objects."""
        rows = np.flatnonzero((self.join >= 0)[file.image])
        most = min(most, max(2 * int(np.isin(truth.image, self.join).sum()), 20))
        return rows if len(rows) <= most else rows[np.argpartition(-file.score[rows], most)[:most]]

    def nearest_objects(self, file: DetectionFile, truth: GroundTruth, rows: Ints) -> tuple[Ints, Floats]:
        """For each row, the object of any class that it overlaps most (-1 for none), and that IoU."""
        image = self.join[file.image[rows]]
        xywh = to_xywh(file.boxes[rows], self.layout) * np.tile(self.scale(truth)[image], 2)
        objects = np.flatnonzero(np.isin(truth.image, image) & ~truth.crowd)
        found = Detections.of(image, np.zeros(len(rows)), xywh, file.score[rows])
        index, overlap = nearest(truth[objects], found, same_class=False)
        return np.append(objects, -1)[index], overlap


def place(file: DetectionFile, truth: GroundTruth, stated: Stated, like: Placement | None) -> Placement:
    """The plain reading, or that of `like`, unless another clearly fits better."""
    given = YOLO_BOXES if file.is_yolo and not stated.boxes else stated.box_convention()
    normalised = given[1] if given else looks_normalised(file) and bool(truth.xywh.max() > UNIT_REACH)
    usual: Layout = like.layout if like else "xywh"
    layouts = [given[0]] if given else sorted(LAYOUTS, key=lambda layout: layout != usual)
    first_rule = stated.image_ids or (like.rule if like else "name" if has_names(file) else "id")
    if not len(file):
        return Placement(first_rule, np.full(len(file.image_ids), -1), layouts[0], normalised)

    def options(joins: dict[str, Ints]) -> list[Placement]:
        _check_sizes(file, truth, next(iter(joins.values())), normalised)
        return [Placement(rule, joins[rule], layout, normalised) for rule in joins for layout in layouts]

    join = join_images(file, truth.images, first_rule)
    joined = int(np.count_nonzero(join >= 0))
    if stated.image_ids and not joined:
        raise _nothing_fits(file, truth, joined)
    if not stated.image_ids:
        _refuse_constant_id(file, truth, join)
    insisted = stated.boxes is not None
    # Names, or ids with gaps between them, do not agree by accident; ids such as 1..N do.
    telling = first_rule == "name" or not _nearly_consecutive(truth)
    if stated.image_ids or (telling and 2 * joined > min(len(join), len(truth.images))):
        trial = _Trial(file, truth, options({first_rule: join}))
        if stated.image_ids or trial.landed(trial.best) >= len(trial.rows) / 2:
            return trial.decide(insisted)
    return _Trial(file, truth, options(_joins(file, truth, first_rule))).decide(insisted)


def _nearly_consecutive(truth: GroundTruth) -> bool:
    numbers = [value for value in map(number, truth.images.ids) if value is not None]
    return bool(numbers) and max(numbers) - min(numbers) < 1.5 * len(numbers)


def _joins(file: DetectionFile, truth: GroundTruth, first_rule: str) -> dict[str, Ints]:
    """The distinct joins that find some image, the most natural first."""
    joins = {rule: join_images(file, truth.images, rule) for rule in dict.fromkeys([first_rule, *RULES])}
    counts = {rule: int(np.count_nonzero(join >= 0)) for rule, join in joins.items()}

    def unnatural(rule: str) -> tuple[bool, bool, int]:
        return rule in UNPROVEN and rule != first_rule, rule == "number" != first_rule, -counts[rule]

    if counts[first_rule] == len(file.image_ids):  # a tracker that lags by a frame has no ids to spare
        counts = {
            rule: count
            for rule, count in counts.items()
            if count == counts[first_rule] or rule not in UNPROVEN
        }
    distinct: dict[bytes, str] = {}
    for rule in sorted(filter(counts.get, joins), key=unnatural):
        distinct.setdefault(joins[rule].tobytes(), rule)
    if not distinct:
        raise _nothing_fits(file, truth, 0)
    rules = list(distinct.values())
    if rules[0] in UNPROVEN and rules[0] != first_rule:  # these must beat the plain join, though it is empty
        rules.insert(0, first_rule)
    return {rule: joins[rule] for rule in rules}


class _Trial:
    """Some placements, tried on the same confident boxes. The first is the one to beat."""

    def __init__(self, file: DetectionFile, truth: GroundTruth, options: list[Placement]) -> None:
        self.file, self.truth, self.options = file, truth, options
        by_rule = {option.rule: option for option in options}
        samples = [option.confident_rows(file, truth, SAMPLE) for option in by_rule.values()]
        self.rows = np.unique(np.concatenate(samples))
        self.overlap = np.array([option.nearest_objects(file, truth, self.rows)[1] for option in options])
        self.best = int((self.overlap * (self.overlap >= LANDS)).sum(axis=1).argmax())

    def landed(self, option: int) -> int:
        return int(np.count_nonzero(self.overlap[option] >= LANDS))

    def contest(self, first: int, second: int) -> tuple[int, int]:
        a, b = self.overlap[[first, second]]
        return int(((a >= LANDS) & (a > b + MARGIN)).sum()), int(((b >= LANDS) & (b > a + MARGIN)).sum())

    def decide(self, insisted: bool) -> Placement:
        file, truth = self.file, self.truth
        wins, losses = self.contest(self.best, 0)
        # Any lead is suspect if the plain reading has nothing on its side, or if every box could be corners.
        suspect = not self.landed(0) or (self.options[0].layout == "xywh" and corner_share(file) == 1)
        challenged = raises_doubt(wins, losses) or (suspect and wins > losses)
        choice = self.best if challenged else 0
        chosen = self.options[choice]
        plain_joined = len(self.options[0].covered)
        if not (chosen.join >= 0).any():
            raise _nothing_fits(file, truth, 0)
        by_chance = self._fits_by_chance(choice)
        if by_chance and not (insisted and choice == 0):
            raise _nothing_fits(file, truth, plain_joined, by_chance=True)
        if challenged:
            contests = [self.contest(choice, other) for other in range(len(self.options))]
            close = [other for other, (won, lost) in enumerate(contests) if lost and won < 2 * lost]
            if close or not is_clear(wins, losses):
                raise self._unclear(list(dict.fromkeys([choice, *close[:2], 0])))
        if by_chance or not self.landed(choice):
            log.warning(
                "Few or none of the confident boxes of %s lie on an object, read as %s.",
                file.path,
                chosen.flags,
            )
        return chosen

    def _fits_by_chance(self, option: int) -> bool:
        """Whether the boxes fit other images as well as their own."""
        chosen, landed = self.options[option], self.landed(option)
        image = chosen.join[self.file.image[self.rows]]
        joined = np.flatnonzero(chosen.join >= 0)
        mostly_landed = 2 * landed >= np.count_nonzero(image >= 0)
        if len(np.unique(image[image >= 0])) < ENOUGH_IMAGES:
            # Too few to judge, unless they are a sliver of both sides: ids that coincide by accident.
            sliver = len(joined) < min(len(chosen.join), len(self.truth.images)) / 2
            return sliver and not mostly_landed
        if mostly_landed:  # under a fixed camera, other images would fit too
            return False
        shuffled = chosen.join.copy()
        shuffled[joined] = np.roll(chosen.join[joined], len(joined) // 2)
        overlap = replace(chosen, join=shuffled).nearest_objects(self.file, self.truth, self.rows)[1]
        chance = np.count_nonzero(overlap >= LANDS)
        return bool(landed - chance <= 3 * np.sqrt(landed + chance))

    def _unclear(self, candidates: list[int]) -> InputError:
        listed = "; ".join(
            f"`{self.options[option].flags}` puts {self.landed(option)} on an object "
            f"(mean IoU {self.overlap[option].mean():.2f})"
            for option in candidates
        )
        return InputError(
            f"{self.file.path}: too little evidence to tell how to read it. Of {len(self.rows)} confident "
            f"boxes, {listed}. Pass the flags that are right."
        )


def _check_sizes(file: DetectionFile, truth: GroundTruth, join: Ints, normalised: bool) -> None:
    unknown = [place for place in join[np.isnan(truth.images.sizes[join]).any(axis=1)] if place >= 0]
    if normalised and unknown:
        raise InputError(
            f"{file.path} has boxes normalised to 0..1, but the ground truth gives no width and height for "
            f"{len(unknown):,} of its images ({some(truth.images.ids[place] for place in unknown)})."
        )


def _refuse_constant_id(file: DetectionFile, truth: GroundTruth, join: Ints) -> None:
    if len(file.image_ids) > 1 or number(file.image_ids[0]) != 0 or any(file.file_names):
        return
    if len(truth.images) == 1:
        return
    if join[0] >= 0 and len(file) <= SAMPLE:  # it may be the detections of image 0 alone
        overlap = Placement("id", join, "xywh", False).nearest_objects(file, truth, np.arange(len(file)))[1]
        if np.mean(overlap >= LANDS) > 0.5:
            return
    raise InputError(
        f"{file.path}: every row has image id 0, as Darknet and SAHI write when they are given none. Export "
        "real ids or a file_name for each row; or, if all are of that one image, pass --image-ids id."
    )


def _nothing_fits(
    file: DetectionFile, truth: GroundTruth, joined: int, by_chance: bool = False
) -> InputError:
    sides = (
        f"{file.path} does not fit the ground truth. The detections have {len(file.image_ids):,} images "
        f"({some(file.image_ids)}) and the ground truth has {len(truth.images):,} "
        f"({some(truth.images.ids)}); {joined:,} are in both"
    )
    if not (by_chance and joined):
        return InputError(f"{sides}. Is it for another data set? If not, see --image-ids.")
    return InputError(
        f"{sides}, and on those its boxes fit no better than chance in any convention. Is it for another "
        "data set, or for resized images? To use it as it is, pass --image-ids id --boxes xywh."
    )
