"""The reader of `save_txt` against Ultralytics' own writer."""

from dataclasses import replace

import numpy as np
import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention, decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections

torch = pytest.importorskip("torch")
results = pytest.importorskip("ultralytics.engine.results")

WIDTH, HEIGHT = 160, 120
CONVENTION = FileConvention((0, 1), ("cat", "dog"), "cxcywh", normalised=True)
POSES = {f"pose {points}x{numbers}": (points, numbers) for points in (1, 2, 4, 17) for numbers in (2, 3)}
TASKS = ["detect", "segment", "segment rectangles", *POSES]
# For each of three frames, the ids of its objects; a count where the tracker has given none.
TRACKS = {
    "untracked": (3, 1, 2),
    "tracked": ([1, 2, 3], [1], [2, 14]),
    "tracked from the second frame": (2, [1], [1, 2]),
    "one track": ([1], [1], [1]),
}


def write(folder, task, frames, save_conf=True):
    """Returns each line's class, corners in pixels, and confidence."""
    rng, expected = np.random.default_rng(0), []
    for frame, ids in enumerate(frames):
        count = ids if isinstance(ids, int) else len(ids)
        corner, size = rng.integers(2, 70, (count, 2)), rng.integers(10, 24, (count, 2)) * 2
        xyxy = np.hstack([corner, corner + size]).astype(float)
        score, label = rng.uniform(0.1, 0.9, count), rng.integers(0, 2, count)
        score[1:2] = 1  # written as 1, just like an id
        tracks = [] if isinstance(ids, int) else [ids]
        parts = {"boxes": np.column_stack([xyxy, *tracks, score, label])}
        if task in POSES:
            points = corner[:, None] + rng.random((count, POSES[task][0], 2)) * size[:, None]
            seen = rng.uniform(0.5, 1, (*points.shape[:2], POSES[task][1] - 2))
            parts["keypoints"] = np.concatenate([points, seen], axis=2)
        elif task.startswith("segment"):
            grid = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), axis=-1)
            reach = np.abs(grid - (corner + size / 2)[:, None, None]) / (size / 2)[:, None, None]
            parts["masks"] = np.linalg.norm(reach, 2 if task == "segment" else np.inf, axis=-1) <= 1
        elif task == "obb":
            parts = {
                "obb": np.column_stack([corner + size / 2, size, np.full(count, 0.4), *tracks, score, label])
            }
        tensors = {name: torch.tensor(value, dtype=torch.float32) for name, value in parts.items()}
        picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        result = results.Results(picture, "video.mp4", {0: "cat", 1: "dog"}, **tensors)
        result.save_txt(folder / "labels" / f"video_{frame}.txt", save_conf=save_conf)
        expected.append(np.column_stack([label, xyxy, score]))
    return np.concatenate(expected)


def as_read(folder):
    detections = decode(read_detections(folder), CONVENTION)
    return np.column_stack([detections.label, detections.xyxy * ([WIDTH, HEIGHT] * 2), detections.score])


@pytest.mark.parametrize("tracks", TRACKS)
@pytest.mark.parametrize("task", TASKS)
def test_what_the_writer_meant_is_read_and_only_the_confidence_is_rewritten(tmp_path, task, tracks):
    expected = write(tmp_path, task, TRACKS[tracks])
    np.testing.assert_allclose(as_read(tmp_path), expected, atol=1e-3)
    file = read_detections(tmp_path)
    assert file.fixed_box.tolist() == [task != "detect"] * len(expected)
    detections = decode(file, CONVENTION)
    write_detections(tmp_path / "out", file, CONVENTION, [replace(detections, score=detections.score / 2)])
    np.testing.assert_allclose(as_read(tmp_path / "out"), expected * [1, 1, 1, 1, 1, 0.5], atol=1e-3)
    for old, new in zip(file.text.lines, read_detections(tmp_path / "out").text.lines, strict=True):
        assert sum(a != b for a, b in zip(old.split(), new.split(), strict=True)) == 1


@pytest.mark.parametrize("tracks", ["untracked", "tracked"])
@pytest.mark.parametrize("task", ["detect", "segment", "pose 17x2", "pose 17x3", "pose 4x2"])
def test_no_coordinate_or_id_is_taken_for_a_missing_confidence(tmp_path, task, tracks):
    write(tmp_path, task, TRACKS[tracks], save_conf=False)
    with pytest.raises(InputError, match="save_conf=True"):
        read_detections(tmp_path)


@pytest.mark.parametrize("tracks", TRACKS)
def test_rotated_boxes_are_refused(tmp_path, tracks):
    write(tmp_path, "obb", TRACKS[tracks])
    with pytest.raises(InputError, match="rotated"):
        read_detections(tmp_path)


def test_classification_is_refused(tmp_path):
    picture, probs = np.zeros((8, 8, 3), np.uint8), torch.tensor([0.9, 0.1])
    results.Results(picture, "a.jpg", {0: "cat", 1: "dog"}, probs=probs).save_txt(tmp_path / "a.txt")
    with pytest.raises(InputError, match="not a class number followed by coordinates"):
        read_detections(tmp_path)
