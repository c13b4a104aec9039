"""Running a detector on images, and refining its boxes if there is a model. No row passes through a file."""

import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odgcn_cli.api.drift import warn_if_unlike
from odgcn_cli.api.refine_files import Run
from odgcn_cli.api.refining import Refiner, load
from odgcn_cli.api.thresholds import Threshold, by_class
from odgcn_cli.detectors.image_files import find_images
from odgcn_cli.detectors.settings import MOST_BOXES, NO_OVERRIDES, PLAIN, DetectorSettings, Overrides
from odgcn_cli.detectors.specs import weights_file
from odgcn_cli.detectors.video import count_frames, is_video
from odgcn_cli.errors import InputError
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


@dataclass(frozen=True)
class Detected:
    detections: Detections  # in pixels; none if they were written to a file
    images: Images  # what `detections.image` points into
    convention: FileConvention  # `detections.label` points into its `class_ids` and `class_names`
    settings: DetectorSettings
    unrefined: Detections | None = None  # what a model started from, if images were refined into memory


@guarding_inputs()
def detect(
    detector: str | Path | None = None,
    images: str | Path | None = None,
    *,
    output: str | Path | None = None,
    gt: str | Path | GroundTruth | None = None,
    split: str = "val",
    model: str | Path | Refiner | None = None,
    threshold: Threshold | None = None,
    calibrated: bool = False,
    overrides: Overrides = NO_OVERRIDES,
    device: str | None = None,
    batch: int | None = None,
) -> Detected:
    """Run a detector on a folder, an image or a video, as `odgcn detect` does. A stopped run resumes.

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
    video = folder if folder and is_video(folder) else None
    check_outputs([path], [*map(weights_file, specs), video])
    if video and gt is not None:
        raise InputError("--gt labels images, not a video; give the folder of its frames.")
    if refiner and threshold is not None:
        by_class(threshold, refiner.classes.names)  # a wrong one should not wait for the detector
    if path and is_image(path):
        raise InputError(f"{path} is a picture's name, and the output is JSON; name a .json file.")
    truth = read_ground_truth(Path(gt), split) if isinstance(gt, str | Path) else gt
    files = None if video else find_images(folder, None if truth is None else truth.images)
    frames = count_frames(video) if video else 0
    classes, stored, views = [None if truth is None else _classes_of(truth)], [None], [[PLAIN]]
    if refiner:
        groups = refiner.stored.by_detector
        classes, stored = [g[0].convention for g in groups], [g[0].detector for g in groups]  # type: ignore[misc]
        views = [[source.view for source in group] for group in groups]
    if truth is not None and stored[0] is None:
        overrides = with_room_for(truth, overrides)

    from odgcn_cli.api.video import detect_video  # these bring torch
    from odgcn_cli.detectors.journal import resumable
    from odgcn_cli.detectors.run import Runner
    from odgcn_cli.runtime.processes import ALONE, launched

    owner, unrefined = "the model" if refiner else "the ground truth", None
    with ExitStack() as stack:
        processes = stack.enter_context(launched()) if path else ALONE
        refining = Run(refiner, threshold, "precision", calibrated) if refiner and processes.leads else None
        if refining:
            refining.refiner.load_backbone()
        runners = (  # one at a time, so that each one's memory is free for the next, or for a backbone
            Runner.load(spec, own, overrides, settings, device, batch, processes, owner)
            for spec, own, settings in zip(specs, classes, stored, strict=True)
        )
        if files is None:
            loaded = list(runners)
            table = Images.unsized(tuple(range(frames)), (None,) * frames)
            convention, settings = loaded[0].classes, loaded[0].detector.settings
            assert video
            chunks = detect_video(video, table, loaded, refining) if processes.leads else iter(())
            if refiner:
                chunks = (_moved(rows, refiner.convention, table, to_pixels=False) for rows in chunks)
        else:
            key = zlib.crc32(repr((Path.cwd(), specs, files.paths)).encode())
            name, runs = path or cache_folder("runs") / f"{key:08x}", list["DetectorRun"]()
            for runner, own_views in zip(runners, views, strict=True):
                for view in own_views:
                    journal = stack.enter_context(resumable(name, processes.leads, len(runs)))
                    runs.append(runner.run(stack, files, view, journal, cached=gt is not None and not path))
            del runner
            table, convention, settings = runs[0].images, runs[0].convention, runs[0].settings
            by_source = zip(*(each.chunks() for each in runs), strict=True)
            known: Iterable[list[Detections]] = ([c[c.label >= 0] for c in each] for each in by_source)
            if refiner and not path:
                known = list(known)
                unrefined = as_read(joined(each[refiner.stored.model.main_source] for each in known))
            chunks = _refined(refining, known, runs[0]) if refining else (each[0] for each in known)
        convention = refiner.convention if refiner else convention
        if path and processes.leads:
            scores = not (video and refiner)
            write_new_rows(path, chunks, table, convention, class_scores=scores, probabilities=calibrated)
            log.info(f"The {'refined ' if refiner else ''}boxes are in {path}.")
        detections = joined(chunks)
    if refiner:
        detections = _moved(detections, convention, table, to_pixels=True)
    return Detected(detections, table, convention, settings, unrefined)


def _classes_of(truth: GroundTruth) -> FileConvention:
    return FileConvention(truth.classes.ids, truth.classes.names)


def with_room_for(truth: GroundTruth, overrides: Overrides) -> Overrides:
    """Dense scenes need more boxes an image than the default."""
    return replace(overrides, max_boxes=overrides.max_boxes or min(truth.max_boxes, MOST_BOXES))


def joined(chunks: Iterable[Detections]) -> Detections:
    rows = Detections.join([chunk for chunk in chunks if len(chunk)] or [Detections.of([], [], [], [])])
    return replace(rows, row=np.arange(len(rows)))


def _specs(detector: str | Path | None, refiner: Refiner | None) -> list[str]:
    if refiner and len(refiner.stored.by_detector) > 1:
        if files := [source.name for source in refiner.sources if source.detector is None]:
            raise InputError(
                f"The model fuses the file {files[0]}, which it cannot detect again; use `odgcn refine`."
            )
        if detector:
            raise InputError("The model fuses several detectors, and runs them all itself; name none.")
        return [first.detector.spec for first, *_ in refiner.stored.by_detector if first.detector]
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


def as_read(rows: Detections) -> Detections:
    """As from a file: an inside-out box is empty, and exact repeats, as from clipping, are left out."""
    values = np.column_stack([rows.image, rows.label, rows.xywh, rows.score])
    if len(np.unique(rows.score)) < len(rows):
        rows = rows[np.sort(np.unique(values, axis=0, return_index=True)[1])]
    return replace(rows, xywh=to_sized_xywh(rows.xywh, "xywh"), row=np.arange(len(rows)))


def _moved(rows: Detections, convention: FileConvention, images: Images, to_pixels: bool) -> Detections:
    """Between pixels and the coordinates that the model was fitted in."""
    coordinates = convention.coordinates(images.sizes[rows.image])
    move = coordinates.to_pixels if to_pixels else coordinates.from_pixels
    return replace(rows, xywh=move(rows.xywh, np.arange(len(rows))))


def _refined(refining: Run, chunks: Iterable[list[Detections]], run: DetectorRun) -> Iterator[Detections]:
    """In the model's coordinates. A row keeps the class scores of the one that it came from."""
    refiner = refining.refiner
    for index, by_source in enumerate(chunks):
        for source, chunk in zip(refiner.sources if not index else (), by_source, strict=False):
            warn_if_unlike(source, chunk)
        if not len(rows := Detections.stack(list(map(as_read, by_source)))):
            continue
        rows = _moved(rows, refiner.convention, run.images, to_pixels=False)
        present, image = np.unique(rows.image, return_inverse=True)
        own = replace(rows, image=image, image_sizes=run.images.sizes[present] if refiner.detector else None)
        folder = run.files.folder if refiner.needs_images else None
        pixels = refiner.pixels_of(run.files.only(present), own, folder)
        for kept in refining.refined(own, pixels):
            yield replace(rows[kept.row], label=kept.label, xywh=kept.xywh, score=kept.score)
    refining.report(len(run.images))
