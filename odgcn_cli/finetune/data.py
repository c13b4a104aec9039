"""The training images and the held-out images, with none in both."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.finetune.examples import Examples, find_examples, only_classes
from odgcn_cli.formats.ground_truth.reader import find_data_yaml
from odgcn_cli.knowledge.graph_file import read_graph
from odgcn_cli.knowledge.graph_sources import carried_over, read_data_set
from odgcn_cli.knowledge.visual_genome import is_visual_genome
from odgcn_cli.structures import GroundTruth

TOP_CLASSES = 1000  # the smaller of the paper's two Visual Genome settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    gt: Path
    images: Path | None = None
    split: str | None = None
    val_gt: Path | None = None
    val_images: Path | None = None
    val_split: str = "val"
    test_images: int | None = None
    top_classes: int | None = None
    classes_of: Path | None = None

    def load(self, seed: int) -> tuple[Examples, Examples | None]:
        if self.val_gt and self.test_images:
            raise InputError("Give --val-gt or --test-images, not both.")
        if self.val_images and not self.val_gt:
            raise InputError("--val-images needs --val-gt.")
        if self.top_classes and not is_visual_genome(self.gt):
            raise InputError(f"--top-classes is for a Visual Genome folder, and {self.gt} is not one.")
        top_classes = self.top_classes or TOP_CLASSES
        split = self.split or ("train" if find_data_yaml(self.gt) else "val")
        truth = read_data_set(self.gt, split, top_classes)
        if self.classes_of:
            truth = _known_to(self.classes_of, truth)
        train = _with_images(truth, self.gt, self.images)
        held_out = None
        if self.val_gt:
            val_truth = read_data_set(self.val_gt, self.val_split, top_classes)
            folder = self.val_images or val_truth.images.folder or self.images
            held_out = _with_images(val_truth, self.val_gt, folder)
        elif self.test_images:
            if self.test_images >= len(train):
                raise InputError(f"--test-images must be under {len(train):,}, the number of usable images.")
            held_out = train.only(np.random.default_rng(seed).permutation(len(train)) < self.test_images)
        if held_out:
            shared = np.isin(train.fingerprints, held_out.fingerprints)
            if shared.all():
                raise InputError("Every training image is also held out; validation needs images of its own.")
            if self.val_gt and shared.any():
                log.warning("%d training images are also in --val-gt, and are not trained on.", shared.sum())
            train = train.only(~shared)
        if not train.truth.class_counts().any():
            raise InputError(f"{self.gt} has no object to learn from on the training images.")
        return train, held_out


def _with_images(truth: GroundTruth, path: Path, folder: Path | None) -> Examples:
    folder = folder or truth.images.folder
    if folder is None:
        raise InputError(f"{path} does not say where its images are; pass --images.")
    return find_examples(truth, folder)


def _known_to(graph: Path, truth: GroundTruth) -> GroundTruth:
    names = truth.classes.names
    known = ~np.isin(names, carried_over(read_graph(graph), names)[1])
    log.info("Keeping the %d of %d classes that %s knows.", known.sum(), len(known), graph)
    return only_classes(truth, known)
