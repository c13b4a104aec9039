import io
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

from odgcn_cli.alignment.aligned import align
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats.samples import fixture_rows, in_layout, ranks, save

LABELS = {"a": "0 0.25 0.3 0.3 0.4\n", "b": "1 0.6 0.3 0.2 0.2\n"}
BOXES = [row["bbox"] for row in fixture_rows()]


@cache
def blank(width, height):
    buffer = io.BytesIO()
    Image.new("1", (width, height)).save(buffer, "PNG")
    return buffer.getvalue()


def dataset(root, config="val: images/val\nnames: [cat, dog]", labels=LABELS, layout="{}/val"):
    for stem, text in labels.items():
        save(root / layout.format("images") / f"{stem}.png", blank(100, 100))
        if text is not None:
            save(root / layout.format("labels") / f"{stem}.txt", text)
    return save(root / "data.yaml", config)


def predictions(folder, **files):
    for stem, text in (files or {"a": "0 0.25 0.3 0.3 0.4 0.9\n", "b": "1 0.6 0.3 0.2 0.2 0.8\n"}).items():
        save(folder / f"{stem}.txt", text)
    return folder


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("val: images/val\nnames: [cat, dog]", "{}/val"),
        ("val: images/val\nnames: {1: dog, 0: cat}", "{}/val"),
        ("val: images\\val\ntest:\nnames:\n  0: cat\n  1: dog", "{}/val"),
        ("val: ../valid/images\nnc: 2\nnames: ['cat', 'dog']", "valid/{}"),
        ("path: sets/pets\nval: images\nnames: [cat, dog]", "sets/pets/{}"),
        ("path: /on/another/machine\nval: images/val\nnames: [cat, dog]", "{}/val"),
        ("val: images/2024/images\nnames: [cat, dog]", "images/2024/{}"),
        ("val: both.txt\nnames: [cat, dog]", "{}/val"),
        ("val: [first.txt, images/val]\nnames: [cat, dog]", "{}/val"),
    ],
)
def test_ways_to_write_a_data_yaml(tmp_path, config, layout):
    save(tmp_path / "both.txt", f"./images/val/a.png\r\n\r\n{tmp_path}/images/val/b.png\r\n")
    save(tmp_path / "first.txt", "images/val/a.png")
    truth = read_ground_truth(dataset(tmp_path, config, layout=layout))
    assert (truth.classes.ids, truth.classes.names, truth.label.tolist()) == ((0, 1), ("cat", "dog"), [0, 1])
    np.testing.assert_allclose(truth.xywh, BOXES)
    assert [(truth.images.folder / name).is_file() for name in truth.images.file_names] == [True, True]


def test_names_stay_as_written(tmp_path):
    truth = read_ground_truth(dataset(tmp_path, "val: images/val\nnames: [no, 010, 猫]"))
    assert truth.classes.names == ("no", "010", "猫")


def test_stray_spaces_are_no_part_of_a_name(tmp_path):
    truth = read_ground_truth(dataset(tmp_path, "val: images/val\nnames: [tabby\xa0cat, ' dog ']"))
    assert truth.classes.names == ("tabby cat", "dog")


def test_a_missing_or_empty_label_file_is_a_background_image(tmp_path):
    truth = read_ground_truth(dataset(tmp_path, labels={**LABELS, "c": None, "d": "", "e": "\n"}))
    assert (len(truth.images), len(truth)) == (5, 2)


def test_polygons_and_poses_give_their_boxes(tmp_path):
    polygon = dataset(tmp_path / "1", labels={**LABELS, "a": "0 0.1 0.1 0.4 0.2 0.2 0.5"})
    config = "val: images/val\nnames: [cat, dog]\nkpt_shape: [2, 2]"
    pose = dataset(
        tmp_path / "2", config, {stem: text.strip() + " 0.9 0.9 0 0" for stem, text in LABELS.items()}
    )
    for path in (polygon, pose):
        np.testing.assert_allclose(read_ground_truth(path).xywh, BOXES)


def test_sizes_are_taken_after_exif_rotation(tmp_path):
    path = dataset(tmp_path, labels={"a": LABELS["a"]})
    (tmp_path / "images/val/a.png").unlink()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "images/val/a.jpg", exif=exif)
    np.testing.assert_allclose(read_ground_truth(path).xywh, [[10, 20, 30, 80]])


def test_a_download_key_is_never_run(tmp_path):
    script = f"download: |\n  open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(InputError, match="nothing is downloaded"):
        read_ground_truth(save(tmp_path / "data.yaml", f"val: absent\nnames: [cat]\n{script}"))
    assert not (tmp_path / "ran").exists()


def test_an_unreadable_image_is_named_and_left_out(tmp_path, notes):
    path = dataset(tmp_path)
    save(tmp_path / "images/val/c.png", "not a picture")
    assert read_ground_truth(path).images.ids == ("a", "b") and "c.png" in notes.text


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2"),
        ("0 25 30 30 40", "not normalised"),
        ("0 0.5 0.5 0.1 0.1 0.9", "detections, not labels"),
        ("0 0,5 0,5 0,1 0,1", "line 1"),
        ("0 0.5 0.5 nan 0.1", "not finite"),
    ],
)
def test_bad_labels(tmp_path, label, cause):
    with pytest.raises(InputError, match=cause):
        read_ground_truth(dataset(tmp_path, labels={"a": label}))


def test_a_missing_split_lists_those_there_are(tmp_path):
    with pytest.raises(InputError, match=r"no 'test' split \(it has: val\)"):
        read_ground_truth(dataset(tmp_path), "test")


def test_a_folder_of_predictions_against_a_data_yaml(evaluate, tmp_path):
    predictions(tmp_path / "predict" / "labels")
    outcome = evaluate(dataset(tmp_path), tmp_path / "predict")
    assert outcome.figures["AP"] == pytest.approx(1) and not outcome.err


def test_predictions_without_confidences(refusal, tmp_path):
    assert "save_conf=True" in refusal(dataset(tmp_path), tmp_path / "labels/val")


def test_rotated_predictions(tmp_path):
    with pytest.raises(InputError, match="rotated"):
        read_detections(predictions(tmp_path, a="0 0.1 0.1 0.4 0.2 0.3 0.5 0.0 0.4 0.9"))


@pytest.mark.parametrize(
    ("line", "keeps_box"),
    [
        ("0 0.25 0.3 0.3 0.4 0.9", False),
        ("0 0.25 0.3 0.3 0.4 0.9 17", False),
        ("0 0.25 0.3 0.3 0.4 0.2 0.2 0.7 0.9", True),
        ("0 0.1 0.1 0.4 0.2 0.2 0.5 0.9", True),
    ],
    ids=["box", "track", "pose", "outline"],
)
def test_a_folder_comes_back_as_a_folder(tmp_path, line, keeps_box):
    file = read_detections(predictions(tmp_path / "in", a=line, b=""))
    result = align(file, read_ground_truth(dataset(tmp_path)))
    np.testing.assert_allclose(result.in_pixels(result.detections).xywh, BOXES[:1])
    detections = decode(file, result.convention)
    refined = replace(
        detections, score=detections.score / 2, label=detections.label + 1, xywh=np.array([[0, 0, 0.5, 1]])
    )
    write_detections(tmp_path / "out", file, result.convention, [refined])
    expected = "1" + line[1:].replace("0.9", "0.45")
    expected = expected if keeps_box else expected.replace("0.25 0.3 0.3 0.4", "0.25 0.5 0.5 1.0")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {
        "a.txt": expected + "\n",
        "b.txt": "",
    }


def test_a_folder_is_never_written_over_and_can_become_json(tmp_path):
    file = read_detections(predictions(tmp_path / "in"))
    convention = align(file, read_ground_truth(dataset(tmp_path))).convention
    for taken in (tmp_path / "in", tmp_path / "in/a.txt"):
        with pytest.raises(InputError, match="exists"):
            write_detections(taken, file, convention, [decode(file, convention)])
    write_detections(tmp_path / "out.json", file, convention, [decode(file, convention)])
    first = {"image_id": "a", "category_id": 0, "bbox": [0.25, 0.3, 0.3, 0.4], "score": 0.9}
    assert json.loads((tmp_path / "out.json").read_text())[0] == first


def as_text_files(folder, truth, rows):
    lines, index = {}, ranks(truth)
    for row in in_layout(truth, rows, "cxcywh", normalised=True):
        numbers = [index[row["category_id"]], *row["bbox"], *([row["score"]] if "score" in row else [])]
        lines.setdefault(row["image_id"], []).append(" ".join(map(str, numbers)))
    for id_, text in lines.items():
        save(folder / f"{id_:012d}.txt", "\n".join(text))
    return folder


def test_real_boxes_in_yolo_form_give_the_ap_of_coco_json(evaluate, tmp_path, coco):
    truth, rows = coco
    truth = {
        **truth,
        "annotations": [box for box in truth["annotations"] if not box["iscrowd"]],
    }  # YOLO has none
    for image in truth["images"]:
        save(tmp_path / "images" / f"{image['id']:012d}.png", blank(image["width"], image["height"]))
    as_text_files(tmp_path / "labels", truth, truth["annotations"])
    config = save(
        tmp_path / "data.yaml", {"val": "images", "names": [c["name"] for c in truth["categories"]]}
    )
    expected = evaluate(truth, rows).figures["AP"]
    assert evaluate(config, rows).figures["AP"] == pytest.approx(expected, abs=1e-6)
    folder = as_text_files(tmp_path / "predict", truth, rows)
    assert evaluate(truth, folder).figures["AP"] == pytest.approx(expected, abs=1e-5)
