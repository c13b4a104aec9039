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

from graphs import Graph, bundled_for
from odgcn_cli.api.drift import percentiles, usual_distance
from odgcn_cli.api.refining import Refiner
from odgcn_cli.detectors import DetectorSettings, Overrides, is_detector
from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.detectors.settings import NO_OVERRIDES
from odgcn_cli.detectors.sources import image_folder
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import fit_threshold_map
from odgcn_cli.evaluation.summary import Summary, summarize, with_cap
from odgcn_cli.formats import (
    AS_WRITTEN,
    Aligned,
    Stated,
    align,
    read_aligned,
    read_detections,
    read_ground_truth,
)
from odgcn_cli.formats.alignment import NOTHING_STATED
from odgcn_cli.formats.graph_file import read_graph
from odgcn_cli.formats.ids import some
from odgcn_cli.formats.train_overlap import without_training_images
from odgcn_cli.refiner.chain import STAGES, ranked
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import twins
from odgcn_cli.refiner.fitting import fit_model
from odgcn_cli.refiner.model_file import Stored
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, DEFAULT_SIDE, BackboneSpec
from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.refiner.stage import MODULES, Method, Options, Pooling
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures import Detections, GroundTruth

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
    split: str | None = None,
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
    aligned = None
    if is_detector(str(detections)):
        split = split or "val"
        truth = without_training_images(read_ground_truth(Path(gt), split), Path(gt), split)
    elif detector != NO_OVERRIDES:
        raise InputError(f"{detections} is not a detector, so a floor, size or other setting cannot apply.")
    else:
        aligned = read_aligned(Path(detections), Path(gt), split, stated)
        truth = without_training_images(aligned.truth, Path(gt), aligned.split)
        aligned = aligned.on_images_of(truth)
    if len(truth.classes) > MAX_CLASSES:
        raise InputError(f"{gt} has {len(truth.classes):,} classes; training holds at most {MAX_CLASSES:,}.")
    given_graphs = tuple(_carried_over(Path(path), truth) for path in graphs)

    network = None  # loaded first, so that a missing library or backbone stops the run before it detects
    if method == "auto" and "hkrm" not in without and (folder is not None if pixels is None else pixels):
        from odgcn_cli.refiner.pixels.backbone import Backbone

        image_folder(folder, truth.images)
        network = Backbone(BackboneSpec(backbone, backbone_size), device)

    settings = None
    if aligned is None:
        aligned, settings = _detect(str(detections), truth, folder, detector, device)
    if aligned.fixed_boxes:
        log.info("Rows have masks or keypoints, so their boxes will not be moved.")
    if not len(aligned.detections):
        raise InputError(f"{detections} gives no detections on these images, so there is nothing to learn.")

    truth, reading = with_cap(aligned.truth, max_dets), aligned.reading
    classes = ClassSubset.labelled(truth, len(aligned.detections))
    found = ranked(classes.select(aligned.detections))
    if not len(found):
        raise InputError(f"No class of {detections} has a label in {gt}, so there is nothing to learn.")
    _say_unrefined(aligned.detections, classes, truth)
    truth = with_groups(truth, groups, None if groups else twins(found, len(truth.images)))
    own_truth = classes.select_truth(aligned.in_file_coordinates(truth))
    bundled = [] if (default := bundled_for("cooccurrence", truth.classes.names)) is None else [default]
    given_graphs = tuple(graph.subgraph(classes.kept) for graph in (*given_graphs, *bundled))
    graph = next((graph for graph in given_graphs if graph.kind == "cooccurrence"), None)
    options = Options(
        method=method,
        scores_only=scores_only,
        without=tuple(without),
        fixed_boxes=aligned.fixed_boxes,
        unnamed=tuple(n for n, c in enumerate(classes.kept) if reading.class_ids[c] is None),
        nms_iou=nms_iou,
        pooling=pooling,
        graphs=given_graphs,
        modules=tuple(modules),
        seed=seed,
    )
    spec = None
    if network:
        from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each

        folder = image_folder(folder, truth.images)
        source = Pixels.of_files(
            network, folder, truth.images, found, reading.in_unit_square, own_truth, reading.resize
        )
        with one_thread_each():
            fitted, spec = fit_model(own_truth, found, classes, options, graph, source), network.spec
    else:
        fitted = fit_model(own_truth, found, classes, options, graph)

    summary = summarize(
        truth,
        aligned.in_pixels(aligned.detections),
        aligned.in_pixels(classes.restore(fitted.held_out, aligned.detections)),
        validated=fitted.validated,
        threshold=threshold,
        seed=seed,
    )
    model, before = fitted.model, summary.sides[0].scored
    after = summary.sides[1].scored if model.chain.stages else before
    judged = after[~after.matches.ignored[:, 0] & (classes.position[after.found.label] >= 0)]
    looks = any(stage.needs_pixels for chain in model.chains for stage in chain.stages)
    stored = Stored(
        model=model,
        classes=truth.classes,
        reading=reading,
        score_percentiles=percentiles(aligned.detections.score),
        score_spread=usual_distance(aligned.detections, truth.images.groups),
        thresholds=fit_threshold_map(before, after),
        calibration=ScoreMap.calibrating(judged.found.score, judged.right) if len(judged) else None,
        detector=settings,
        backbone=spec if looks else None,
    )
    return Training(Refiner(stored), summary)


def _say_unrefined(detections: Detections, classes: ClassSubset, truth: GroundTruth) -> None:
    left = np.setdiff1d(detections.label, classes.kept).tolist()
    if left:
        names = some([truth.classes.names[c] for c in left])
        log.info(f"{len(left):,} classes lack the labels to learn from, and stay as they are: {names}.")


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
