"""Dealing images into folds, with related images kept together."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from odgcn_cli.errors import InputError
from odgcn_cli.refiner.fingerprints import Fingerprints, marks_of
from odgcn_cli.structures import Detections, Images, Ints

FOLDS = 3
ROBOFLOW_COPY = r"^(.*)\.rf\.[0-9A-Za-z]+\."  # augmented copies of one photograph differ only after ".rf."


def group_images(images: Images, found: Detections, pattern: str | None) -> Ints:
    """(I,) a number that images share if `pattern` names them alike, or if their best boxes agree."""
    names = [name or str(id_) for id_, name in zip(images.ids, images.file_names, strict=True)]
    with_rows, marks = marks_of(found)
    twin = Fingerprints(marks, with_rows).closest(marks, skip_self=True)
    left = np.concatenate([np.arange(len(images)), with_rows[twin >= 0]])
    right = np.concatenate([_first_namesakes(names, pattern), with_rows[twin[twin >= 0]]])
    links = coo_array((np.ones(len(left)), (left, right)), shape=(len(images),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)


def assign_folds(group: Ints, found: Detections, seed: int) -> Ints:
    """(I,) each image's fold, with about as many images in each."""
    count = group.max() + 1
    sizes = np.bincount(group[np.unique(found.image)], minlength=count)
    if np.count_nonzero(sizes) < FOLDS:
        raise InputError(
            f"Training needs detections on at least {FOLDS} unrelated images or groups of images, "
            f"so that some can be held out; found {np.count_nonzero(sizes)}."
        )
    shuffled = np.random.default_rng(seed).permutation(count)
    fold, load = np.empty(count, np.int64), [0.0] * FOLDS
    for g in shuffled[np.argsort(-sizes[shuffled], kind="stable")].tolist():
        fold[g] = lightest = load.index(min(load))
        load[lightest] += max(sizes[g], 1)
    return fold[group]


def _first_namesakes(names: Sequence[str], pattern: str | None) -> list[int]:
    try:
        matches = list(map(re.compile(pattern or ROBOFLOW_COPY).search, names))
    except re.error as error:
        raise InputError(f"--groups {pattern} is not a regular expression: {error}.") from error
    if pattern and not any(matches):
        raise InputError(f"--groups {pattern} matches no image's name; the first is {names[0]}.")
    first: dict[object, int] = {}
    return [first.setdefault((m.groups() or m[0]) if m else i, i) for i, m in enumerate(matches)]
