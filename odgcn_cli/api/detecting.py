"""Running a detector on images, and refining its boxes if there is a model. No row passes through a file."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.alignment.aligned import Aligned
from odgcn_cli.alignment.decisions import LANDS
from odgcn_cli.alignment.placement import SAMPLE, Placement
from odgcn_cli.api.drift import warn_if_unlike
from odgcn_cli.api.refine_files import Run
from odgcn_cli.api.refining import Refiner, load
from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.detectors.image_files import find_images
from odgcn_cli.detectors.settings import MOST_BOXES, NO_OVERRIDES, DetectorSettings, Overrides
from odgcn_cli.detectors.specs import weights_file
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.formats.detections.conventions import to_sized_xywh
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.new_rows import write_new_rows
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.images import is_image
from odgcn_cli.runtime.folders import cache_folder
from odgcn_cli.runtime.outputs import check_outputs, guarding_inputs
from odgcn_cli.structures import Detections, GroundTruth, Images

if TYPE_CHECKING:
    from odgcn_cli.detectors.run import DetectorRun

log = logging.getLogger(__name__)

FEW_ON_OBJECTS = 0.05  # of the most confident boxes


@dataclass(frozen=True)
class Detected:
    detections: Detections  # in pixels; none if they were written to a file
    images: Images  # what `detections.image` points into
    convention: FileConvention  # `detections.label` points into its `class_ids` and `class_names`
    settings: DetectorSettings


@guarding_inputs()
def detect(
    detector: str | Path | None = None,
    images: str | Path | None = None,
    *,
    output: str | Path | None = None,
    gt: str | Path | GroundTruth | None = None,
    split: str = "val",
    model: str | Path | Refiner | None = None,
    threshold: float | None = None,
    calibrated: bool = False,
    overrides: Overrides = NO_OVERRIDES,
    device: str | None = None,
    batch: int | None = None,
) -> Detected:
    """Run a detector on a folder of images or on one, as `odgcn detect` does. A stopped run resumes.

    With `gt`, only its images are detected, in its classes. A `model` brings its detector's settings and its
    classes, and refines the boxes. With `output`, rows go to that file as they come, and are not kept.
    """
    path, folder = Path(output) if output else None, Path(images) if images else None
    if model is None and (calibrated or threshold is not None):
        flag, advice = ("calibrated", "") if calibrated else ("threshold", " To cut raw scores, use --floor.")
        raise InputError(f"--{flag} is for refined scores, and needs --model.{advice}")
    check_outputs([path], [Path(each) for each in (gt, model) if isinstance(each, str | Path)])
    refiner = load(model, device=device) if isinstance(model, str | Path) else model
    specs = _specs(detector, refiner)
    check_outputs([path], map(weights_file, specs))
    if path and is_image(path):
        raise InputError(f"{path} is a picture's name, and the output is JSON; name a .json file.")
    truth = read_ground_truth(Path(gt), split) if isinstance(gt, str | Path) else gt
    files = find_images(folder, None if truth is None else truth.images)
    sources: list[tuple[FileConvention | None, DetectorSettings | None]] = [(None, None)]
    if refiner:
        sources = [(source.convention, source.detector) for source in refiner.sources]
    elif truth is not None:
        sources = [(FileConvention(truth.classes.ids, truth.classes.names), None)]
    if truth is not None and sources[0][1] is None and overrides.max_boxes is None:
        overrides = replace(overrides, max_boxes=min(truth.max_boxes, MOST_BOXES))

    from odgcn_cli.detectors.journal import resumable  # these bring torch
    from odgcn_cli.detectors.run import run_detector
    from odgcn_cli.runtime.processes import ALONE, launched

    owner = "the model" if refiner else "the ground truth"
    name = path or cache_folder("runs") / f"{zlib.crc32(repr((Path.cwd(), specs, files.paths)).encode()):08x}"
    with ExitStack() as stack:
        processes, runs = stack.enter_context(launched()) if path else ALONE, []
        if refiner and processes.leads:
            refiner.load_backbone()
        for n, (spec, (classes, stored)) in enumerate(zip(specs, sources, strict=True)):
            journal = stack.enter_context(resumable(name, processes.leads, n))
            started = run_detector(
                spec, files, classes, overrides, stored, device, batch, journal, processes, owner
            )
            runs.append(stack.enter_context(started))
        run = replace(runs[0], convention=refiner.convention) if refiner else runs[0]
        by_source = zip(*(each.chunks() for each in runs), strict=True)
        known = ([chunk[chunk.label >= 0] for chunk in each] for each in by_source)
        chunks: Iterator[Detections] = (each[0] for each in known)
        if refiner and processes.leads:
            chunks = _refined(Run(refiner, threshold, "precision", calibrated), known, run)
        if path and processes.leads:
            write_new_rows(path, chunks, run.images, run.convention, probabilities=calibrated)
        detections = Detections.join(list(chunks) or [Detections.of([], [], [], [])])
    if refiner:
        detections = _moved(detections, run, to_pixels=True)
    return Detected(
        replace(detections, row=np.arange(len(detections))), run.images, run.convention, run.settings
    )


def detect_labelled(
    spec: str, truth: GroundTruth, images: Path | None, overrides: Overrides, device: str | None
) -> tuple[Aligned, DetectorSettings]:
    """A detector's rows to train on: what `align` makes of the file that `odgcn detect --gt` writes."""
    if not len(truth):
        raise InputError("The ground truth has no boxes, so there is nothing to score or to learn from.")
    result = detect(spec, images, gt=truth, overrides=overrides, device=device)
    rows = _as_read(result.detections)
    best = rows[np.argsort(-rows.score, kind="stable")[: min(2 * len(truth), SAMPLE)]]
    if len(best) and np.mean(nearest(truth, best, same_class=False)[1] >= LANDS) < FEW_ON_OBJECTS:
        log.warning(f"Few of {spec}'s best boxes lie on a labelled object. Are these the labels' images?")
    could_be_corners = (rows.xywh[:, 2:] >= rows.xywh[:, :2]).all(axis=1)
    share = float(could_be_corners.mean()) if len(rows) else 1.0
    ids, names = truth.classes.ids, truth.classes.names
    named = set(join_classes(result.settings.class_names, ids, names).values())
    own_ids = tuple(id_ if c in named else None for c, id_ in enumerate(ids))
    convention = FileConvention(own_ids, names, corner_share=share)
    placement = Placement("id", np.unique(rows.image), "xywh", normalised=False)
    return Aligned(convention, truth, rows, placement.coordinates(truth), placement, truth), result.settings


def _specs(detector: str | Path | None, refiner: Refiner | None) -> list[str]:
    if refiner and refiner.stored.fuses:
        if files := [source.name for source in refiner.sources if source.detector is None]:
            raise InputError(
                f"The model fuses the file {files[0]}, which it cannot detect again; use `odgcn refine`."
            )
        if detector:
            raise InputError("The model fuses several detectors, and runs them all itself; name none.")
        return [source.detector.spec for source in refiner.sources if source.detector]
    if refiner and refiner.detector:
        return [str(detector or refiner.detector.spec)]
    if not detector:
        raise InputError(
            "The model was trained from a detections file, so name the detector that made it."
            if refiner
            else "Name a detector and its images: odgcn detect DETECTOR IMAGES -o OUT."
        )
    if refiner:
        log.info(
            "The model was trained from a detections file, and has no settings. Give the --floor, "
            "--max-boxes, --size and --nms-iou that made that file, or train from the detector itself."
        )
    return [str(detector)]


def _as_read(rows: Detections) -> Detections:
    """As from a file: an inside-out box is empty, and exact repeats, as from clipping, are left out."""
    values = np.column_stack([rows.image, rows.label, rows.xywh, rows.score])
    rows = rows[np.sort(np.unique(values, axis=0, return_index=True)[1])]
    return replace(rows, xywh=to_sized_xywh(rows.xywh, "xywh"), row=np.arange(len(rows)))


def _moved(rows: Detections, run: "DetectorRun", to_pixels: bool) -> Detections:
    """Between pixels and the coordinates that the model was fitted in."""
    coordinates = run.convention.coordinates(run.images.sizes[rows.image])
    move = coordinates.to_pixels if to_pixels else coordinates.from_pixels
    return replace(rows, xywh=move(rows.xywh, np.arange(len(rows))))


def _refined(refining: Run, chunks: Iterator[list[Detections]], run: "DetectorRun") -> Iterator[Detections]:
    """In the model's coordinates. A row keeps the class scores of the one that it came from."""
    refiner = refining.refiner
    for index, by_source in enumerate(chunks):
        for source, chunk in zip(refiner.sources if not index else (), by_source, strict=False):
            warn_if_unlike(source, chunk)
        if not len(rows := _moved(Detections.stack(list(map(_as_read, by_source))), run, to_pixels=False)):
            continue
        present, image = np.unique(rows.image, return_inverse=True)
        folder = run.files.folder if refiner.needs_images else None
        pixels = refiner.pixels_of(run.files.only(present), replace(rows, image=image), folder)
        for kept in refining.refined(replace(rows, image=image), pixels):
            yield replace(rows[kept.row], label=kept.label, xywh=kept.xywh, score=kept.score)
    refining.report(len(run.images))
