import json

import numpy as np
import pytest

from odgcn_cli.formats.detections.file_convention import FileConvention, convert
from odgcn_cli.formats.detections.new_rows import write_new_rows
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.structures import Detections, Images

IMAGES = Images((7, 9), (None, None), np.ones((2, 2)))
CONVENTION = FileConvention((5, 3, None), ("a", "b", "c"), layout="xyxy", scores="percent")
ROWS = Detections.of(
    [0, 1], [1, 0], [[1, 2, 3, 4], [5, 6, 7, 8]], [0.5, 0.25], [[1, 2], [0, -1]], [[0.5, 0.1], [0.25, 0]]
)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl.gz", "a.csv", "a.zip"])
def test_new_rows_are_read_back(name, tmp_path):
    write_new_rows(tmp_path / name, [ROWS[:1], ROWS[:0], ROWS[1:]], IMAGES, CONVENTION)
    back = convert(read_detections(tmp_path / name), CONVENTION)
    for column in ("image", "label", "xywh", "score"):
        assert np.array_equal(getattr(back, column), getattr(ROWS, column))


def test_what_a_row_holds(tmp_path):
    path, row = (
        tmp_path / "a.json",
        {"image_id": 7, "category_id": 3, "category_name": "b", "bbox": [1, 2, 4, 6]},
    )
    write_new_rows(path, [ROWS], IMAGES, CONVENTION)
    assert json.loads(path.read_text())[0] == row | {"score": 50, "class_scores": {"3": 0.5}}
    write_new_rows(path, [ROWS], IMAGES, CONVENTION, class_scores=False, probabilities=True)
    assert json.loads(path.read_text())[0] == row | {"score": 0.5}
    with pytest.raises(ValueError, match="no id"):
        write_new_rows(path, [Detections.of([0], [-1], [0, 0, 1, 1], [1])], IMAGES, CONVENTION)
