"""The model file: a signature, the format version, a checksum, and then MessagePack. It holds no code."""

import struct
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.detectors.settings import PLAIN, DetectorSettings, View
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import ThresholdMap
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.refiner.migrations import migrate
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.pixels.spec import BackboneSpec
from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import Classes, Floats

SIGNATURE = b"\x89ODGCN\r\n"
VERSION = 2
HEADER = struct.Struct("<8sII")  # signature, version, CRC-32 of the rest
DTYPES = ("|b1", "|i1", "<i4", "<i8", "<f2", "<f4", "<f8")


class Source(msgspec.Struct, frozen=True, kw_only=True):
    """A file or detector that the model was trained on."""

    name: str
    convention: FileConvention
    detector: DetectorSettings | None = None
    score_percentiles: tuple[float, ...]  # of its training rows, 0 to 100
    score_spread: float  # how far the scores of two halves of the training images lay apart
    signature: Floats  # tells it from the other sources
    image_rule: str | None = "id"  # joins its images to the first source's; None if no rule did

    @property
    def view(self) -> View:
        return self.detector.view if self.detector else PLAIN


class Stored(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """All that `refine` needs."""

    model: Model
    classes: Classes
    sources: tuple[Source, ...]
    thresholds: ThresholdMap
    calibration: ScoreMap | None = None  # from refined scores to probabilities
    backbone: BackboneSpec | None = None  # None unless a stage looks at the images
    image_size: tuple[float, float] | None = None  # if every training image had the same
    training_images: int = 1
    signature_variance: Floats = msgspec.field(default_factory=lambda: np.empty(0))  # with several sources

    def __post_init__(self) -> None:
        counts = {len(source.convention.class_ids) for source in self.sources}
        if {len(self.classes), self.model.classes.count} != counts or len(counts) != 1:
            raise ValueError("the parts disagree on the number of classes")

    @property
    def fuses(self) -> bool:
        return len(self.sources) > 1

    @property
    def by_detector(self) -> list[tuple[Source, ...]]:
        """Each file or plain detector, with the views of it that follow it."""
        starts = [n for n, source in enumerate(self.sources) if not n or source.view == PLAIN]
        return [self.sources[first:last] for first, last in pairwise([*starts, len(self.sources)])]

    @cached_property
    def convention(self) -> FileConvention:
        return output_convention([source.convention for source in self.sources])

    @property
    def mixes_coordinates(self) -> bool:
        """Whether the sources' boxes can be compared only through the images' sizes."""
        return (
            len({(source.convention.in_unit_square, source.convention.resize) for source in self.sources}) > 1
        )


def output_convention(conventions: Sequence[FileConvention]) -> FileConvention:
    """The first source's, with a free id for each class that only the others have."""
    first, *others = conventions
    ids, taken = list(first.class_ids), {*first.class_ids, *first.other_ids}
    for c, id_ in enumerate(ids):
        theirs = [other.class_ids[c] for other in others if other.class_ids[c] is not None]
        if id_ is None and theirs:
            ids[c] = next(each for each in chain(theirs, count(len(taken))) if each not in taken)
            taken.add(ids[c])
    return msgspec.structs.replace(first, class_ids=tuple(ids))


def write_model(path: Path, stored: Stored) -> None:
    body = msgspec.msgpack.encode(stored, enc_hook=_encode_array)
    with replacing(path) as scratch:
        scratch.write_bytes(HEADER.pack(SIGNATURE, VERSION, zlib.crc32(body)) + body)


def read_model(path: Path) -> Stored:
    with path.open("rb") as file:
        signature, version, checksum = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size, b"\0"))
        if signature != SIGNATURE:
            raise InputError(f"{path} is not an odgcn model; give the file that `odgcn train -o` wrote.")
        if version > VERSION:
            raise InputError(
                f"{path} has format {version}, from a newer odgcn; this one reads up to {VERSION}. Upgrade."
            )
        body = file.read()
    if zlib.crc32(body) != checksum or not body:
        raise InputError(f"{path} is damaged or cut short; copy it again, or train again.")
    try:
        if version < VERSION:
            body = msgspec.msgpack.encode(
                migrate(msgspec.msgpack.decode(body), version), enc_hook=_encode_array
            )
        return msgspec.msgpack.decode(body, type=Stored, dec_hook=_decode_array)
    except (msgspec.DecodeError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a valid model: {error}.") from error


def _encode_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    if not isinstance(array, np.ndarray) or array.dtype.str not in DTYPES:
        raise NotImplementedError(f"a model cannot hold {array!r}")
    return array.dtype.str, array.shape, array.tobytes()


def _decode_array(_: Any, stored: Any) -> Any:
    dtype, shape, data = stored
    if dtype not in DTYPES:
        raise ValueError(f"unknown array type {dtype}")
    return np.frombuffer(data, dtype).reshape(shape).copy()  # kernels are compiled for writable arrays
