"""The one-frame API gives what the command gives, in the caller's own type."""

import json

import numpy as np
import pytest
import torch

import odgcn_cli as odgcn
from odgcn_cli.api.frames import as_picture, unpack
from odgcn_cli.api.labels import LabelSpaces
from odgcn_cli.detectors.interface import top_classes
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.simulated import NAMES
from odgcn_cli.structures.boxes import xywh_to_xyxy


def arrays(rows, image):
    rows = sorted((row for row in rows if row["image_id"] == image), key=lambda row: -row["score"])
    xywh, scores, labels = (np.array([row[key] for row in rows]) for key in ("bbox", "score", "category_id"))
    return xywh_to_xyxy(xywh.reshape(-1, 4)), scores, labels.astype(int)


def through_arrays(refiner, *columns):
    out = refiner(odgcn.Frame(*columns))
    assert isinstance(out, odgcn.Frame) and isinstance(out.xyxy, np.ndarray)
    return out[:3]


def through_a_dict(refiner, xyxy, scores, labels):
    boxes, scores = torch.tensor(xyxy).float(), torch.tensor(scores).float()
    out = refiner({"boxes": boxes, "scores": scores, "labels": torch.tensor(labels)})
    assert (out["boxes"].dtype, out["labels"].dtype) == (torch.float32, torch.int64)
    return out["boxes"], out["scores"], out["labels"]


def through_results(refiner, xyxy, scores, labels):
    from ultralytics.engine.results import Results

    data = torch.tensor(np.column_stack([xyxy, scores, 12 - labels])).float()  # joined by name, not by number
    given = Results(np.zeros((900, 900, 3), np.uint8), "a.jpg", dict(enumerate(NAMES[::-1])), data.clone())
    out = refiner(given)
    assert isinstance(out, Results) and torch.equal(given.boxes.data, data)
    return out.boxes.xyxy, out.boxes.conf, 12 - out.boxes.cls


@pytest.mark.parametrize("through", [through_arrays, through_a_dict, through_results])
@pytest.mark.parametrize("file", ["detections", "new_detections"])
def test_a_frame_is_refined_as_in_a_file(trained, refine, through, file):
    rows = json.loads(getattr(trained, file).read_text())
    refiner, expected = odgcn.load(trained.model), refine(rows)
    for image in (1, 2, 3, 4, "no boxes"):
        for got, wanted in zip(through(refiner, *arrays(rows, image)), arrays(expected, image), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)


def test_other_columns_follow_their_rows_and_masks_keep_their_boxes(trained, new_rows):
    xyxy, scores, labels = map(torch.tensor, arrays(new_rows, 1))
    frame = {"boxes": xyxy, "scores": scores, "labels": labels, "masks": torch.arange(len(xyxy)), "name": "a"}
    out = odgcn.load(trained.model)(frame)
    assert (
        len(out["masks"]) > len(xyxy) and torch.equal(out["boxes"], xyxy[out["masks"]]) and out["name"] == "a"
    )


@pytest.mark.parametrize("channels", [None, 1, 3, 4])
def test_the_picture_of_a_results_is_rgb_whatever_the_model_takes(channels):
    from ultralytics.engine.results import Results

    bgra = np.random.default_rng(0).integers(256, size=(6, 8, 4), dtype=np.uint8)
    results = Results(
        bgra[..., :channels] if channels else bgra[..., 0], "a.jpg", {0: "a"}, torch.zeros(0, 6)
    )
    picture = as_picture(unpack(results, LabelSpaces(FileConvention((0,), ("a",)), None)).picture)
    assert np.array_equal(picture, bgra[..., [2, 1, 0] if channels in (3, 4) else [0, 0, 0]])


def test_the_old_threshold(trained, new_rows):
    refiner, frame = odgcn.load(trained.model), odgcn.Frame(*arrays(new_rows, 1))
    scores = refiner(frame).scores
    kept = refiner(frame, threshold=0.5, keep="recall").scores
    assert 0 < len(kept) < len(scores) and np.array_equal(
        kept, scores[scores >= refiner.threshold(0.5, "recall")]
    )


@pytest.mark.parametrize(
    "frame",
    [
        "a picture",
        odgcn.Frame([[0, 0, 1, 1]], [0.5, 0.5], [1]),
        odgcn.Frame([[5, 5, 1, 1]], [0.5], [1]),
        odgcn.Frame([[0, 0, 1, 1]], [np.nan], [1]),
        odgcn.Frame([[0, 0, 1, 1]], [0.5], [1], class_scores=[[3.0]]),
    ],
)
def test_a_bad_frame_is_refused(trained, frame):
    with pytest.raises(odgcn.InputError):
        odgcn.load(trained.model)(frame)


def test_tied_class_scores_order_alike_in_a_frame_and_in_a_file():
    table = np.random.default_rng(0).choice([0, 0.25, 0.5], (20, 80))
    frame = odgcn.Frame(np.tile([0, 0, 1, 1], (20, 1)), table.max(axis=1), table.argmax(axis=1), table)
    spaces = LabelSpaces(FileConvention(tuple(range(80)), tuple(map(str, range(80)))), None)
    written = top_classes(torch.tensor(table))[1].tolist()
    assert unpack(frame, spaces).detections.alt_label.tolist() == written
    assert written == [np.flatnonzero(row == 0.5)[:5].tolist() for row in table]
