import gzip
import json

import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.formats import limits
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats.samples import aligned, changed, fixture_rows, fixture_truth, save


def test_a_file_past_the_size_limit_is_not_read(tmp_path):
    path = save(tmp_path / "huge.json", "[")
    with path.open("r+b") as file:
        file.truncate(limits.MAX_BYTES + 1)  # sparse
    with pytest.raises(InputError, match="limit of 4,096 MiB"):
        read_detections(path)


def test_the_size_limit_holds_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_detections(save(tmp_path / "a.json.gz", gzip.compress(b"[" + b" " * (2 << 20) + b"]")))


def test_gzip_that_expands_absurdly_is_refused_early(tmp_path):
    with pytest.raises(InputError, match="200-fold"):
        read_detections(save(tmp_path / "a.json.gz", gzip.compress(b" " * (1 << 20)) * 100))


def test_json_may_be_nested_a_thousand_deep(tmp_path):
    row = json.dumps(fixture_rows()[0] | {"extra": "here"}).replace('"here"', "[" * 1000 + "]" * 1000)
    assert len(read_detections(save(tmp_path / "a.json", f"[{row}]")).image_ids) == 1


def test_deep_nesting(tmp_path):
    deep = "[" * 1_000_000 + "]" * 1_000_000
    with pytest.raises(InputError, match="nested"):
        read_detections(save(tmp_path / "a.json", f'[{{"extra": {deep}}}]'))
    with pytest.raises(InputError, match="nested"):
        read_ground_truth(save(tmp_path / "b.json", f'{{"info": {deep}}}'))
    with pytest.raises(InputError, match="nested"):
        read_ground_truth(save(tmp_path / "data.yaml", "names:\n" + "- " * 5000 + "a"))


def test_too_many_classes(tmp_path):
    ids = range(limits.MAX_CLASSES + 1)
    with pytest.raises(InputError, match="20,001 classes"):
        read_detections(save(tmp_path / "a.json", [{**fixture_rows()[0], "category_id": id_} for id_ in ids]))
    with pytest.raises(InputError, match="20,001 classes"):
        read_ground_truth(
            save(tmp_path / "b.json", {**fixture_truth(), "categories": [{"id": i} for i in ids]})
        )
    with pytest.raises(InputError, match="1,000,000,000 classes"):
        read_ground_truth(save(tmp_path / "data.yaml", "nc: 1000000000\nval: images"))


def test_too_many_boxes_an_image(tmp_path):
    truth, rows = fixture_truth(), fixture_rows()
    with pytest.raises(InputError, match="20,001 boxes for image 1"):
        aligned(tmp_path, truth, rows + changed(rows[:1] * limits.MAX_BOXES_AN_IMAGE, score=lambda _: 0.1))
    truth["annotations"] *= limits.MAX_BOXES_AN_IMAGE + 1
    with pytest.raises(InputError, match="20,001 boxes for image 1"):
        aligned(tmp_path, truth, rows)
