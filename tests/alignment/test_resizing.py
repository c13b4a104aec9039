"""Boxes that were left in the network's input."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odgcn_cli import load
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.resizing import KINDS, Coordinates, Resize
from tests.formats.samples import aligned, changed, in_layout, save
from tests.formats.scenes import FORMATS, scenes


def fitted(width, height, centred=True, most=np.inf):
    def place(w, h):
        scale = min(width / w, height / h, most)
        return scale, scale, (width - w * scale) / 2 * centred, (height - h * scale) / 2 * centred

    return place


def to_the_stride(w, h):
    scale = 640 / max(w, h)
    return scale, scale, round(640 - w * scale) % 32 / 2, round(640 - h * scale) % 32 / 2


# For an image's width and height, each gives the two scales and the left and top padding.
WAYS = {
    "letterbox:640x640": fitted(640, 640),
    "letterbox:416x416": fitted(416, 416),
    "letterbox:1280x1280": fitted(1280, 1280),
    "letterbox:640x384": fitted(640, 384),
    "letterbox:1000x1000": fitted(1000, 1000),
    "shrink:1024x1024": fitted(1024, 1024, most=1),
    "top-left:640x640": fitted(640, 640, centred=False),
    "top-left:512x512": fitted(512, 512, centred=False),
    "top-left:1088x608": fitted(1088, 608, centred=False),
    "stretch:300x300": lambda w, h: (300 / w, 300 / h, 0, 0),
    "stretch:960x544": lambda w, h: (960 / w, 544 / h, 0, 0),
    "rect:640x640": to_the_stride,
    "shorter:800x1333": lambda w, h: (*[min(800 / min(w, h), 1333 / max(w, h))] * 2, 0, 0),
    "scale:0.5x0.5": lambda w, h: (0.5, 0.5, 0, 0),
}


def resized(truth, rows, way):
    places = {image["id"]: WAYS[way](image["width"], image["height"]) for image in truth["images"]}

    def box(row):
        (x, y, w, h), (sx, sy, left, top) = row["bbox"], places[row["image_id"]]
        return [x * sx + left, y * sy + top, w * sx, h * sy]

    return changed(rows, bbox=box)


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_resizing_is_found_and_undone(reads_as_clean, tmp_path, notes, way):
    reads_as_clean(save(tmp_path / "d.json", resized(*scenes(), way)))
    assert f"--boxes xywh:{way}" in notes.text and len(notes.messages) == 1


@pytest.mark.parametrize("way", ["letterbox:640x640", "top-left:512x512", "stretch:300x300"])
@pytest.mark.parametrize(
    "scene", [{"sizes": ((1920, 1080),)}, {"sizes": ((640, 608),)}, {"images": 8, "objects": 150}], ids=str
)
def test_one_camera_slight_padding_and_dense_scenes(reads_as_clean, tmp_path, way, scene):
    truth, rows = scenes(**scene)
    reads_as_clean(save(tmp_path / "d.json", resized(truth, rows, way)), truth, rows)


@pytest.mark.parametrize("form", ["csv", "by image"])
def test_corners_in_other_formats(reads_as_clean, tmp_path, form):
    reads_as_clean(FORMATS[form](tmp_path, scenes()[0], resized(*scenes(), "letterbox:416x416")))


def test_normalised_by_the_input(reads_as_clean, tmp_path):
    truth, rows = scenes()
    rows = changed(resized(truth, rows, "letterbox:416x416"), bbox=lambda row: [v / 416 for v in row["bbox"]])
    reads_as_clean(save(tmp_path / "d.json", in_layout(truth, rows, "yxyx")))


def test_a_detectors_own_bias_is_no_resizing(tmp_path):
    truth, rows = scenes()
    rows = changed(rows, bbox=lambda row: [row["bbox"][0] + 4, row["bbox"][1] + 4, *row["bbox"][2:]])
    assert aligned(tmp_path, truth, rows).convention.resize is None
    rows = changed(scenes()[1], bbox=lambda row: [1.02 * value for value in row["bbox"]])
    assert aligned(tmp_path, truth, rows).convention.resize is None


def test_the_flag_states_a_resizing_and_is_never_overruled(reads_as_clean, tmp_path, notes):
    truth, rows = scenes(images=1)
    path = save(tmp_path / "d.json", resized(truth, rows, "top-left:512x512"))
    reads_as_clean(path, truth, rows, boxes="xywh:top-left:512")
    result = aligned(tmp_path, scenes()[0], resized(*scenes(), "letterbox:640x640"), boxes="xywh")
    assert result.convention.resize is None and "xywh:letterbox:640x640` fits far better" in notes.text
    with pytest.raises(InputError, match="letterbox:640x640"):
        Stated(boxes="xywh:letterbox:0").resize()


def test_the_ground_truth_in_the_files_coordinates(tmp_path):
    truth, rows = scenes()
    result = aligned(tmp_path, truth, resized(truth, rows, "letterbox:640x640"))
    own = result.in_file_coordinates(result.truth)
    expected = resized(truth, truth["annotations"], "letterbox:640x640")
    np.testing.assert_allclose(own.xywh, [box["bbox"] for box in expected])
    assert own.images.sizes[0].tolist() == [640, 560] and result.coordinates.bounds[0, 1] == 80
    np.testing.assert_allclose(
        result.from_pixels(result.in_pixels(result.detections)).xywh, result.detections.xywh
    )


@given(st.sampled_from(KINDS), st.lists(st.integers(8, 4000), min_size=4, max_size=4), st.booleans())
def test_an_image_lands_on_its_bounds_and_comes_back(kind, sides, normalised):
    coordinates = Coordinates.of(sides[:2], normalised, Resize(kind, *sides[2:]))
    whole, image = np.array([[0.0, 0, *sides[:2]]]), np.array([0])
    there = coordinates.from_pixels(whole, image)
    np.testing.assert_allclose([*there[0, :2], *(there[0, :2] + there[0, 2:])], coordinates.bounds[0])
    np.testing.assert_allclose(coordinates.to_pixels(there, image), whole, atol=1e-6)


def test_train_then_refine_stays_in_the_input(cli, tmp_path):
    truth, rows = scenes(images=150)
    wide = changed(
        rows, bbox=lambda r: np.add(r["bbox"], np.array([-0.08, 0, 0.16, 0]) * r["bbox"][2]).tolist()
    )
    gt, model, out, report = (
        save(tmp_path / "gt.json", truth),
        *(tmp_path / n for n in ("m", "o.json", "r.json")),
    )
    path = save(tmp_path / "d.json", resized(truth, wide, "letterbox:416x416"))
    assert cli("train", path, "--gt", gt, "-o", model, "--json", report).status == 0
    promised = json.loads(report.read_text())
    assert load(model).convention.resize == Resize("letterbox", 416, 416) and promised["gain"]["AP"] > 0.05
    assert cli("refine", path, "--model", model, "-o", out).status == 0
    assert cli("eval", out, "--gt", gt, "--json", report, "--boxes", "xywh:letterbox:416").status == 0
    assert json.loads(report.read_text())["before"]["AP"] == pytest.approx(promised["after"]["AP"], abs=0.002)
