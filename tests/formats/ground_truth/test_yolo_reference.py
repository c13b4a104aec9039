"""A data.yaml gives the images and boxes that Ultralytics' own loader does, and is found where that fails."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats.ground_truth.test_yolo import BOXES, LABELS, blank, dataset, predictions
from tests.formats.samples import fixture_rows, fixture_truth, save

NAMES = "names: [cat, dog]"
POLYGONS = ("0 0.1 0.1 0.4 0.2 0.2 0.5", "0 0.1 0.1 0.4 0.1 0.4 0.5 0.1 0.5")  # with one box around both
# For each task: more of the data.yaml, and two lines of labels.
TASKS = {
    "detect": ("detect", "", ("0 0.25 0.3 0.3 0.4", "1 0.6 0.3 0.2 0.2")),
    "detect from polygons": ("detect", "", POLYGONS),
    "segment": ("segment", "", POLYGONS),
    "obb": ("obb", "", ("0 0.2 0.1 0.5 0.2 0.4 0.5 0.1 0.4", "1 0.1 0.1 0.4 0.1 0.4 0.5 0.1 0.5")),
    "pose": ("pose", "kpt_shape: [1, 3]", ("0 0.25 0.3 0.3 0.4 0.2 0.2 2", "0 0.25 0.3 0.3 0.4 -1 9 0")),
    "pose in 2": (
        "pose",
        "kpt_shape: [2, 2]",
        ("0 0.25 0.3 0.3 0.4 0.2 0.2 0 0", "1 0.6 0.3 0.2 0.2 0 0 1 1"),
    ),
}


@pytest.fixture
def compare(monkeypatch, tmp_path):
    """Assert that both read the same, and return the images' stems."""
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "SETTINGS", {**utils.SETTINGS, "datasets_dir": str(tmp_path / "store")})
    save(tmp_path / "config/Ultralytics/settings.json", {"datasets_dir": str(tmp_path / "store")})
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "config"))

    def run(path, task="detect"):
        truth, data = read_ground_truth(path), utils.check_det_dataset(str(path), autodownload=False)
        loaded = YOLODataset(img_path=data["val"], data=data, task=task, augment=False).labels
        theirs = {Path(each["im_file"]).resolve(): each for each in loaded}
        ours = [(truth.images.folder / name).resolve() for name in truth.images.file_names]
        assert sorted(ours) == sorted(Path(each["im_file"]).resolve() for each in loaded)
        for image, file in enumerate(ours):
            own, size, other = truth[truth.image == image], truth.images.sizes[image], theirs[file]
            assert tuple(size[::-1]) == other["shape"]
            cxcywh = np.hstack([own.xywh[:, :2] + own.xywh[:, 2:] / 2, own.xywh[:, 2:]]) / np.tile(size, 2)
            tables = np.column_stack([own.label, cxcywh]), np.hstack([other["cls"], other["bboxes"]])
            mine, expected = (sorted(table.astype(float).round(5).tolist()) for table in tables)
            assert mine == expected, file
        return {file.stem for file in ours}

    return run


def test_a_byte_order_mark_is_read_though_ultralytics_drops_its_image(tmp_path):
    path = dataset(tmp_path, f"val: images/val\n{NAMES}", {"a": "\ufeff1 0.5 0.5 0.2 0.2\n"})
    assert read_ground_truth(path).label.tolist() == [1]


@pytest.mark.parametrize("kind", TASKS)
def test_every_task_with_every_fault(compare, tmp_path, notes, kind):
    task, more, (first, second) = TASKS[kind]
    words = first.split()
    good = {
        "plain": f"{first}\n{second}\n",
        "twice": f"{first}\n{second}\n{first.replace('0.4', '0.40')}\n{second}",
        "windows": f"{first} \r\n\r\n{second.replace(' ', chr(9))}\r\n",
        "float.class": "0.0" + first[1:],
        "empty": "",
        "absent": None,
    }
    bad = {
        "class": f"{first}\n2{second[1:]}",
        "fraction": "0.5" + first[1:],
        "negative class": "-1" + first[1:],
        "pixels": " ".join(["0", *(str(100 * float(word)) for word in words[1:])]),
        "outside": " ".join(["0", *["1.2"] * (len(words) - 1)]),
        "score": first + " 0.9",
        "name": "cat" + first[1:],
        "nan": " ".join(["0", "nan", *words[2:]]),
        "short": "0 0.5 0.5",
        "mixed": f"{POLYGONS[0]}\n{LABELS['a']}",
    }
    path = dataset(tmp_path, f"train: images/val\nval: images/val\n{NAMES}\n{more}", good | bad)
    images = tmp_path / "images/val"
    save(images / "wide.PNG", blank(200, 50))
    save(tmp_path / "labels/val/wide.txt", first)
    save(images / "tiny.png", blank(9, 100))
    for hidden in (".ipynb_checkpoints/plain-checkpoint.png", "._plain.png"):
        save(images / hidden, blank(100, 100))
    assert compare(path, task) == {*good, "wide"}
    assert "Left out 11 of the 18 images" in notes.text and "2 label lines repeat" in notes.text


@pytest.mark.parametrize(
    ("config", "links"),
    [
        ("val: images/val", {"images/val/more": "images/val", "labels/val/more": "labels/val"}),
        ("val: images/val", {"images/val": "images/val"}),
        ("val: valid/images", {"valid/images": "images/val"}),
        ("val: all/images", {"all": "."}),
        ("val: list.txt", {"list.txt": "list.txt"}),
        (
            "val: images/val",
            {
                f"{a}/val/{s}.{b}": f"{a}/val/{s}.{b}"
                for s in "ab"
                for a, b in (("images", "png"), ("labels", "txt"))
            },
        ),
        ("path: pets\nval: images/val", {}),
        ("path: ../store/pets\nval: [images/val]", {}),
    ],
    ids=[
        "subfolder",
        "split",
        "renamed split",
        "root",
        "list",
        "files",
        "datasets_dir",
        "above datasets_dir",
    ],
)
def test_links_and_the_datasets_folder(compare, tmp_path, config, links):
    store, project = tmp_path / "store/pets", tmp_path / "work/project"
    dataset(store)
    save(store / "list.txt", "./images/val/a.png\n./images/val/b.png\n./data.yaml\n")
    for link, target in links.items():
        (project / link).parent.mkdir(parents=True, exist_ok=True)
        (project / link).symlink_to(store / target)
    path = save(project / "data.yaml", f"train: unused\n{config}\n{NAMES}")
    assert compare(path) == {"a", "b"}
    np.testing.assert_allclose(read_ground_truth(path).xywh, BOXES)


def test_a_link_to_a_folder_above_is_followed_once_and_labels_may_lie_beside_a_link(tmp_path):
    path = dataset(tmp_path)
    shutil.move(tmp_path / "images/val", tmp_path / "photos")
    (tmp_path / "images/val").symlink_to(tmp_path / "photos")
    (tmp_path / "photos/again").symlink_to(tmp_path / "photos")
    np.testing.assert_allclose(read_ground_truth(path).xywh, BOXES)


def test_case_counts_as_little_as_on_windows(tmp_path):
    path = dataset(tmp_path, f"val: valid/images\n{NAMES}", layout="Valid/{}")
    for old, new in [
        ("labels/a.txt", "labels/a.TXT"),
        ("labels/b.txt", "labels/B.txt"),
        ("labels", "Labels"),
        ("images", "Images"),
    ]:
        (tmp_path / "Valid" / old).rename(tmp_path / "Valid" / new)
    np.testing.assert_allclose(read_ground_truth(path).xywh, BOXES)


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("val: D:/work/pets/test/images", "test/{}"),
        ("val: C:\\Users\\me\\pets\\valid\\images\\", "valid/{}"),
        ("val: /root/runs/pets/test", "test/{}"),
        ("val: /content/drive/My Drive/pets/images/val", "pets/{}/val"),
        ("val: ../../input/pets/images", "{}"),
        ("path: /kaggle/input/pets\nval: images/val", "pets/{}/val"),
        ("val: /home/me/pets/list.txt", "{}/val"),
    ],
)
def test_the_author_s_paths_are_found_beside_the_file(tmp_path, notes, config, layout):
    save(tmp_path / "list.txt", "/home/me/pets/images/val/a.png\nD:\\pets\\images\\val\\b.png")
    truth = read_ground_truth(dataset(tmp_path, f"{config}\n{NAMES}", layout=layout))
    np.testing.assert_allclose(truth.xywh, BOXES)
    assert notes.text.count("is not there") == 1


@pytest.mark.parametrize(
    "config", ["val: D:/pets/test/images", "train: /pets/day/images\nval: /pets/night/images"]
)
def test_another_split_is_never_taken_for_a_missing_one(tmp_path, config):
    with pytest.raises(InputError, match="is not at"):
        read_ground_truth(dataset(tmp_path, f"{config}\n{NAMES}", layout="{}"))


def test_a_folder_s_only_yaml_file_may_have_any_name(tmp_path):
    dataset(tmp_path).rename(tmp_path / "pets.yml")
    np.testing.assert_allclose(read_ground_truth(tmp_path).xywh, BOXES)


def test_the_reports_say_why_yolo_val_differs(evaluate, tmp_path):
    page = tmp_path / "report.html"
    assert "yolo val" in evaluate(dataset(tmp_path), predictions(tmp_path / "out"), "--html", page).out
    assert "yolo val" in page.read_text("utf-8")
    assert "yolo val" not in evaluate(fixture_truth(), fixture_rows()).out
