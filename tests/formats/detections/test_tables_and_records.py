"""CSV, and JSON that is arranged by image: reading them, and writing them back."""

import csv
import json
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention, decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections
from tests.formats.samples import changed, in_layout, save
from tests.formats.scenes import FORMATS, NAMES, by_image, corners, lists, scenes, table

TRUTH, ROWS = scenes()
GROUPS = by_image(ROWS)
PLAIN = FileConvention((0, 1, 2), NAMES)


def picture(id_):
    return f"{id_:012d}.jpg"


def centred(row):
    return in_layout(TRUTH, [row], "cxcywh")[0]["bbox"]


def as_is(row):
    return [row["image_id"], row["category_id"], *row["bbox"], row["score"]]


def named(row):
    return [picture(row["image_id"]), NAMES[row["category_id"]], *corners(row), row["score"]]


HEADERS = {
    "image_id,category_id,x,y,w,h,score": as_is,
    "frame,cls,bb_left,bb_top,bb_width,bb_height,conf": as_is,
    "image,class,x,y,width,height,confidence": lambda r: [*as_is(r)[:2], *centred(r), r["score"]],
    "img_id,label,x_center,y_center,width,height,prob": lambda r: [*as_is(r)[:2], *centred(r), r["score"]],
    "Image Name,Class Name,X Min,Y Min,X Max,Y Max,Confidence": named,
    "path,label,x0,y0,x1,y1,score": named,
    "filename,class,xmin,ymin,xmax,ymax,score,width,height": lambda r: [*named(r), 640, 480],
    "ImageID,LabelName,Score,XMin,XMax,YMin,YMax": lambda r: [named(r)[n] for n in (0, 1, 6, 2, 4, 3, 5)],
    "image,name,xmin,ymin,xmax,ymax,confidence,class": lambda r: [*named(r), float(r["category_id"])],
    ",image_id,category_id,bbox,score": lambda r: [0, *as_is(r)[:2], r["bbox"], r["score"]],
}
PLAIN_TABLE = [next(iter(HEADERS)).split(","), *map(as_is, ROWS)]
TABLES = {
    **{header: table([header.split(","), *map(cells, ROWS)]) for header, cells in HEADERS.items()},
    "semicolons and decimal commas": table(PLAIN_TABLE, ";").replace(".", ","),
    "tabs in UTF-16": table(PLAIN_TABLE, "\t").encode("utf-16"),
    "a title, blank rows and a mark": f"\ufeffRun 3\n\n{table(PLAIN_TABLE)},,,,,,\n\n",
    "an image without detections": table([*PLAIN_TABLE, [3, *[""] * 6]]),
}


def objects(rows):
    return [
        {"box": corners(row), "confidence": row["score"], "label": NAMES[row["category_id"]]} for row in rows
    ]


def summary(rows):
    """As Ultralytics' `to_json`."""
    return [
        {
            "name": NAMES[row["category_id"]],
            "class": row["category_id"],
            "confidence": row["score"],
            "box": dict(zip(("x1", "y1", "x2", "y2"), corners(row), strict=True)),
        }
        for row in rows
    ]


LISTED = [{"image_id": id_, "size": [1, 2], **lists(rows)} for id_, rows in GROUPS.items()]
TENSORFLOW = ("detection_boxes", "detection_scores", "detection_classes")
RECORDS = {
    "a list": LISTED,
    "lines": "\n".join(map(json.dumps, LISTED)),
    "under a key": {"model": "yolo", "classes": list(NAMES), "predictions": LISTED},
    "by name": {picture(id_): lists(rows) for id_, rows in GROUPS.items()},
    "by id": {id_: lists(rows, ("bboxes", "scores", "classes")) for id_, rows in GROUPS.items()},
    "in order, unnamed": [lists(rows) for rows in GROUPS.values()],
    "y first": [
        {"file_name": picture(id_), **lists(rows, TENSORFLOW)}
        | {TENSORFLOW[0]: [row["bbox"] for row in in_layout(TRUTH, rows, "yxyx", normalised=True)]}
        for id_, rows in GROUPS.items()
    ],
    "objects": [{"image": picture(id_), "detections": objects(rows)} for id_, rows in GROUPS.items()],
    "objects by name": {picture(id_): summary(rows) for id_, rows in GROUPS.items()},
    "rows under a key": {"results": ROWS},
}


def refined(detections):
    """Each row moved and rescored, and then once more as the next class."""
    twice = detections[np.repeat(np.arange(len(detections)), 2)]
    added = np.arange(len(twice)) % 2
    return replace(twice, label=(twice.label + added) % 3, score=twice.score / 2, xywh=twice.xywh * 1.01)


REFINED = [
    {**row, "category_id": (row["category_id"] + added) % 3}
    for row in changed(
        ROWS, score=lambda row: row["score"] / 2, bbox=lambda row: [v * 1.01 for v in row["bbox"]]
    )
    for added in (0, 1)
]


def rewritten(path, convention, out, change=refined):
    file = read_detections(path)
    write_detections(out, file, convention, [change(decode(file, convention))])
    return out


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_and_written_back(reads_as_clean, tmp_path, name):
    convention = reads_as_clean(path := save(tmp_path / "d.csv", TABLES[name])).convention
    out = rewritten(path, convention, tmp_path / "out.csv")
    reads_as_clean(
        out, rows=REFINED, boxes=convention.boxes, class_ids="name" if convention.by_name else "id"
    )
    before, after = (read_detections(each).text for each in (path, out))
    for part in ("header", "delimiter", "decimal_comma"):
        assert getattr(before, part) == getattr(after, part)


@pytest.mark.parametrize("name", RECORDS)
def test_records_are_read_and_written_back(reads_as_clean, tmp_path, name):
    convention = reads_as_clean(path := save(tmp_path / "d.json", RECORDS[name])).convention
    out = rewritten(path, convention, tmp_path / "out.json")
    reads_as_clean(out, rows=REFINED, class_ids="name" if convention.by_name else "id")
    same = rewritten(path, convention, tmp_path / "same.json", lambda detections: detections)
    assert list(map(json.loads, same.read_text().splitlines())) == list(
        map(json.loads, path.read_text().splitlines())
    )


@pytest.mark.parametrize("content", [lists, summary])
def test_a_folder_with_a_json_file_for_each_image(reads_as_clean, tmp_path, content):
    for id_, rows in GROUPS.items():
        save(tmp_path / "run/preds" / f"{id_:012d}.json", content(rows))
    out = rewritten(tmp_path / "run", reads_as_clean(tmp_path / "run").convention, tmp_path / "out")
    reads_as_clean(out, rows=REFINED, class_ids="id")
    assert len(list(out.iterdir())) == len(GROUPS)


def test_other_lists_follow_their_rows_and_masks_fix_the_box(tmp_path):
    record = {"image_id": [3], "size": [4, 5], **lists(ROWS[:2]), "masks": ["first", "second"]}
    empty = {"image_id": 10, **lists([])}
    out = rewritten(
        save(tmp_path / "d.json", [record, empty]),
        FileConvention((0, 1, 2), NAMES, "xyxy"),
        tmp_path / "o.json",
    )
    first, second = json.loads(out.read_text())
    assert first["masks"] == ["first", "first", "second", "second"] and first["size"] == [4, 5]
    assert first["boxes"][::2] == record["boxes"] and second == empty


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", ["x.csv", "x.tsv.gz", "x.zip", "x.csv.zip", "x.jsonl"])
def test_the_outputs_name_chooses_its_form(reads_as_clean, tmp_path, form, name):
    path = FORMATS[form](tmp_path, TRUTH, ROWS)
    out = rewritten(path, reads_as_clean(path).convention, tmp_path / name)
    reads_as_clean(out, rows=REFINED, class_ids="id")
    if name == "x.csv":
        assert len(list(csv.DictReader(out.read_text().splitlines()))) == len(REFINED)
    if name == "x.zip":
        with zipfile.ZipFile(out) as archive:
            assert archive.namelist() == ["x.json"]
            first = json.loads(archive.read("x.json"))[0]
        assert form == "yolo" or first == {**REFINED[0], "bbox": pytest.approx(REFINED[0]["bbox"])}


def test_a_model_of_json_rows_refines_a_table_of_corners(reads_as_clean, tmp_path):
    out = rewritten(FORMATS["csv"](tmp_path, TRUTH, ROWS), PLAIN, tmp_path / "out.csv")
    reads_as_clean(out, rows=REFINED, class_ids="id")


def test_a_class_that_is_spelt_in_two_ways(reads_as_clean, tmp_path):
    text = TABLES["path,label,x0,y0,x1,y1,score"].replace(",cat,", ",Cat.,", 1).replace(",dog,", ",DOG ,", 2)
    reads_as_clean(save(tmp_path / "d.csv", text))


def test_text_stays_text_in_a_table(tmp_path):
    rows = [{**ROWS[0], "image_id": "=a,1.jpg"}, {**ROWS[1], "image_id": "=a,1.jpg", "track": {"id": 4}}]
    out = rewritten(
        save(tmp_path / "d.json", rows), PLAIN, tmp_path / "out.csv", lambda detections: detections
    )
    cells = list(csv.DictReader(out.read_text().splitlines()))
    assert [(row["image_id"], row["track"]) for row in cells] == [
        ("'=a,1.jpg", ""),
        ("'=a,1.jpg", '{"id":4}'),
    ]
    assert read_detections(out).image_ids == ("=a,1.jpg",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("image,class,x,y,w,h\n1,1,0,0,1,1\n", "no column for the score"),
        ("class,x,y,w,h,score\n1,0,0,1,1,1\n", "no column for the image"),
        ("image,class,x,y,w,h,score\n1,1,0,0,1,1,1\n\n1,1,0,0,wide,1,1\n", "line 4 has 'wide' under 'w'"),
        ("image,class,x,y,w,h,score\n1,1,0,0,1,1,0,5\n", "line 2 has 8 cells"),
        ("image,class,x,y,w,h,score\n1,,0,0,1,1,1\n", "line 2 has nothing under 'class'"),
        ('image,class,x,y,w,h,score\n1,1,"1,234",0,1,1,0.5\n', "one decimal mark"),
        ("image;class;x;y;w;h;score\n1;1;1,234;0;1;1;0.5\n", "one decimal mark"),
        ("# run 3\n" + json.dumps(ROWS[0]), "not JSON"),
        ({"a.jpg": {**lists(ROWS[:2]), "labels": [1]}}, "2 scores, but not as many labels"),
        ({"a.jpg": {**lists(ROWS[:1]), "scores": [None]}}, "'a.jpg', scores"),
    ],
)
def test_a_fault_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_detections(save(tmp_path / "d", content))


@pytest.mark.parametrize("name", ["out.json", "out.zip"])
def test_masks_cost_memory_near_the_files_size(tmp_path, monkeypatch, name):
    monkeypatch.setattr("odgcn_cli.formats.detections.edits.BYTES_AT_ONCE", 200_000)
    mask = {"size": [480, 640], "counts": "NaN0" * 5000}
    path = save(tmp_path / "d.json", changed(ROWS, segmentation=lambda _: mask))
    tracemalloc.start()
    rewritten(path, PLAIN, tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * path.stat().st_size
