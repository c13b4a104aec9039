"""What a refiner does to one image of a file, and why."""

from dataclasses import dataclass
from pathlib import Path

from odgcn_cli.api.refining import Refiner
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.detection_file import DetectionFile
from odgcn_cli.formats.detections.file_convention import decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ids import positions, some
from odgcn_cli.refiner.explain.trace import Story, trace
from odgcn_cli.refiner.stage import Context


@dataclass(frozen=True)
class Explanation:
    name: str  # the image's file name, or else its id
    stages: tuple[str, ...]
    familiar: bool  # the image was in the training set, so its fold's chain was used
    stories: list[Story]
    class_names: tuple[str, ...]  # by the labels in the stories


def explain(refiner: Refiner, detections: Path, image_id: str, images: Path | None) -> Explanation:
    file = read_detections(detections)
    image = _find(file, image_id)
    rows, model = decode(file, refiner.convention), refiner.stored.model
    rows = model.prepared(rows[rows.image == image])
    if not len(rows):
        raise InputError(f"Image {image_id} has no row of a class that the model refines.")
    fold = model.fingerprints.folds_of(rows)[0]
    chain = model.chains[fold]
    pixels = refiner.pixels_for(file, rows, images) if refiner.needs_images else None
    names = tuple(refiner.classes.names[c] for c in model.classes.kept)
    stories = trace(chain, rows, Context(chain.priors, pixels), names)
    name = file.file_names[image] or str(file.image_ids[image])
    return Explanation(name, tuple(stage.name() for stage in chain.stages), bool(fold >= 0), stories, names)


def _find(file: DetectionFile, image_id: str) -> int:
    stems = [name and Path(name).stem for name in file.file_names]
    for table in (file.image_ids, file.file_names, stems):
        if (image := int(positions([image_id], table)[0])) >= 0:
            return image
    raise InputError(f"{file.path} has no image {image_id!r}; its ids are like {some(file.image_ids)}.")
