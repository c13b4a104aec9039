"""Boxes that were left in a network's input: how an image was resized to get there, and the way back.

I: images. N: boxes.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import msgspec
import numpy as np

from odgcn_cli.structures import Floats, Ints

Kind = Literal["letterbox", "top-left", "stretch", "rect", "shorter", "shrink", "scale"]
KINDS: tuple[Kind, ...] = get_args(Kind)
STRIDE = 32  # Ultralytics pads a `rect` input to a multiple of this

WORDS: dict[Kind, str] = {
    "letterbox": "letterboxed to {:g} x {:g}",
    "top-left": "fitted into the top left of {:g} x {:g}",
    "stretch": "stretched to {:g} x {:g}",
    "rect": "fitted into {:g} x {:g} and padded to the stride",
    "shorter": "resized to a shorter side of {:g}, and a longer one of at most {:g}",
    "shrink": "letterboxed to {:g} x {:g}, but never enlarged",
    "scale": "scaled by {:g} x {:g}",
}


class Resize(msgspec.Struct, frozen=True):
    kind: Kind
    width: float  # for "shorter", the shorter side; for "scale", a factor
    height: float  # for "shorter", the cap on the longer side

    def __str__(self) -> str:
        """As `--boxes` spells it."""
        return f"{self.kind}:{self.width:g}x{self.height:g}"

    @property
    def words(self) -> str:
        return WORDS[self.kind].format(self.width, self.height)


def scale_and_padding(kind: Kind, target: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """A pixel of an image lands at pixel * scale + padding. All four are (..., 2), and broadcast."""
    fit: Floats = target / sizes
    if kind == "stretch":
        scale = fit
    elif kind == "scale":
        scale = target
    else:
        if kind == "shorter":
            fit = target / np.sort(sizes, axis=-1)
        scale = np.minimum(fit[..., :1], fit[..., 1:])
    scale = np.broadcast_to(np.minimum(scale, 1) if kind == "shrink" else scale, fit.shape)
    if kind == "rect":
        return scale, np.round(target - sizes * scale) % STRIDE / 2
    return scale, (target - sizes * scale) / 2 if kind in ("letterbox", "shrink") else np.zeros_like(fit)


@dataclass(frozen=True)
class Coordinates:
    """A file's coordinates, against the pixels of each image: pixel = (coordinate - origin) * unit."""

    unit: Floats  # (I, 2)
    origin: Floats  # (I, 2)
    sizes: Floats  # (I, 2) in pixels; NaN where unknown

    @classmethod
    def of(cls, sizes: Any, normalised: bool, resize: Resize | None) -> Self:
        sizes = np.asarray(sizes, float).reshape(-1, 2)
        known = np.where(sizes > 0, sizes, 1.0)
        if resize is None:
            return cls(known if normalised else np.ones_like(known), np.zeros_like(known), sizes)
        scale, padding = scale_and_padding(resize.kind, np.array([resize.width, resize.height]), known)
        canvas = known * scale + 2 * padding if resize.kind != "top-left" else (resize.width, resize.height)
        whole = np.asarray(canvas) if normalised else 1.0
        return cls(whole / scale, padding / whole, sizes)

    def to_pixels(self, xywh: Floats, image: Ints) -> Floats:
        return (xywh - np.pad(self.origin, ((0, 0), (0, 2)))[image]) * np.tile(self.unit, 2)[image]

    def from_pixels(self, xywh: Floats, image: Ints) -> Floats:
        return xywh / np.tile(self.unit, 2)[image] + np.pad(self.origin, ((0, 0), (0, 2)))[image]

    @property
    def bounds(self) -> Floats:
        """(I, 4) the corners of each image, in the file's coordinates."""
        return np.concatenate([self.origin, self.origin + self.sizes / self.unit], axis=1)
