"""Working out where a file's boxes are: on which images, and in which convention.

S: sampled rows. I: the ground truth's images.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from odgcn_cli.alignment.decisions import LANDS, is_clear, landed_iou, raises_doubt
from odgcn_cli.alignment.image_joins import RULES, UNPROVEN, has_names, join_images
from odgcn_cli.alignment.resize_search import USUAL_INPUTS, find_resize
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.formats.detections.conventions import LAYOUTS, UNIT_REACH, Layout, looks_normalised, to_xywh
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import box_convention, corner_share, usual_layout
from odgcn_cli.formats.detections.resizing import Coordinates, Resize
from odgcn_cli.formats.ids import number, some
from odgcn_cli.structures import Detections, Floats, GroundTruth, Ints

log = logging.getLogger(__name__)

SAMPLE = 600  # confident boxes
MARGIN = 0.1  # of IoU, by which a box must fit one placement better than another to count for it
YOLO_BOXES: tuple[Layout, bool] = ("cxcywh", True)
ENOUGH_IMAGES = 10  # to tell a fit from chance
OFF_CENTRE = 0.05  # of an object's size, by which a box counts as lying to one side of it
ONE_SIDED = 2.5  # standard deviations more boxes to one side than to the other


class Misfit(InputError):
    """The detections are not of this ground truth's images."""


@dataclass(frozen=True)
class Placement:
    rule: str  # of image_joins
    join: Ints
    layout: Layout
    normalised: bool
    resize: Resize | None = None
    doubtful: bool = False  # few or none of the boxes lie on an object

    @property
    def flags(self) -> str:
        return f"--image-ids {self.rule} --boxes {box_convention(self.layout, self.normalised, self.resize)}"

    @property
    def covered(self) -> Ints:
        """The ground truth's images that the file has."""
        return np.unique(self.join[self.join >= 0])

    def coordinates(self, truth: GroundTruth) -> Coordinates:
        """Between the file's coordinates and the ground truth's."""
        return Coordinates.of(truth.images.sizes, self.normalised, self.resize)

    def boxes(self, file: DetectionFile, truth: GroundTruth, rows: Ints) -> Floats:
        """Some rows' xywh, in the ground truth's coordinates."""
        xywh = to_xywh(file.boxes[rows], self.layout)
        if not (self.normalised or self.resize):
            return xywh
        return self.coordinates(truth).to_pixels(xywh, self.join[file.image[rows]])

    def confident_rows(self, file: DetectionFile, truth: GroundTruth, most: int) -> Ints:
        """The best rows on joined images: at most `most`, and not many more than there are objects."""
        rows = np.flatnonzero((self.join >= 0)[file.image])
        most = min(most, max(2 * int(np.isin(truth.image, self.join).sum()), 20))
        return rows if len(rows) <= most else rows[np.argpartition(-file.score[rows], most)[:most]]

    def nearest_objects(self, file: DetectionFile, truth: GroundTruth, rows: Ints) -> tuple[Ints, Floats]:
        """For each row, the object of any class that it overlaps most (-1 for none), and that IoU."""
        image = self.join[file.image[rows]]
        xywh = self.boxes(file, truth, rows)
        objects = np.flatnonzero(np.isin(truth.image, image) & ~truth.crowd)
        detections = Detections.of(image, np.zeros(len(rows)), xywh, file.score[rows])
        index, overlap = nearest(truth[objects], detections, same_class=False)
        return np.append(objects, -1)[index], overlap


def place(file: DetectionFile, truth: GroundTruth, stated: Stated, like: Placement | None) -> Placement:
    """The plain placement, or that of `like`, unless another clearly fits better."""
    given = YOLO_BOXES if file.is_yolo and not stated.boxes else stated.box_convention()
    normalised = given[1] if given else looks_normalised(file) and bool(truth.xywh.max() > UNIT_REACH)
    usual = file.layout or (like.layout if like and usual_layout(file) == "xywh" else usual_layout(file))
    resize = stated.resize()
    layouts = [given[0]] if given else sorted(LAYOUTS, key=lambda layout: layout != usual)
    if corner_share(file) < 1 / 2:  # as corners, most boxes would be inside out
        layouts = [layout for layout in layouts if layout in (layouts[0], "xywh", "cxcywh")]
    first_rule = stated.image_ids or (like.rule if like else "name" if has_names(file.images) else "id")
    if not len(file):
        return Placement(first_rule, np.full(len(file.image_ids), -1), layouts[0], normalised, resize)

    def options(joins: dict[str, Ints]) -> list[Placement]:
        _check_sizes(file, truth, next(iter(joins.values())), normalised or bool(resize))
        # The second file of a pair is most likely resized as the first is.
        resizes = [like.resize, None] if like and like.resize and not stated.boxes else [resize]
        return [
            Placement(rule, joins[rule], layout, normalised, each)
            for rule in joins
            for each in resizes
            for layout in layouts
        ]

    join = join_images(file.images, truth.images, first_rule)
    joined = int(np.count_nonzero(join >= 0))
    if stated.image_ids and not joined:
        raise _nothing_fits(file, truth, joined)
    if not stated.image_ids:
        _refuse_constant_id(file, truth, join)
    insisted = stated.boxes is not None
    # Names, or ids with gaps between them, do not agree by accident; ids such as 1..N do.
    telling = first_rule == "name" or not _nearly_consecutive(truth)
    if stated.image_ids or (telling and 2 * joined > min(len(join), len(truth.images))):
        trial = _Trial(file, truth, options({first_rule: join}), insisted)
        if stated.image_ids or trial.landed(trial.best) >= len(trial.rows) / 2:
            return trial.decide()
    return _Trial(file, truth, options(_joins(file, truth, first_rule)), insisted).decide()


def _nearly_consecutive(truth: GroundTruth) -> bool:
    numbers = [value for value in map(number, truth.images.ids) if value is not None]
    return bool(numbers) and max(numbers) - min(numbers) < 1.5 * len(numbers)


def _joins(file: DetectionFile, truth: GroundTruth, first_rule: str) -> dict[str, Ints]:
    """The distinct joins that find some image, the most natural first."""
    joins = {
        rule: join_images(file.images, truth.images, rule) for rule in dict.fromkeys([first_rule, *RULES])
    }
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

    def __init__(
        self, file: DetectionFile, truth: GroundTruth, options: list[Placement], insisted: bool
    ) -> None:
        self.file, self.truth, self.options, self.insisted = file, truth, options, insisted
        by_rule = {option.rule: option for option in options}
        samples = [option.confident_rows(file, truth, SAMPLE) for option in by_rule.values()]
        self.rows = np.unique(np.concatenate(samples))
        nearest = [option.nearest_objects(file, truth, self.rows) for option in options]
        self.overlap = np.array([overlap for _, overlap in nearest])
        self.best = int(landed_iou(self.overlap).argmax())
        self.resized = self._find_resized(nearest[self.best][0])
        if self.resized and not insisted:
            self.options, self.best = [*options, self.resized[0]], len(options)
            self.overlap = np.vstack([self.overlap, self.resized[1]])

    def _find_resized(self, objects: Ints) -> tuple[Placement, Floats] | None:
        """A placement in a resized image that clearly beats the best so far, and its overlaps."""
        file, truth, best = self.file, self.truth, self.options[self.best]
        order = np.argsort(-file.score[self.rows], kind="stable")
        top = order[: max(int(np.isin(truth.image, best.join).sum()) // 2, 10)]
        landed = np.mean(self.overlap[self.best, top] >= LANDS) if len(top) else 1
        if landed >= 1 / 2 and not self._lie_to_one_side(best, objects):
            return None
        candidates = []
        for option in self.options if landed < 3 / 4 else [best]:
            rows = self.rows[order][option.join[file.image[self.rows[order]]] >= 0]
            xywh, image = to_xywh(file.boxes[rows], option.layout), option.join[file.image[rows]]
            if len(rows) and np.mean(xywh[:, 2:] > 0) > 0.9 and (truth.images.sizes[image] > 0).all():
                resizes = USUAL_INPUTS if option.normalised else [find_resize(xywh, image, truth)]
                candidates += [replace(option, resize=resize) for resize in resizes if resize]
        tried = [(each, each.nearest_objects(file, truth, self.rows)[1]) for each in candidates]
        if not tried:
            return None
        resized, overlap = max(tried, key=lambda each: float(landed_iou(each[1])))
        clear = is_clear(*_contest(overlap, self.overlap[self.best]))
        return (resized, overlap) if clear and np.mean(overlap[top] >= LANDS) >= 1 / 4 else None

    def _lie_to_one_side(self, option: Placement, objects: Ints) -> bool:
        """Of their objects. A detector errs to both sides alike, and a resizing moves boxes one way."""
        xywh = option.boxes(self.file, self.truth, self.rows[objects >= 0])
        target = self.truth.xywh[objects[objects >= 0]]
        offset = xywh[:, :2] - target[:, :2] + (xywh[:, 2:] - target[:, 2:]) / 2
        side = np.sign(offset) * (np.abs(offset) > OFF_CENTRE * target[:, 2:])
        sides = np.column_stack([side, np.sign(side.sum(axis=1))])
        if option.normalised:  # in a letterbox, such boxes are drawn towards the middle
            middle = self.truth.images.sizes[self.truth.image[objects[objects >= 0]]] / 2
            sides = np.column_stack([sides, side * np.sign(target[:, :2] + target[:, 2:] / 2 - middle)])
        return bool((np.abs(sides.sum(axis=0)) > ONE_SIDED * np.sqrt(np.abs(sides).sum(axis=0))).any())

    def landed(self, option: int) -> int:
        return int(np.count_nonzero(self.overlap[option] >= LANDS))

    def decide(self) -> Placement:
        file, truth = self.file, self.truth
        wins, losses = _contest(self.overlap[self.best], self.overlap[0])
        # Any lead is suspect if no box lands in the plain placement, or if every box could be corners.
        suspect = not self.landed(0) or (self.options[0].layout == "xywh" and corner_share(file) == 1)
        challenged = raises_doubt(wins, losses) or (suspect and wins > losses)
        choice = self.best if challenged else 0
        chosen = self.options[choice]
        plain_joined = len(self.options[0].covered)
        if not (chosen.join >= 0).any():
            raise _nothing_fits(file, truth, 0)
        by_chance = self._fits_by_chance(choice)
        if by_chance and not (self.insisted and choice == 0):
            raise _nothing_fits(file, truth, plain_joined, by_chance=True)
        if challenged:
            contests = [_contest(self.overlap[choice], other) for other in self.overlap]
            close = [other for other, (won, lost) in enumerate(contests) if lost and won < 2 * lost]
            if close or not is_clear(wins, losses):
                raise self._unclear(list(dict.fromkeys([choice, *close[:2], 0])))
        if self.resized and self.insisted:
            log.warning(
                f"{file.path} is read as --boxes says, but `{self.resized[0].flags}` fits far better."
            )
        return replace(chosen, doubtful=by_chance or not self.landed(choice))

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


def _contest(a: Floats, b: Floats) -> tuple[int, int]:
    """The boxes that fit the first of two sets of overlaps alone, and those that fit the second."""
    return int(((a >= LANDS) & (a > b + MARGIN)).sum()), int(((b >= LANDS) & (b > a + MARGIN)).sum())


def _check_sizes(file: DetectionFile, truth: GroundTruth, join: Ints, needed: bool) -> None:
    unknown = [place for place in join[np.isnan(truth.images.sizes[join]).any(axis=1)] if place >= 0]
    if needed and unknown:
        raise InputError(
            f"{file.path} has boxes that are normalised or resized, but the ground truth gives no width and "
            f"height for {len(unknown):,} of its images "
            f"({some(truth.images.ids[place] for place in unknown)})."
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
        return Misfit(f"{sides}. Is it for another data set or --split? If not, see --image-ids.")
    return Misfit(
        f"{sides}, and on those its boxes fit no better than chance in any convention. Is it for another "
        "data set or --split, or for images that were cropped, or resized from a size "
        "that the ground truth lacks? "
        "To use it as it is, pass --image-ids id --boxes xywh."
    )
