from xml.etree import ElementTree

import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats.ground_truth.test_yolo import blank, predictions
from tests.formats.samples import fixture_rows, save


def box(corners):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    return "<bndbox>" + "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags) + "</bndbox>"


def thing(name, corners, inside=""):
    return f"<object>{inside}<name>{name}</name>{box(corners)}</object>"


def voc(folder, **objects):
    for stem, content in objects.items():
        size = "<size><width>100</width><height>100</height></size>"
        save(folder / f"{stem}.xml", f"<annotation><filename>old.jpg</filename>{size}{content}</annotation>")
    return folder


def test_corners_count_from_1_are_inclusive_and_may_be_decimals(tmp_path):
    truth = read_ground_truth(
        voc(tmp_path, a=thing("cat", (11, 11, 40, 50)), b=thing("cat", (1.5, 1, 2.75, 1)))
    )
    assert truth.xywh.tolist() == [[10, 10, 30, 40], [0.5, 0, 2.25, 1]]


def test_difficult_objects_are_ignored_and_parts_are_not_objects(evaluate, tmp_path):
    head = f"<part><name>head</name>{box((12, 12, 20, 20))}</part>"
    difficult = thing("person", (1, 61, 30, 90), "<difficult>1</difficult>")
    folder = voc(
        tmp_path / "xml",
        a=thing("cat", (11, 11, 40, 50)),
        b=thing("person", (51, 21, 70, 40), head) + difficult,
    )
    assert read_ground_truth(folder).classes.names == ("cat", "person")
    rows = [{**row, "image_id": f"{stem}.jpg"} for row, stem in zip(fixture_rows(), "ab", strict=True)]
    on_difficult = {**rows[1], "bbox": [0, 60, 30, 30], "score": 0.99}
    for each in (rows, [*rows, on_difficult]):
        assert evaluate(folder, each).figures["AP"] == pytest.approx(1)


def test_a_devkit_folder_says_where_its_images_are(tmp_path):
    voc(tmp_path / "Annotations", a=thing("cat", (1, 1, 2, 2)))
    save(tmp_path / "JPEGImages/a.jpg", "")
    images = read_ground_truth(tmp_path).images
    assert (images.folder, images.file_names) == (tmp_path / "JPEGImages", ("a.jpg",))


@pytest.mark.parametrize(
    ("typed", "names", "labels"),
    [
        (["Person", "Person", "person", "cat"], ("cat", "person"), [1, 1, 1, 0]),
        (["Cat", "person", "Person", "Dog"], ("Cat", "Dog", "Person"), [0, 2, 2, 1]),
        (["hard hat", "hard_hat", "HARD-HAT", "hard hat"], ("hard hat",), [0, 0, 0, 0]),
        (["a", "A", "Kb", "kb"], ("A", "Kb", "a", "kb"), [2, 0, 1, 3]),
    ],
)
def test_a_class_typed_in_several_ways_is_one_class(tmp_path, notes, typed, names, labels):
    truth = read_ground_truth(voc(tmp_path, a="".join(thing(name, (1, 1, 5, 5)) for name in typed)))
    assert (truth.classes.names, truth.label.tolist()) == (names, labels)
    assert ("Reading the class" in notes.text) == (len(names) < 4)


@pytest.mark.parametrize("pictures", ["JPEGImages", "images", "Annotations", "."])
@pytest.mark.parametrize("size", ["<size><width>0</width><height>0</height></size>", ""])
def test_a_missing_size_is_taken_from_the_image(evaluate, tmp_path, pictures, size):
    for stem, content in {"a": thing("cat", (21, 11, 80, 50)), "b": thing("dog", (101, 21, 140, 40))}.items():
        save(tmp_path / f"set/Annotations/{stem}.xml", f"<annotation>{size}{content}</annotation>")
        save(tmp_path / "set" / pictures / f"{stem}.png", blank(200, 100))
    outcome = evaluate(tmp_path / "set", predictions(tmp_path / "predict"), "--class-ids", "from0")
    assert outcome.figures["AP"] == pytest.approx(1)


def test_the_real_sample(data):
    roots = [ElementTree.parse(file).getroot() for file in (data / "formats/voc-xml").glob("*.xml")]
    truth = read_ground_truth(data / "formats/voc-xml")
    assert (len(truth.images), len(truth.classes)) == (len(roots), 20)
    assert len(truth) == sum(len(root.findall("object")) for root in roots)
    assert truth.crowd.sum() == sum(tag.text == "1" for root in roots for tag in root.iter("difficult")) > 0
    assert (truth.images.ids[0], truth.xywh[0].tolist()) == ("2007_000027", [173, 100, 176, 251])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<annotation><object>", "cut off"),
        (f"<annotation>{thing('cat', (1, 1, '', 5))}</annotation>", "xmax"),
        (f"<annotation>{thing('cat', (9, 1, 2, 5))}</annotation>", "negative size"),
        ("<annotation><object><robndbox/></object></annotation>", "rotated"),
        ("<annotations><image/></annotations>", "CVAT"),
    ],
)
def test_bad_files(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_ground_truth(save(tmp_path / "a.xml", text).parent)
