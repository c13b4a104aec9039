"""Finding frames of one clip and copies of one picture, which must be held out and resampled together.

A series is the images whose names differ only in their last number: clip07_frame0001, clip07_frame0002.
A family is the series whose names differ only in numbers: clip07_frame, clip08_frame. I: images.
"""

import logging
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.refiner.validation.layouts import Layouts
from odgcn_cli.structures import Bools, GroundTruth, Images, Ints

log = logging.getLogger(__name__)

Links = tuple[Ints, Ints]  # pairs of related images

ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9A-Za-z]+(?=\.|$)")  # copies of one photograph differ only in this
NUMBERED = re.compile(r"(.*?)(\d{1,15})(\D*?)(?:\.[A-Za-z]\w*)?$", re.DOTALL)
VIDEO_WORDS = re.compile(r"(?<![a-z])(video|vid|clip|frame|seq|sequence|mp4|avi|mov|mkv)(?![a-z])", re.I)
GAPS = (1, 2, 3)  # in a series, so that one odd frame does not cut a clip in two
LINK_KAPPA, SURE_KAPPA, SURE_BOXES, COPIED_BOXES = 0.25, 0.6, 2.5, 0.85
MANY_LOOK_ALIKES, WIDE_GAPS = 0.1, range(1, 13)
SIGNIFICANT = 4.0  # standard errors
LARGEST_GROUP, STRETCH = 0.4, 1 / 6  # shares of the images: a larger group is cut, so that folds can be dealt


def with_groups(truth: GroundTruth, pattern: str | None, twins: Links | None = None) -> GroundTruth:
    """The ground truth with its images grouped: by `pattern` if there is one, else by names and boxes.

    `twins` are images that are known to be copies by other means.
    """
    images = truth.images
    names, groups = _names(images), find_groups(truth, pattern, twins)
    if not pattern:
        sizes = np.bincount(groups)
        if sizes.max() > 1:
            first, second = np.flatnonzero(groups == sizes.argmax())[:2]
            log.info(
                f"{sizes[sizes > 1].sum():,} of the {len(names):,} images are frames or copies of others "
                f"(such as {names[first]!r} and {names[second]!r}), and count as {(sizes > 1).sum():,} "
                "group(s) that are held out and resampled whole. --groups overrides this."
            )
    return replace(truth, images=replace(images, grouping=groups))


def find_groups(truth: GroundTruth, pattern: str | None, twins: Links | None = None) -> Ints:
    names = _names(truth.images)
    return _by_pattern(names, pattern) if pattern else _found_groups(truth, names, twins)


def _names(images: Images) -> list[str]:
    return [name or str(id_) for id_, name in zip(images.ids, images.file_names, strict=True)]


def _by_pattern(names: Sequence[str], pattern: str) -> Ints:
    try:
        matches = list(map(re.compile(pattern).search, names))
    except re.error as error:
        raise InputError(f"--groups {pattern} is not a regular expression: {error}.") from error
    if not any(matches):
        raise InputError(f"--groups {pattern} matches no image's name; the first is {names[0]}.")
    return _numbered((match.groups() or match[0]) if match else i for i, match in enumerate(matches))


def _found_groups(truth: GroundTruth, names: Sequence[str], twins: Links | None) -> Ints:
    originals = [ROBOFLOW_COPY.sub("", name) for name in names]
    parts = [match.groups() if (match := NUMBERED.match(name)) else (name, "0", "") for name in originals]
    stems = [f"{before}\0{after}" for before, _, after in parts]
    series = _numbered(stems)
    stems = list(dict.fromkeys(stems))
    family = _numbered(re.sub(r"\d+", "0", stem) for stem in stems)[series]
    order = np.lexsort((np.array([int(number) for _, number, _ in parts]), series))

    layouts = Layouts(truth)
    continuous, runs = _runs(layouts, order, series, family)
    series_in_family = np.bincount(family[np.unique(series, return_index=True)[1]])
    is_clip = np.array([bool(VIDEO_WORDS.search(stem)) for stem in stems])[series] & (len(stems) >= 3)
    is_clip |= (continuous & (series_in_family >= 3))[family]
    is_clip &= np.bincount(series)[series] <= LARGEST_GROUP * len(names)  # or it may hold several clips
    copies = _numbered(original if original != names[i] else i for i, original in enumerate(originals))
    links = [runs, _to_first(series, is_clip), _to_first(copies)]
    groups = _components(len(names), links)
    alone = np.bincount(groups)[groups] == 1
    for first, second in filter(None, [_look_alikes(layouts), twins]):
        joins = alone[first] | alone[second]  # among thousands of frames, two clips share some look-alikes
        links.append((first[joins], second[joins]))
    return _cut_large(_components(len(names), links), order)


def _runs(layouts: Layouts, order: Ints, series: Ints, family: Ints) -> tuple[Bools, Links]:
    """For each family, whether its neighbours are alike; and the links between those that are."""
    place, labelled = np.argsort(order), order[np.isin(order, layouts.labelled)]
    shuffled = np.random.default_rng(0).permutation(labelled)
    shuffled = shuffled[np.argsort(series[shuffled], kind="stable")]

    def neighbours(images: Ints, gap: int, among: Bools | bool = True) -> Links:
        wanted = (series[images[:-gap]] == series[images[gap:]]) & np.broadcast_to(among, len(series))[
            images[gap:]
        ]
        return images[:-gap][wanted], images[gap:][wanted]

    first, second = neighbours(labelled, 1)
    near, far = layouts.compare(first, second), layouts.compare(*neighbours(shuffled, 1))
    families, owner = family.max() + 1, family[first]
    excess, spread = (np.bincount(owner, (near.kappa - far.kappa) ** k, families) for k in (1, 2))
    mostly_alike = np.bincount(owner, np.sign(near.kappa - 0.5), families) > 0
    continuous = (excess > SIGNIFICANT * np.sqrt(spread + 0.01)) | mostly_alike

    # What random pairs reach is no sign of a clip.
    least = np.clip(np.quantile(np.append(far.kappa, 0), 0.98), LINK_KAPPA, SURE_KAPPA)
    linked = (near.kappa > least) & continuous[owner] | (near.kappa > SURE_KAPPA) & (near.boxes > SURE_BOXES)
    spans = [(first[linked], second[linked])]
    for gap in GAPS[1:] if continuous.any() else ():
        first, second = neighbours(labelled, gap, continuous[family])
        linked = layouts.compare(first, second).kappa > least
        spans.append((first[linked], second[linked]))
    starts, ends = (
        np.bincount(place[np.concatenate(ends)], minlength=len(order)) for ends in zip(*spans, strict=True)
    )
    spanned = np.flatnonzero(np.cumsum(starts - ends))  # so frames without labels join their neighbours
    return continuous, (order[spanned], order[spanned + 1])


def _look_alikes(layouts: Layouts) -> Links:
    """Copies and frames under unrelated names."""
    order = layouts.by_likeness()
    first, second = order[:-1], order[1:]
    near = layouts.compare(first, second)
    same = (near.exact > COPIED_BOXES) | (near.kappa > SURE_KAPPA) & (near.boxes > SURE_BOXES)
    if same.sum() > MANY_LOOK_ALIKES * len(order):  # then it is footage, and worth a wider search
        first = np.concatenate([order[:-gap] for gap in WIDE_GAPS])
        second = np.concatenate([order[gap:] for gap in WIDE_GAPS])
        same = np.append(same, np.zeros(len(first) - len(same), bool))
        same |= layouts.compare(first, second).kappa > SURE_KAPPA
    return first[same], second[same]


def _numbered(keys: Iterable[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _to_first(key: Ints, among: Bools | bool = True) -> Links:
    first = np.unique(key, return_index=True)[1][key]
    images = np.flatnonzero((first != np.arange(len(key))) & among)
    return images, first[images]


def _components(count: int, links: Sequence[Links]) -> Ints:
    left, right = (np.concatenate(ends) for ends in zip(*links, strict=True))
    if not len(left):
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(left)), (left, right)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _cut_large(groups: Ints, order: Ints) -> Ints:
    """One long video becomes a few stretches of consecutive frames."""
    for large in np.flatnonzero(np.bincount(groups) > LARGEST_GROUP * len(groups)):
        frames = order[groups[order] == large]
        groups[frames] = (
            groups.max() + 1 + np.arange(len(frames)) // np.ceil(STRETCH * len(groups)).astype(int)
        )
    return np.unique(groups, return_inverse=True)[1]
