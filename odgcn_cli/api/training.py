"""From a detections file, or a detector, and its ground truth to a refiner and its held-out report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from graphs import KINDS, Graph
from odgcn_cli.alignment.aligned import NOTHING_STATED
from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.api.detecting import detect_labelled
from odgcn_cli.api.drift import percentiles, usual_distance
from odgcn_cli.api.refining import Refiner
from odgcn_cli.detectors import Overrides, is_detector
from odgcn_cli.detectors.image_files import image_folder
from odgcn_cli.detectors.settings import NO_OVERRIDES
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import fit_threshold_map
from odgcn_cli.evaluation.summary import Summary, summarize, with_cap
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.ground_truth.train_overlap import without_training_images
from odgcn_cli.formats.ids import some
from odgcn_cli.knowledge.defaults import known_graphs
from odgcn_cli.knowledge.graph_file import read_graph
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import twins
from odgcn_cli.refiner.fitting import fit_model
from odgcn_cli.refiner.model_file import Stored
from odgcn_cli.refiner.pipeline import Method, Pipeline
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, DEFAULT_SIDE, MODULES, BackboneSpec
from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.refiner.stages.odgcn import Pooling
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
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
    has_pixels = images is not None if pixels is None else pixels
    pipeline = Pipeline(method, scores_only, without, has_pixels, nms_iou, pooling, modules)
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed must be from 0 to {2**31 - 1}, not {seed}.")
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
    if pipeline.looks_at_pixels:
        from odgcn_cli.refiner.pixels.backbone import Backbone

        image_folder(folder, truth.images)
        network = Backbone(BackboneSpec(backbone, backbone_size), device)

    settings = None
    if aligned is None:
        aligned, settings = detect_labelled(str(detections), truth, folder, detector, device)
    if aligned.fixed_boxes:
        log.info("Rows have masks or keypoints, so their boxes will not be moved.")
    if not len(aligned.detections):
        raise InputError(f"{detections} gives no detections on these images, so there is nothing to learn.")

    truth, convention = with_cap(aligned.truth, max_dets), aligned.convention
    classes = ClassSubset.labelled(truth, len(aligned.detections))
    rows = ranked(classes.select(aligned.detections))
    if not len(rows):
        raise InputError(f"No class of {detections} has a label in {gt}, so there is nothing to learn.")
    _say_unrefined(aligned.detections, classes, truth)
    truth = with_groups(truth, groups, None if groups else twins(rows, len(truth.images)))
    own_truth = classes.select_truth(aligned.in_file_coordinates(truth))
    known = known_graphs(truth.classes.names, KINDS if network else ["cooccurrence"], given_graphs)
    unnamed = [n for n, c in enumerate(classes.kept) if convention.class_ids[c] is None]
    steps = pipeline.steps(1, aligned.fixed_boxes, unnamed)
    known = {kind: graph.subgraph(classes.kept) for kind, graph in known.items()}
    validator = CrossValidator(own_truth, rows, steps, known, seed=seed)
    if network:
        from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each

        folder, unit_boxes = image_folder(folder, truth.images), convention.in_unit_square
        features = Pixels.of_files(
            network, folder, truth.images, rows, unit_boxes, own_truth, convention.resize
        )
        with one_thread_each():
            fitted = fit_model(replace(validator, pixels=features), classes, pipeline)
    else:
        fitted = fit_model(validator, classes, pipeline)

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
    judged = after[~after.matches.ignored[:, 0] & (classes.position[after.detections.label] >= 0)]
    looks = any(stage.needs_pixels for chain in model.chains for stage in chain.stages)
    stored = Stored(
        model=model,
        classes=truth.classes,
        convention=convention,
        score_percentiles=percentiles(aligned.detections.score),
        score_spread=usual_distance(aligned.detections, truth.images.groups),
        thresholds=fit_threshold_map(before, after),
        calibration=ScoreMap.calibrating(judged.detections.score, judged.right) if len(judged) else None,
        detector=settings,
        backbone=network.spec if network and looks else None,
    )
    return Training(Refiner(stored), summary)


def _say_unrefined(detections: Detections, classes: ClassSubset, truth: GroundTruth) -> None:
    left = np.setdiff1d(detections.label, classes.kept).tolist()
    if left:
        names = some([truth.classes.names[c] for c in left])
        log.info(f"{len(left):,} classes lack the labels to learn from, and stay as they are: {names}.")


def _carried_over(path: Path, truth: GroundTruth) -> Graph:
    graph, unmatched = read_graph(path).for_classes(truth.classes.names)
    if len(unmatched) == len(truth.classes):
        raise InputError(f"The graph {path} knows none of the ground truth's classes ({some(unmatched)}).")
    if unmatched:
        log.warning(
            f"The graph {path} lacks {len(unmatched):,} classes, which get no edges: {some(unmatched)}."
        )
    return graph
