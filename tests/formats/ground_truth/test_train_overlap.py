import os
import shutil

import numpy as np
import pytest
from PIL import Image

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ground_truth import train_overlap
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.ground_truth.train_overlap import without_training_images
from tests.formats.samples import save


def picture(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 200, (8, 8), np.uint8)).resize((64, 64))


def project(root, train="images/train", name="{}.bmp"):
    """Three images in `val`, and three others of the same names and file size in `train`."""
    for split, first in (("val", 0), ("train", 10)):
        (root / "images" / split).mkdir(parents=True)
        for index in range(3):
            path = root / "images" / split / name.format(index)
            picture(first + index).save(path)
            save(root / "labels" / split / f"{path.stem}.txt", f"{index} 0.5 0.5 0.2 0.2")
    return save(root / "data.yaml", f"train: {train}\nval: images/val\nnames: [a, b, c]")


def kept(path, split="val"):
    """The classes of the images that are left, which are also their numbers."""
    truth = without_training_images(read_ground_truth(path, split), path, split)
    assert truth.image.tolist() == list(range(len(truth.images)))
    assert [int(name[0]) for name in truth.images.file_names] == truth.label.tolist()
    return truth.label.tolist()


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_copies_of_training_images_are_left_out(tmp_path, notes, copy):
    path = project(tmp_path)
    copy(tmp_path / "images/val/1.bmp", tmp_path / "images/train/renamed.bmp")
    assert kept(path) == [0, 2]
    assert len(notes.records) == 1 and "1 of the 3 val images" in notes.text


def test_a_list_may_name_images_of_both_and_some_that_are_gone(tmp_path):
    save(tmp_path / "train.txt", "./images/val/0.bmp\n./images/train/1.bmp\n./images/train/gone.bmp")
    assert kept(project(tmp_path, "[train.txt, elsewhere]")) == [1, 2]


@pytest.mark.parametrize("train", ["images/train", "../train/images", "D:/pets/train/images", ""])
def test_a_separate_or_absent_train_split_changes_nothing(tmp_path, notes, monkeypatch, train):
    monkeypatch.setattr(train_overlap, "_digest", lambda path: pytest.fail(f"{path} was read whole"))
    assert kept(project(tmp_path, train)) == [0, 1, 2] and not notes.text


@pytest.mark.parametrize("train", ["images/val", "images"])
def test_a_split_that_was_all_trained_on_is_refused(tmp_path, train):
    with pytest.raises(InputError, match="every image of the val split is also in `train`"):
        kept(project(tmp_path, train))


def test_the_train_split_is_kept_when_it_is_asked_for(tmp_path, notes):
    assert kept(project(tmp_path, "images/val"), "train") == [0, 1, 2] and "memorised" in notes.text


def test_roboflow_s_augmented_copies_are_told_from_namesakes(tmp_path):
    path = project(tmp_path, name="{}_jpg.rf.0a1b.jpg")
    augmented = picture(2).transpose(Image.Transpose.TRANSPOSE).point(lambda value: 1.1 * value + 20)
    augmented.save(tmp_path / "images/train/2_jpg.rf.9f8e.jpg")
    assert kept(path) == [0, 1]
