"""One frame's detections in the types that users have, to `Detections` and back.

N: boxes. L: the frame's labels. Neither torch nor Ultralytics is imported: a caller who has them has
imported them already.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from odgcn_cli.api.labels import LabelSpaces
from odgcn_cli.detectors.byproducts import as_columns
from odgcn_cli.detectors.classes import LabelSpace
from odgcn_cli.detectors.settings import TOP_CLASSES
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.structures import Detections, Floats, Ints
from odgcn_cli.structures.boxes import xyxy_to_xywh

if TYPE_CHECKING:
    from PIL.Image import Image

Picture = Any  # a path, a PIL image, an (H, W, 3) RGB or (H, W) grey array, or a (3, H, W) tensor


class Frame(NamedTuple):
    """Boxes as numpy arrays or torch tensors."""

    xyxy: Any  # (N, 4)
    scores: Any  # (N,) in 0..1
    labels: Any  # (N,)
    class_scores: Any = None  # (N, L) with a column for each label
    source: Any = None  # (N,) after refining: the input row that each row came from


@dataclass(frozen=True)
class Unpacked:
    detections: Detections
    repack: Callable[[Detections], Any]
    rebuild: Callable[[Detections, FileConvention], Any]  # the same type, from rows that are not its own
    picture: Picture | None = None
    size: tuple[int, int] | None = None
    predicted_with: Mapping[str, float] | None = None


def unpack(frame: Any, spaces: LabelSpaces) -> Unpacked:
    if isinstance(frame, Frame):
        return _from_frame(frame, spaces.for_numbers())
    if isinstance(frame, Mapping) and {"boxes", "scores", "labels"} <= frame.keys():
        return _from_dict(frame, spaces.for_numbers())
    if hasattr(frame, "orig_shape") and hasattr(frame, "names"):
        return _from_results(frame, spaces.for_names(frame.names))
    raise InputError(
        f"A {type(frame).__name__} cannot be refined. Pass Frame(xyxy, scores, labels), an Ultralytics "
        "Results, or a dict with boxes, scores and labels."
    )


def as_picture(picture: Picture) -> Image:
    from PIL import Image

    from odgcn_cli.formats.images import as_rgb, from_array, open_image

    if isinstance(picture, str | Path):
        return open_image(Path(picture))
    if isinstance(picture, Image.Image):
        return as_rgb(picture)
    if hasattr(picture, "permute") and picture.ndim == 3:  # torchvision's
        picture = picture.permute(1, 2, 0)
    values = _numpy(picture)
    if values.size and values.dtype == np.uint8 and values.strides[1:] == (3, -1) and values.shape[2] == 3:
        bgr = np.ascontiguousarray(values[..., ::-1])  # OpenCV's own: numpy is slow to swap its channels
        return Image.frombuffer("RGB", (bgr.shape[1], bgr.shape[0]), bgr, "raw", "BGR", 0, 1)
    return from_array(values)


def _from_frame(frame: Frame, space: LabelSpace, fixed_boxes: bool = False) -> Unpacked:
    xyxy, scores, labels = (_numpy(column) for column in frame[:3])
    xyxy = xyxy.reshape(0, 4) if not xyxy.size else xyxy
    if scores.ndim != 1 or xyxy.shape != (len(scores), 4) or labels.shape != scores.shape:
        shapes = ", ".join(str(column.shape) for column in (xyxy, scores, labels))
        raise InputError(f"Boxes, scores and labels must have shapes (N, 4), (N,) and (N,), not {shapes}.")
    xywh = xyxy_to_xywh(xyxy.astype(float))
    good = np.isfinite(xywh).all(axis=1) & (xywh[:, 2:] >= 0).all(axis=1) & (scores >= 0) & (scores <= 1)
    if not good.all():
        row = good.argmin()
        raise InputError(
            f"Row {row} needs corners x1, y1, x2, y2 and a score in 0..1, not {xyxy[row]}, {scores[row]}."
        )
    labels = labels.astype(np.int64)
    given = space.positions(labels)
    detections = Detections.of(
        np.zeros(len(scores)), given, xywh, scores, *_top_classes(frame, space, len(scores))
    )

    def repack(out: Detections) -> Frame:
        kept_class = out.label == given[out.row]
        label = np.where(kept_class, labels[out.row], space.label_of[out.label])
        rows = np.flatnonzero(kept_class | (label >= 0))
        rows = rows[np.argsort(-out.score[rows], kind="stable")]
        source = out.row[rows]
        unmoved = fixed_boxes | (out.xywh[rows] == xywh[source]).all(axis=1, keepdims=True)
        return Frame(
            _like(frame.xyxy, np.where(unmoved, xyxy[source], out.xyxy[rows])),
            _like(frame.scores, out.score[rows]),
            _like(frame.labels, label[rows]),
            None if frame.class_scores is None else _rows(frame.class_scores, source),
            frame.scores.new_tensor(source, dtype=int) if hasattr(frame.scores, "new_tensor") else source,
        )

    def rebuild(out: Detections, convention: FileConvention) -> Frame:
        # A class that only other sources have takes its id in fused files, or else the next free label.
        ids = np.array([id_ if isinstance(id_, int) else -1 for id_ in convention.class_ids])
        free = max(ids.max(), space.label_of.max()) + 1 + np.arange(len(ids))
        spare = np.where((ids < 0) | np.isin(ids, space.label_of), free, ids)
        out, label_of = (
            out[np.argsort(-out.score, kind="stable")],
            np.where(space.label_of < 0, spare, space.label_of),
        )
        return Frame(*map(_like, frame[:3], (out.xyxy, out.score, label_of[out.label]), strict=True))

    return Unpacked(detections, repack, rebuild)


def _from_dict(frame: Mapping[str, Any], space: LabelSpace) -> Unpacked:
    arrays = Frame(frame["boxes"], frame["scores"], frame["labels"], frame.get("class_scores"))
    inner = _from_frame(arrays, space, "masks" in frame or "keypoints" in frame)

    def repack(out: Detections) -> dict[str, Any]:
        new = inner.repack(out)
        others = {
            name: value[new.source] if getattr(value, "shape", ())[:1] == (len(inner.detections),) else value
            for name, value in frame.items()
        }
        return others | {"boxes": new.xyxy, "scores": new.scores, "labels": new.labels}

    def rebuild(out: Detections, convention: FileConvention) -> dict[str, Any]:
        return dict(zip(("boxes", "scores", "labels"), inner.rebuild(out, convention), strict=False))

    return Unpacked(inner.detections, repack, rebuild)


def _from_results(results: Any, space: LabelSpace) -> Unpacked:
    if results.boxes is None:
        raise InputError("This Results has no upright boxes to refine.")
    data = _numpy(results.boxes.data)  # x1, y1, x2, y2, a track's id if tracking, score, label
    arrays = Frame(data[:, :4], data[:, -2], data[:, -1], getattr(results, "class_scores", None))
    inner = _from_frame(arrays, space, results.masks is not None or results.keypoints is not None)
    height, width = results.orig_shape

    def repack(out: Detections) -> Any:
        new = inner.repack(out)
        rows = data[new.source]
        rows[:, :4], rows[:, -2], rows[:, -1] = (
            np.minimum(new.xyxy, (width, height) * 2),
            new.scores,
            new.labels,
        )
        refined = results[new.source]
        refined.boxes = type(results.boxes)(_like(results.boxes.data, rows), results.orig_shape)
        return refined

    def rebuild(out: Detections, convention: FileConvention) -> Any:
        out = out[np.argsort(-out.score, kind="stable")]
        new = inner.rebuild(out, convention)
        rows = np.column_stack([np.minimum(new.xyxy, (width, height) * 2), new.scores, new.labels])
        names = {
            int(label): convention.class_names[c] for label, c in zip(new.labels, out.label, strict=True)
        }
        return type(results)(
            results.orig_img, results.path, names | results.names, _like(results.boxes.data, rows)
        )

    picture = np.atleast_3d(results.orig_img)[..., :3][..., ::-1]  # it holds grey, BGR or BGRA
    table = getattr(results, "byproducts", None)
    rows = inner.detections if table is None else replace(inner.detections, extra=as_columns(_numpy(table)))
    return Unpacked(rows, repack, rebuild, picture, (width, height), getattr(results, "predicted_with", None))


def _top_classes(frame: Frame, space: LabelSpace, rows: int) -> tuple[Ints | None, Floats | None]:
    if frame.class_scores is None:
        return None, None
    table = _numpy(frame.class_scores)
    if table.ndim != 2 or len(table) != rows or not ((table >= 0) & (table <= 1)).all():
        raise InputError(f"class_scores must be probabilities of shape ({rows}, labels), not {table.shape}.")
    best = np.argsort(-table, axis=1, kind="stable")[
        :, :TOP_CLASSES
    ]  # ties by label, as `detect` writes them
    return space.class_scores(best, np.take_along_axis(table, best, 1))


def _numpy(values: Any) -> Any:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()
    return np.asarray(values)


def _like(original: Any, values: Any) -> Any:
    """With the original's library and device, and its type unless that would round fractions."""
    if hasattr(original, "new_tensor"):
        rounds = values.dtype.kind == "f" and not (original.is_floating_point() and original.itemsize >= 4)
        return (original.float() if rounds else original).new_tensor(values)
    dtype = np.asarray(original).dtype
    return values.astype(np.promote_types(dtype, np.float32) if values.dtype.kind == "f" else dtype)


def _rows(table: Any, rows: Ints) -> Any:
    return table[rows] if hasattr(table, "shape") else np.asarray(table)[rows]
