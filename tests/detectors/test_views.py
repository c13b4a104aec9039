import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from odgcn_cli.api.budget import Option, candidates, cost_of, frontier, search
from odgcn_cli.api.thresholds import by_class, parse
from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.byproducts import as_columns, describe, with_edges
from odgcn_cli.detectors.interface import Detector, ImageDetections
from odgcn_cli.detectors.settings import DetectorSettings, View
from odgcn_cli.detectors.views import tile_corners, viewed
from odgcn_cli.errors import InputError


class Bright(Detector):
    """Finds the box around all that is not black."""

    settings = DetectorSettings(family="ultralytics", spec="bright", size=640)
    device = torch.device("cpu")

    def prepare(self, image):
        return torch.from_numpy(np.array(image))

    def detect(self, batch, sizes):
        boxes = [Image.fromarray(pixels.numpy()).getbbox() for pixels in batch]
        tables = [torch.tensor([[*box, 0.9, 0]] if box else []).reshape(-1, 6) for box in boxes]
        return [
            ImageDetections.of(size, t[:, :4], t[:, 4], t[:, 5], t[:, 4:5])
            for size, t in zip(sizes, tables, strict=True)
        ]


@pytest.mark.parametrize("view", [View("mirrored"), View("upside down"), View("mirrored", tiles=2)], ids=str)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 190), st.integers(0, 110))
def test_a_view_gives_one_box_where_the_object_is(view, x, y):
    image = Image.new("RGB", (200, 120))
    image.paste("white", (x, y, x + 10, y + 7))
    assert detect_picture(viewed(Bright(), view), image).xyxy == [[x, y, x + 10, y + 7]]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 8))
def test_tiles_are_equal_and_cover_the_image(width, height, across):
    tiles, covered = tile_corners((width, height), across), np.zeros((height, width), bool)
    for x1, y1, x2, y2 in tiles:
        covered[y1:y2, x1:x2] = True
    assert covered.all() and (tiles >= 0).all() and (tiles[:, 2:] <= (width, height)).all()
    assert len(np.unique(tiles[:, 2:] - tiles[:, :2], axis=0)) == 1


def test_byproducts_say_where_the_suppressed_boxes_lay_and_survive_a_mirror():
    xyxy = np.array([[10.0, 0, 20, 10], [10, 0, 22, 10], [50, 0, 60, 10]])
    scores, first = np.array([[0.6], [0.2], [0.9]], np.float32), np.array([0])
    bins = np.random.default_rng(0).normal(size=(1, 4, 16)).astype(np.float32)
    table = describe(xyxy, scores, first, first, bins)
    columns = as_columns(table)
    np.testing.assert_allclose(columns["suppressed_70_offset"], [[0, 0, 0.05, 0]], atol=1e-4)
    assert columns["suppressed_70_count"] > 0 == columns["suppressed_85_count"]
    swap = [2, 1, 0, 3]
    mirrored = describe(xyxy[:, swap] * (-1, 1, -1, 1), scores, first, first, bins[:, swap])
    np.testing.assert_array_equal(with_edges(mirrored, swap), table)


def test_two_cheap_views_beat_a_dear_one_and_one_that_hurts_is_left_out():
    costs, gains = {1: 1.0, 2: 0.6, 3: 0.3, 4: 0.1}, {1: 0.03, 2: 0.025, 3: 0.015, 4: -0.01}
    options = [Option(View(size=size), cost) for size, cost in costs.items()]
    plans = search(options, 2, lambda plan: sum(gains[option.view.size] for option in plan))
    assert {option.view.size for option in frontier(plans)[-1]} == {2, 3}
    assert max(map(cost_of, plans)) <= 2


def test_a_fixed_size_can_be_mirrored_and_only_large_images_are_tiled():
    small, large = ([str(o) for o in candidates(Bright(), np.array([[side, 480.0]]))] for side in (640, 1920))
    assert small == ["mirrored", "upside down"]
    assert large == [*small, "2 x 2 tiles", "3 x 3 tiles"]


def test_thresholds_by_class():
    assert by_class(parse("cat=0.4, 0.25"), ["dog", "cat"]).tolist() == [0.25, 0.4, 0.25]
    for text, cause in [
        ("cow=0.4,0.2", "names"),
        ("cat=0.4", "leaves out"),
        ("nan", "0 to 1"),
        ("a", "takes"),
    ]:
        with pytest.raises(InputError, match=cause):
            by_class(parse(text), ["dog", "cat"])
