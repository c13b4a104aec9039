"""From a detections file, or a detector, and its ground truth to a refiner and its held-out report."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import msgspec
import numpy as np

from graphs import Graph
from odgcn_cli.api.refining import Refiner
from odgcn_cli.detectors import DetectorSettings, Overrides, is_detector
from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.detectors.settings import NO_OVERRIDES
from odgcn_cli.detectors.sources import image_folder
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import fit_threshold_map
from odgcn_cli.evaluation.summary import Summary, summarize
from odgcn_cli.formats import (
    AS_WRITTEN,
    Aligned,
    Stated,
    align,
    read_detections,
    read_ground_truth,
    warn_if_memorised,
)
from odgcn_cli.formats.alignment import NOTHING_STATED
from odgcn_cli.formats.graph_file import read_graph
from odgcn_cli.formats.ids import some
from odgcn_cli.refiner.chain import STAGES, in_input_order, ranked
from odgcn_cli.refiner.crossval import cross_validate
from odgcn_cli.refiner.folds import group_images
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.model_file import Stored
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, DEFAULT_SIDE, BackboneSpec
from odgcn_cli.refiner.stage import MODULES, Method, Options, Pooling
from odgcn_cli.structures import GroundTruth

log = logging.getLogger(__name__)

MAX_CLASSES = 5_000  # the stages keep tables of every class against every other


@dataclass(frozen=True)
class Training:
    refiner: Refiner
    summary: Summary  # held out


def train(
    detections: str | Path,
    *,
    gt: str | Path,
    split: str = "val",
    stated: Stated = NOTHING_STATED,
    method: Method = "auto",
    scores_only: bool = False,
    without: Sequence[str] = (),
    nms_iou: float = 0.7,
    pooling: Pooling = "max",
    graphs: Sequence[str | Path] = (),
    groups: str | None = None,
    images: str | Path | None = None,
    pixels: bool | None = None,
    backbone: str = DEFAULT_BACKBONE,
    backbone_size: int = DEFAULT_SIDE,
    modules: Sequence[str] = MODULES,
    detector: Overrides = NO_OVERRIDES,
    device: str | None = None,
    threshold: float | None = None,
    max_dets: int | None = None,
    seed: int = 0,
) -> Training:
    """Fit a refiner, as `odgcn train` does. `detections` is a file, or a detector to run on the images.

    `pixels` says whether to try the `hkrm` stage; by default it is tried when `images` is given.
    """
    _check_choices(method, pooling, modules, without, nms_iou, seed)
    folder = None if images is None else Path(images)
    truth = read_ground_truth(Path(gt), split)
    warn_if_memorised(Path(gt), split)
    if len(truth.classes) > MAX_CLASSES:
        raise InputError(f"{gt} has {len(truth.classes):,} classes; training holds at most {MAX_CLASSES:,}.")
    given_graphs = tuple(_carried_over(Path(path), truth) for path in graphs)

    settings = None
    if is_detector(str(detections)):
        aligned, settings = _detect(str(detections), truth, folder, detector, device)
        fixed_boxes = False
    elif detector != NO_OVERRIDES:
        raise InputError(f"{detections} is not a detector, so a floor, size or other setting cannot apply.")
    else:
        aligned, fixed_boxes = _read(Path(detections), truth, stated)
    if not len(aligned.detections):
        raise InputError(f"{detections} gives no detections on these images, so there is nothing to learn.")

    truth, reading, found = aligned.truth, aligned.reading, ranked(aligned.detections)
    options = Options(
        method=method,
        scores_only=scores_only,
        without=tuple(without),
        fixed_boxes=fixed_boxes,
        unnamed=tuple(c for c, id_ in enumerate(reading.class_ids) if id_ is None),
        nms_iou=nms_iou,
        pooling=pooling,
        graphs=given_graphs,
        modules=tuple(modules),
        seed=seed,
    )
    truth = replace(truth, images=replace(truth.images, grouping=group_images(truth.images, found, groups)))
    own_truth = replace(truth, xywh=truth.xywh / np.tile(aligned.scale[truth.image], 2))
    spec = None
    if method == "auto" and "hkrm" not in without and (folder is not None if pixels is None else pixels):
        from odgcn_cli.refiner.pixels.backbone import Backbone
        from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each

        folder, network = (
            image_folder(folder, truth.images),
            Backbone(BackboneSpec(backbone, backbone_size), device),
        )
        source = Pixels.of_files(network, folder, truth.images, found, reading.in_unit_square, own_truth)
        with one_thread_each():
            outcome, spec = cross_validate(own_truth, found, options, source), network.spec
    else:
        outcome = cross_validate(own_truth, found, options)

    model = Model(outcome.chain, outcome.fold_chains, outcome.fingerprints, scores_only)
    before = aligned.in_pixels(aligned.detections)
    after = aligned.in_pixels(in_input_order(outcome.held_out, found))
    looks = any(stage.needs_pixels for chain in model.chains for stage in chain.stages)
    stored = Stored(
        model=model,
        classes=truth.classes,
        reading=reading,
        score_percentiles=tuple(np.percentile(found.score, np.arange(101)).tolist()),
        thresholds=fit_threshold_map(truth, before, after),
        detector=settings,
        backbone=spec if looks else None,
    )
    summary = summarize(
        truth,
        before,
        after,
        stages=outcome.shares,
        held_out=True,
        threshold=threshold,
        max_dets=max_dets,
        seed=seed,
    )
    return Training(Refiner(stored), summary)


def _check_choices(
    method: str, pooling: str, modules: Sequence[str], without: Sequence[str], nms_iou: float, seed: int
) -> None:
    for flag, value, allowed in (
        ("method", method, get_args(Method)),
        ("pooling", pooling, get_args(Pooling)),
        *(("modules", module, MODULES) for module in modules),
        *(("without", name, tuple(kind.name() for kind in STAGES)) for name in without),
    ):
        if value not in allowed:
            raise InputError(f"--{flag} takes {', '.join(allowed)}; not {value!r}.")
    if not 0 <= nms_iou <= 1:
        raise InputError(f"--nms-iou must be from 0 to 1, not {nms_iou}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed must be from 0 to {2**31 - 1}, not {seed}.")


def _carried_over(path: Path, truth: GroundTruth) -> Graph:
    graph, unmatched = read_graph(path).for_classes(truth.classes.names)
    if len(unmatched) == len(truth.classes):
        raise InputError(f"The graph {path} knows none of the ground truth's classes ({some(unmatched)}).")
    if unmatched:
        log.warning(
            f"The graph {path} lacks {len(unmatched):,} classes, which get no edges: {some(unmatched)}."
        )
    return graph


def _read(path: Path, truth: GroundTruth, stated: Stated) -> tuple[Aligned, bool]:
    file = read_detections(path)
    if file.fixed_box.any():
        log.info("Rows have masks or keypoints, so their boxes will not be moved.")
    return align(file, truth, stated), bool(file.fixed_box.any())


def _detect(
    spec: str, truth: GroundTruth, images: Path | None, overrides: Overrides, device: str | None
) -> tuple[Aligned, DetectorSettings]:
    from odgcn_cli.detectors import detect_to_file
    from odgcn_cli.detectors.journal import resumable
    from odgcn_cli.folders import cache_folder

    # The journal outlives a stopped run, so the same command resumes.
    run = zlib.crc32(repr((Path.cwd(), spec, images, truth.images.folder, truth.images.ids)).encode())
    with TemporaryDirectory() as scratch, resumable(cache_folder("runs") / f"{run:08x}") as journal:
        path = Path(scratch, "detections.json")
        settings = detect_to_file(
            spec, images, path, truth=truth, overrides=overrides, device=device, journal=journal
        )
        aligned = align(read_detections(path), truth, AS_WRITTEN)
    named = set(join_classes(settings.class_names, truth.classes.ids, truth.classes.names).values())
    ids = tuple(id_ if c in named else None for c, id_ in enumerate(aligned.reading.class_ids))
    return replace(aligned, reading=msgspec.structs.replace(aligned.reading, class_ids=ids)), settings
