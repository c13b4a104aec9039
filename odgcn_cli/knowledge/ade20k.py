"""ADE20K (the 2021 release: one JSON file beside each image), with every outline as its box."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ids import Codes
from odgcn_cli.formats.json_text import parse_json
from odgcn_cli.formats.limits import check_box_count, check_class_count
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Classes, GroundTruth, Images
from odgcn_cli.structures.boxes import xyxy_to_xywh

PATTERN = "ADE_*.json"


# MATLAB wrote these files, so a list of one item is the bare item, and a missing text is an empty list.
class _Polygon(msgspec.Struct, gc=False):
    x: list[float] | float
    y: list[float] | float


class _Object(msgspec.Struct, gc=False):
    name: str | tuple[()]
    polygon: _Polygon | tuple[()] = ()


class _Annotation(msgspec.Struct):
    filename: str
    imsize: tuple[int, ...]  # height, width and, for colour, 3
    object: list[_Object] | _Object = []

    def __post_init__(self) -> None:
        if len(self.imsize) < 2:
            raise ValueError("`imsize` needs a height and a width")

    def outlines(self) -> Iterator[tuple[str, tuple[float, float, float, float]]]:
        """The name and xyxy of each object and part, clipped to the image. Points and lines have no box."""
        for each in self.object if isinstance(self.object, list) else [self.object]:
            if not (each.name and each.polygon):
                continue
            x, y = each.polygon.x, each.polygon.y
            if x and y and isinstance(x, list) and isinstance(y, list):
                left, top = max(min(x), 0), max(min(y), 0)
                right, bottom = min(max(x), self.imsize[1]), min(max(y), self.imsize[0])
                if left < right and top < bottom:
                    yield " ".join(each.name.split()), (left, top, right, bottom)


class _File(msgspec.Struct):
    annotation: _Annotation


def is_ade20k(folder: Path) -> bool:
    return folder.is_dir() and any(folder.rglob(PATTERN))


def read_ade20k(folder: Path) -> GroundTruth:
    """Every annotation file under `folder`. Images are known by their stems; classes are in order of name."""
    paths = _annotation_files(folder)
    file_names, sizes, counts = [], [], []
    code_of, codes, xyxy = Codes[str](), array("q"), array("d")
    with progress("Reading ADE20K", len(paths)) as advance:
        for path in paths:
            annotation = parse_json(path, _parse, "an ADE20K annotation file")
            outlines = list(annotation.outlines())
            check_box_count(path, path.stem, len(outlines))
            for name, box in outlines:
                codes.append(code_of[name])
                xyxy.extend(box)
            file_names.append((path.parent.relative_to(folder) / Path(annotation.filename).name).as_posix())
            sizes.append(annotation.imsize[1::-1])
            counts.append(len(outlines))
            advance(1, "")
    check_class_count(folder, len(code_of))
    names = sorted(code_of)
    xywh = xyxy_to_xywh(np.asarray(xyxy).reshape(-1, 4))
    return GroundTruth(
        images=Images(tuple(path.stem for path in paths), tuple(file_names), np.array(sizes, float), folder),
        classes=Classes(tuple(range(1, len(names) + 1)), tuple(names)),
        image=np.repeat(np.arange(len(paths)), counts),
        label=np.argsort([code_of[name] for name in names])[np.asarray(codes)],
        xywh=xywh,
        area=xywh[:, 2] * xywh[:, 3],
        crowd=np.zeros(len(xywh), bool),
    )


def _annotation_files(folder: Path) -> list[Path]:
    by_stem: dict[str, Path] = {}
    for path in folder.rglob(PATTERN):
        if (other := by_stem.setdefault(path.stem, path)) != path:
            raise InputError(
                f"{other} and {path} are of one image. Give a folder that holds only one of them."
            )
    if not by_stem:
        raise InputError(f"{folder} holds no ADE20K annotation files ({PATTERN}, from the 2021 release).")
    return [by_stem[stem] for stem in sorted(by_stem)]


def _parse(text: bytearray) -> _Annotation:
    # A stray byte in one name must not stop the reading of 27,000 files.
    return msgspec.json.decode(text.decode(errors="replace"), type=_File, strict=False).annotation
