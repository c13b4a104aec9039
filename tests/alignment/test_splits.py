"""Detections for a split that the user did not name."""

import json

import pytest
from PIL import Image

from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.errors import InputError
from tests.formats.samples import in_layout, save
from tests.formats.scenes import NAMES, by_image, scenes

TRUTH, ROWS = scenes(images=90, sizes=((64, 48),))
IDS = [image["id"] for image in TRUTH["images"]]
SPLITS = {"val": IDS[:30], "test": IDS[30:60], "train": IDS[60:]}


def project(folder, stem, splits=SPLITS):
    """A data.yaml, and a file of detections for each split."""
    labels = by_image(in_layout(TRUTH, TRUTH["annotations"], "cxcywh", normalised=True))
    for split, ids in splits.items():
        (folder / split / "images").mkdir(parents=True)
        rows = []
        for place, id_ in enumerate(ids):
            name = stem.format(split=split, place=place)
            Image.new("L", (64, 48), id_ % 256).save(folder / split / "images" / f"{name}.png")
            lines = (" ".join(map(str, [box["category_id"], *box["bbox"]])) for box in labels[id_])
            save(folder / split / "labels" / f"{name}.txt", "\n".join(lines))
            rows += [{**row, "image_id": name} for row in by_image(ROWS)[id_]]
        save(folder / f"{split}.json", rows)
    return save(folder / "data.yaml", {"names": NAMES, **{split: f"{split}/images" for split in SPLITS}})


@pytest.mark.parametrize("stem", ["{split}_{place}", "{place:04d}"], ids=["own names", "the same names"])
def test_the_split_that_fits_is_used(tmp_path, notes, stem):
    config = project(tmp_path, stem)
    for split in SPLITS:
        notes.clear()
        result = read_aligned(tmp_path / f"{split}.json", config)
        assert (result.split, result.truth.images.folder.parent.name) == (split, split)
        assert len(result.detections) == 180 and len(notes.messages) == (split != "val")


def test_a_named_split_is_never_overruled(tmp_path):
    with pytest.raises(InputError, match="--split"):
        read_aligned(tmp_path / "test.json", project(tmp_path, "{split}_{place}"), "val")


def test_the_other_splits_need_not_be_there(tmp_path):
    config = project(tmp_path, "{place}", {"test": SPLITS["test"]})
    assert read_aligned(tmp_path / "test.json", config).split == "test"


def test_eval_and_train_both_find_it(cli, tmp_path):
    config, report = project(tmp_path, "{split}_{place}"), tmp_path / "report.json"
    figures = []
    for command in (["eval", "--split", "test"], ["eval"], ["train", "-o", tmp_path / "model"]):
        assert cli(*command, tmp_path / "test.json", "--gt", config, "--json", report).status == 0
        figures.append(json.loads(report.read_text())["before"]["AP"])
    assert figures == [pytest.approx(figures[0])] * 3 and figures[0] > 0.3
