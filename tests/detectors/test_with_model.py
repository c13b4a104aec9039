import json

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def truth(tiny, pictures, tmp_path, detect):
    """Forty images, labelled with every other one of the detector's best boxes, in ids from 101."""
    for number in range(7, 41):
        Image.open(pictures / f"{number % 6 + 1}.png").rotate(number * 9).save(pictures / f"{number}.png")
    rows = detect(tiny, pictures, "--max-boxes", 6)
    names = ["person", "motorcycle", "couch", "unicorn", "cup", "tv", "kite"]
    sizes = {number: Image.open(pictures / f"{number}.png").size for number in range(1, 41)}
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": w, "height": h} for n, (w, h) in sizes.items()
        ],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names, 101)],
        "annotations": [
            {
                "id": id_,
                "image_id": row["image_id"],
                "category_id": row["category_id"] + 101,
                "bbox": row["bbox"],
            }
            for id_, row in enumerate(rows[::2], 1)
        ],
    }
    (tmp_path / "gt.json").write_text(json.dumps(content))
    return tmp_path / "gt.json"


@pytest.fixture
def refine(cli, tmp_path):
    def run(rows, model, *flags):
        (tmp_path / "raw.json").write_text(json.dumps(rows))
        outcome = cli(
            "refine", tmp_path / "raw.json", "--model", model, "-o", tmp_path / "refined.json", *flags
        )
        assert outcome.status == 0, outcome.err
        return json.loads((tmp_path / "refined.json").read_text())

    return run


def test_a_model_brings_its_detector_settings_and_ids(
    cli, tiny, yolo_weights, pictures, truth, tmp_path, detect, refine
):
    model, settings = tmp_path / "m.odgcn", ["--floor", 0.002, "--max-boxes", 6, "--size", 64]
    training = ["--gt", truth, "--images", pictures, "--method", "odgcn", "-o", model]
    assert cli("train", tiny, *training, *settings, "--detector-iou", 0.5).status == 0
    raw = detect(tiny, pictures, "--gt", truth, *settings, "--nms-iou", 0.5)
    assert detect(pictures, "--model", model) == refine(raw, model) != raw
    assert "fitted" not in detect.err

    old = np.median([row["score"] for row in raw])
    cut = detect(tiny, pictures, "--model", model, "--threshold", old)
    assert cut == refine(raw, model, "--threshold", old) and len(cut) < len(refine(raw, model))

    detect(yolo_weights("yolov8n", seed=1), pictures / "1.png", "--model", model, "--size", 96)
    assert "fitted on other weights" in detect.err and "--size 64, and this run has 96" in detect.err


def test_a_model_from_a_file_gets_rows_as_that_file_had_them(
    cli, tiny, pictures, truth, tmp_path, detect, refused, refine
):
    rows = detect(tiny, pictures, "--max-boxes", 6)
    for row in rows:
        (x, y, w, h), size = row["bbox"], Image.open(pictures / row["file_name"]).size
        row["bbox"], row["score"] = (np.array([x, y, x + w, y + h]) / (size * 2)).tolist(), 100 * row["score"]
        del row["category_name"]
    (tmp_path / "theirs.json").write_text(json.dumps(rows))
    model, stated = (
        tmp_path / "m.odgcn",
        ["--boxes", "xyxy-normalised", "--score-scale", "percent", "--class-ids", "from0"],
    )
    assert (
        cli(
            "train", tmp_path / "theirs.json", "--gt", truth, "--method", "odgcn", "-o", model, *stated
        ).status
        == 0
    )

    assert "name the detector" in refused(pictures, "--model", model)
    found, expected = detect(tiny, pictures, "--model", model, "--max-boxes", 6), refine(rows, model)
    assert "has no settings" in detect.err
    assert [row["category_id"] for row in found] == [row["category_id"] for row in expected]
    for key in ("bbox", "score"):
        np.testing.assert_allclose([row[key] for row in found], [row[key] for row in expected], atol=1e-6)
