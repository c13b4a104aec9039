"""From a detections file, or a detector, and its ground truth to a refiner and its held-out report."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from graphs import KINDS, Graph
from odgcn_cli.alignment.aligned import NOTHING_STATED
from odgcn_cli.alignment.masks import with_masks
from odgcn_cli.alignment.source_order import signature_variance
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.api.labelled import Labelled
from odgcn_cli.api.refining import Refiner
from odgcn_cli.api.sources import Input, described, read_files, run_detectors, run_views, stacked
from odgcn_cli.api.timing import seconds_a_frame
from odgcn_cli.detectors import Overrides, is_detector
from odgcn_cli.detectors.settings import NO_OVERRIDES
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.budget import Budget
from odgcn_cli.evaluation.operating import fit_threshold_map
from odgcn_cli.evaluation.protocol import with_protocol
from odgcn_cli.evaluation.scored import Scored
from odgcn_cli.evaluation.summary import Summary, summarize, with_cap
from odgcn_cli.formats.ids import some
from odgcn_cli.knowledge.defaults import known_graphs
from odgcn_cli.knowledge.graph_file import read_graph
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.class_subset import ClassSubset
from odgcn_cli.refiner.fingerprints import twins
from odgcn_cli.refiner.fitting import fit_model
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.model_file import Stored, output_convention
from odgcn_cli.refiner.pipeline import Method, Pipeline
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, MODULES, BackboneSpec
from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.refiner.stages.odgcn import Pooling
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures import Detections, GroundTruth
from odgcn_cli.structures.ground_truth import IouType, Metric

log = logging.getLogger(__name__)

MAX_CLASSES = 5_000  # the stages keep tables of every class against every other
MAX_BUDGET = 100


@dataclass(frozen=True)
class Training:
    refiner: Refiner
    summary: Summary  # held out
    seconds_a_frame: float | None = None  # to refine, on this machine


def train(
    detections: str | Path | Sequence[str | Path],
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
    backbone_size: int | None = None,
    more_labels: str | Path | None = None,
    modules: Sequence[str] = MODULES,
    detector: Overrides = NO_OVERRIDES,
    budget: float = 1,
    device: str | None = None,
    threshold: float | None = None,
    iou_type: IouType | None = None,
    metric: Metric = "AP",
    max_dets: int | None = None,
    seed: int = 0,
) -> Training:
    """Fit a refiner, as `odgcn train` does. `detections` is a file, or a detector to run on the images.

    A list of these is fused. `pixels` says whether to try the `hkrm` stage; by default it is tried
    when `images` is given. With a `budget` above 1, a detector may take that many times its time, on other
    views of each image and on that stage.
    """
    has_pixels = images is not None if pixels is None else pixels
    pipeline = Pipeline(method, scores_only, without, has_pixels, nms_iou, pooling, modules)
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed must be from 0 to {2**31 - 1}, not {seed}.")
    folder = None if images is None else Path(images)
    specs = [str(spec) for spec in ([detections] if isinstance(detections, str | PathLike) else detections)]
    if detector != NO_OVERRIDES and not any(map(is_detector, specs)):
        raise InputError(f"{specs[0]} is not a detector, so a floor, size or other setting cannot apply.")
    if scores_only and len(specs) > 1:
        raise InputError("--scores-only keeps the rows of one file, so it cannot fuse several.")
    one_detector = len(specs) == 1 and is_detector(specs[0])
    _check_budget(budget, one_detector, scores_only)
    truth, files = read_files(specs, Path(gt), split, stated)
    truth, files = with_protocol(truth, iou_type, metric), with_masks(files, len(specs), iou_type)
    if len(truth.classes) > MAX_CLASSES:
        raise InputError(f"{gt} has {len(truth.classes):,} classes; training holds at most {MAX_CLASSES:,}.")
    given_graphs = tuple(_carried_over(Path(path), truth) for path in graphs)

    looking = None  # set up first, so that whatever it lacks stops the run before it detects
    if pipeline.looks_at_pixels:
        from odgcn_cli.api.pixels import PixelTraining

        looking = PixelTraining(truth, Path(gt), folder, more_labels, groups, backbone, backbone_size, device)
    elif more_labels not in (None, "none"):
        raise InputError("--more-labels teaches the hkrm stage alone, so it needs --images or --pixels.")

    if budget > 1:
        labelled = Labelled(specs[0], truth, folder, detector, device)
        asked = bool(pixels or backbone_size) or more_labels not in (None, "none")
        reserved = looking.fit_budget(labelled, budget, asked) if looking else 0.0
        if not reserved:
            looking, pipeline = None, replace(pipeline, has_pixels=False)
        inputs, trial = run_views(specs[0], labelled, budget, reserved, seed)
    else:
        inputs, trial = run_detectors(specs, truth, files, folder, detector, device), None
    first, given = inputs[0].aligned, stacked(inputs)
    if fixed_boxes := len(inputs) == 1 and first.fixed_boxes:
        log.info("Rows have masks or keypoints, so their boxes will not be moved.")
    if not len(given):
        raise InputError(f"{specs[0]} gives no detections on these images, so there is nothing to learn.")

    truth, convention = (
        with_cap(truth, max_dets),
        output_convention([each.aligned.convention for each in inputs]),
    )
    classes = ClassSubset.labelled(truth, len(given))
    rows = ranked(classes.select(given))
    if not len(rows):
        raise InputError(f"No class of {specs[0]} has a label in {gt}, so there is nothing to learn.")
    _say_unrefined(given, classes, truth)
    truth = with_groups(truth, groups, None if groups else twins(rows, len(truth.images)))
    own_truth = classes.select_truth(first.in_file_coordinates(truth))
    known = known_graphs(truth.classes.names, KINDS if looking else ["cooccurrence"], given_graphs)
    known = {kind: graph.subgraph(classes.kept) for kind, graph in known.items()}
    unnamed = [n for n, c in enumerate(classes.kept) if convention.class_ids[c] is None]
    steps = pipeline.steps(len(inputs), fixed_boxes, unnamed)
    alone = [
        (each.name, Scored.of(truth, each.aligned.in_pixels(each.aligned.detections)).ap)
        for each in inputs
        if len(inputs) > 1
    ]
    main = 0 if one_detector else int(np.argmax([ap for _, ap in alone] or [0]))
    baseline = trial.plain if trial else given.of_source(main)
    plain = classes.select(baseline) if trial else None
    validator = CrossValidator(own_truth, rows, steps, known, seed=seed, main_source=main, plain=plain)
    with looking.attached(validator, inputs) if looking else nullcontext(validator) as ready:
        fitted = fit_model(ready, classes, pipeline, alone)

    sides = map(first.in_pixels, (baseline, classes.restore(fitted.held_out, given.of_source(main))))
    summary = summarize(truth, *sides, validated=fitted.validated, threshold=threshold, seed=seed)
    looks = any(stage.needs_pixels for chain in fitted.model.chains for stage in chain.stages)
    stored = _stored(fitted.model, inputs, summary, looking.spec if looking and looks else None)
    if stored.mixes_coordinates and not stored.image_size:
        log.warning(
            "Only some of the sources have boxes in pixels, so `refine` will need --images for their sizes."
        )
    if one_detector:
        held_out = summary.sides[1].scored.detections
        spent = trial.figures(Refiner(stored, device=device), held_out) if trial else Budget(budget)
        summary = replace(summary, budget=spent)
    network, folder = (looking.backbone, looking.folder) if looking else (None, None)
    return Training(Refiner(stored), summary, seconds_a_frame(stored, given, truth.images, network, folder))


def _check_budget(budget: float, one_detector: bool, scores_only: bool) -> None:
    if not 1 <= budget <= MAX_BUDGET:
        raise InputError(f"--budget is a multiple of the detector's time, 1 to {MAX_BUDGET}; not {budget:g}.")
    if budget > 1 and not one_detector:
        raise InputError("--budget runs a detector again, so it needs one live detector, such as best.pt.")
    if budget > 1 and scores_only:
        raise InputError("--scores-only keeps the detector's rows, so it cannot fuse the views of --budget.")


def _stored(model: Model, inputs: Sequence[Input], summary: Summary, backbone: BackboneSpec | None) -> Stored:
    before = summary.sides[0].scored
    after, images = summary.sides[1].scored if model.chain.stages else before, before.truth.images
    judged = after[~after.matches.ignored[:, 0] & (model.classes.position[after.detections.label] >= 0)]
    width, height = images.sizes[0].tolist()
    rows = [each.aligned.detections for each in inputs]
    return Stored(
        model=model,
        classes=before.truth.classes,
        sources=described(inputs, images.groups),
        thresholds=fit_threshold_map(before, after),
        calibration=ScoreMap.calibrating(judged.detections.score, judged.right) if len(judged) else None,
        backbone=backbone,
        image_size=(width, height) if (images.sizes == images.sizes[0]).all() else None,
        training_images=len(images),
        signature_variance=signature_variance(rows, images.groups) if len(rows) > 1 else np.empty(0),
    )


def _say_unrefined(detections: Detections, classes: ClassSubset, truth: GroundTruth) -> None:
    left = np.setdiff1d(detections.label, classes.kept).tolist()
    if left:
        names = some([truth.classes.names[c] for c in left])
        log.info(f"Classes with too few labels to learn from stay as they are: {names}.")


def _carried_over(path: Path, truth: GroundTruth) -> Graph:
    graph, unmatched = read_graph(path).for_classes(truth.classes.names)
    if len(unmatched) == len(truth.classes):
        raise InputError(f"The graph {path} knows none of the ground truth's classes ({some(unmatched)}).")
    if unmatched:
        log.warning(
            f"The graph {path} lacks {len(unmatched):,} classes, which get no edges: {some(unmatched)}."
        )
    return graph
