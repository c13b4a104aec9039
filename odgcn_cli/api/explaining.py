"""What a refiner does to one image of a file, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from odgcn_cli.api.fusing import check_count, read_sources
from odgcn_cli.api.refining import Refiner
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ids import positions, some
from odgcn_cli.refiner.explain.trace import Story, trace
from odgcn_cli.refiner.stage import Context
from odgcn_cli.structures import Images


@dataclass(frozen=True)
class Explanation:
    name: str  # the image's file name, or else its id
    stages: tuple[str, ...]
    familiar: bool  # the image was in the training set, so its fold's chain was used
    stories: list[Story]
    class_names: tuple[str, ...]  # by the labels in the stories


def explain(refiner: Refiner, paths: Sequence[Path], image_id: str, images: Path | None) -> Explanation:
    check_count(refiner.stored, len(paths), "files")
    if refiner.stored.fuses:
        rows, table = read_sources(refiner.stored, paths, images)
    else:
        file = read_detections(paths[0])
        rows, table = decode(file, refiner.convention), file.images
    image, model = _find(table, image_id, paths[0]), refiner.stored.model
    rows = model.prepared(rows[rows.image == image])
    if not len(rows):
        raise InputError(f"Image {image_id} has no row of a class that the model refines.")
    fold = model.fingerprints.folds_of(rows)[0]
    chain = model.chains[fold]
    pixels = refiner.pixels_of(table, rows, images) if refiner.needs_images else None
    names = tuple(refiner.classes.names[c] for c in model.classes.kept)
    stories = trace(chain, rows, Context(chain.priors, pixels), names)
    name = table.file_names[image] or str(table.ids[image])
    return Explanation(name, tuple(stage.name() for stage in chain.stages), bool(fold >= 0), stories, names)


def _find(images: Images, image_id: str, path: Path) -> int:
    stems = [name and Path(name).stem for name in images.file_names]
    for table in (images.ids, images.file_names, stems):
        if (image := int(positions([image_id], table)[0])) >= 0:
            return image
    raise InputError(f"{path} has no image {image_id!r}; its ids are like {some(images.ids)}.")
