"""The model file: a signature, the format version, a checksum, and then MessagePack. It holds no code."""

import struct
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.operating import ThresholdMap
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.refiner.migrations import migrate
from odgcn_cli.refiner.model import Model
from odgcn_cli.refiner.pixels.spec import BackboneSpec
from odgcn_cli.refiner.score_scale import ScoreMap
from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import Classes

SIGNATURE = b"\x89ODGCN\r\n"
VERSION = 2
HEADER = struct.Struct("<8sII")  # signature, version, CRC-32 of the rest
DTYPES = ("|b1", "|i1", "<i4", "<i8", "<f2", "<f4", "<f8")


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    """All that `refine` needs."""

    model: Model
    classes: Classes
    convention: FileConvention
    score_percentiles: tuple[float, ...]  # of the training rows, 0 to 100
    score_spread: float = 0.1  # how far the scores of two halves of the training images lay apart
    thresholds: ThresholdMap
    calibration: ScoreMap | None = None  # from refined scores to probabilities
    detector: DetectorSettings | None = None
    backbone: BackboneSpec | None = None  # None unless a stage looks at the images

    def __post_init__(self) -> None:
        if not len(self.classes) == len(self.convention.class_ids) == self.model.classes.count:
            raise ValueError("the parts disagree on the number of classes")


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
