"""Reading without ground truth, and writing back."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections import json_rows
from odgcn_cli.formats.detections.conventions import LAYOUTS, from_xywh, to_xywh
from odgcn_cli.formats.detections.file_convention import FileConvention, decode
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.detections.writer import write_detections
from tests.formats import samples
from tests.formats.samples import aligned, changed, fixture_rows, fixture_truth, in_layout, save

PLAIN = FileConvention((1, 2), ("cat", "dog"))


def rewritten(
    folder, content, change=lambda detections: detections, convention=PLAIN, names=("in.json", "out.json")
):
    file = read_detections(save(folder / names[0], content))
    write_detections(folder / names[1], file, convention, [change(decode(file, convention))])
    return (folder / names[1]).read_bytes()


def with_other_class(detections):
    """Each row, then the same box as the other class."""
    twice = detections[np.repeat(np.arange(len(detections)), 2)]
    added = np.arange(len(twice)) % 2 == 1
    return replace(
        twice, label=np.where(added, 1 - twice.label, twice.label), score=twice.score / (1 + added)
    )


def shifted(detections):
    return replace(detections, xywh=detections.xywh + np.array([1, 0, 0, 0]))


awkward = st.text('}{,"[]\\ \nbox', max_size=8) | st.sampled_from(['},{"image_id"', "NaN", "猫"])
nested = st.recursive(
    st.none() | st.integers(-9, 9) | awkward,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["image_id", "a"]), inner),
    max_leaves=6,
)
any_row = st.fixed_dictionaries(
    {
        "image_id": st.sampled_from([1, "1", "a.jpg"]),
        "category_id": st.sampled_from([1, 2, "2", 9]),
        "bbox": st.lists(st.integers(3, 99) | st.floats(3, 1e4), min_size=4, max_size=4),
        "score": st.floats(0, 1),
    },
    optional={"extra": nested},
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(any_row, min_size=1, max_size=8),
    st.sampled_from(["list", "lines", "dataset"]),
    st.sampled_from([None, 1]),
)
def test_any_rows_come_back_as_they_were_wherever_the_blocks_fall(tmp_path, monkeypatch, rows, shape, indent):
    monkeypatch.setattr(json_rows, "BLOCK_BYTES", 1)
    content = {"annotations": rows, "info": {"annotations": []}} if shape == "dataset" else rows
    text = "\n".join(map(json.dumps, rows)) if shape == "lines" else json.dumps(content, indent=indent)
    out = rewritten(tmp_path, text, lambda detections: detections[::-1])
    back = [json.loads(line) for line in out.splitlines()] if shape == "lines" else json.loads(out)
    assert back == ({**content, "annotations": rows[::-1]} if shape == "dataset" else rows[::-1])


@given(st.lists(st.floats(0, 1e4), min_size=4, max_size=4), st.sampled_from(LAYOUTS))
def test_layouts_convert_both_ways(box, layout):
    np.testing.assert_allclose(to_xywh(from_xywh(np.array([box]), layout), layout), [box], atol=1e-9)


def test_a_bad_row_in_a_later_block_is_numbered_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "BLOCK_BYTES", 200)
    rows = changed(fixture_rows() * 20)
    del rows[30]["score"]
    with pytest.raises(InputError, match="row 31, of image 1, has no score"):
        read_detections(save(tmp_path / "a.json", rows))


@pytest.mark.parametrize("name", samples.ALTERATIONS)
def test_unchanged_rows_are_written_back_exactly_in_any_convention(tmp_path, coco, name):
    truth, rows = samples.ALTERATIONS[name](*samples.part(*coco, 100))
    assert json.loads(rewritten(tmp_path, rows, convention=aligned(tmp_path, truth, rows).convention)) == rows


@pytest.mark.parametrize("layout", LAYOUTS)
def test_changes_are_written_in_the_files_convention(tmp_path, layout):
    rows = changed(in_layout(fixture_truth(), fixture_rows(), layout), score=lambda row: 100 * row["score"])
    convention = FileConvention((1, 2), ("cat", "dog"), layout=layout, scores="percent")
    out = json.loads(rewritten(tmp_path, rows, lambda d: replace(shifted(d), score=d.score / 2), convention))
    moved = changed(fixture_rows(), bbox=lambda row: [row["bbox"][0] + 1, *row["bbox"][1:]])
    assert [row["bbox"] for row in out] == [row["bbox"] for row in in_layout(fixture_truth(), moved, layout)]
    assert [row["score"] for row in out] == [45, 40]


def test_close_scores_stay_apart(tmp_path):
    scores = np.array([1e-9, np.nextafter(1e-9, 1)])
    out = json.loads(
        rewritten(tmp_path, fixture_rows(), lambda detections: replace(detections, score=scores))
    )
    assert [row["score"] for row in out] == scores.tolist()


def test_a_row_with_a_mask_or_keypoints_keeps_its_box(tmp_path):
    shapes = [{"segmentation": [[1, 2, 3, 4, 5, 6]]}, {"keypoints": [1, 2, 2]}, {"segmentation": []}]
    rows = [{**fixture_rows()[0], **shape} for shape in shapes]
    assert json.loads(rewritten(tmp_path, rows, shifted)) == [
        *rows[:2],
        {**rows[2], "bbox": [11, 10, 30, 40]},
    ]


def test_an_added_row_has_its_own_class_name_and_id_and_the_boxs_class_scores(tmp_path):
    rows = [
        {**row, "id": 7 + n, "category_id": str(n + 1), "category_name": name, "class_scores": {"1": 0.5}}
        for n, (row, name) in enumerate(zip(fixture_rows(), ("Cat", "Dog"), strict=True))
    ]
    out = json.loads(rewritten(tmp_path, rows, with_other_class))
    assert out[::2] == rows
    assert out[1] == {**rows[0], "id": 9, "category_id": "2", "category_name": "Dog", "score": 0.45}
    assert out[3] == {**rows[1], "id": 10, "category_id": "1", "category_name": "Cat", "score": 0.4}


def test_an_added_class_that_the_file_lacks_takes_the_files_id_type(tmp_path):
    rows = [{**fixture_rows()[0], "category_id": "1"}]
    assert [row["category_id"] for row in json.loads(rewritten(tmp_path, rows, with_other_class))] == [
        "1",
        "2",
    ]


@pytest.mark.parametrize("field", ["category_id", "category_name"])
def test_a_file_with_class_names_alone_gets_names(tmp_path, field):
    rows = [{k: v for k, v in row.items() if k != "category_id"} for row in fixture_rows()]
    rows[0][field], rows[1][field] = "cat", "dog"
    out = json.loads(
        rewritten(tmp_path, rows, with_other_class, aligned(tmp_path, fixture_truth(), rows).convention)
    )
    assert out[1] == {**rows[0], field: "dog", "score": 0.45}


def test_a_data_set_comes_back_as_one_with_areas_that_follow_the_boxes(tmp_path):
    dataset = fixture_truth()
    dataset["annotations"] = changed(dataset["annotations"], score=lambda _: 0.5)
    out = json.loads(rewritten(tmp_path, dataset, lambda d: replace(d, xywh=d.xywh * [1, 1, 2, 1])))
    assert {**out, "annotations": None} == {**dataset, "annotations": None}
    assert [box["area"] for box in out["annotations"]] == [2400, 800]


def test_the_outputs_name_chooses_gzip_and_json_lines(tmp_path):
    rows, lines = fixture_rows(), "".join(json.dumps(row) + "\n" for row in fixture_rows())
    packed = rewritten(tmp_path, rows, names=("in.json", "out.jsonl.gz"))
    assert list(map(json.loads, gzip.decompress(packed).splitlines())) == rows
    assert packed == rewritten(tmp_path, lines, names=("in.jsonl", "again.jsonl.gz"))
    assert json.loads(rewritten(tmp_path, lines, names=("in.jsonl", "out.json"))) == rows


def test_an_empty_list_comes_back_empty(tmp_path):
    assert json.loads(rewritten(tmp_path, [])) == []


def test_a_failure_leaves_the_old_output(tmp_path):
    file = read_detections(save(tmp_path / "in.json", fixture_rows()))

    def chunks():
        yield decode(file, PLAIN)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_detections(save(tmp_path / "out.json", "old"), file, PLAIN, chunks())
    assert {path.name: path.read_text()[:3] for path in tmp_path.iterdir()} == {
        "in.json": '[{"',
        "out.json": "old",
    }


@pytest.mark.parametrize(
    ("trained", "given", "cause"),
    [
        (None, "normalised", "boxes normalised to 0..1, but the model was fitted on boxes in pixels"),
        ("normalised", None, "boxes in pixels, but"),
        (None, "percent", "scores up to 9"),
        ("percent", None, "scores in 0..1, but the model was fitted on percent"),
        ("corners", None, "cannot be corners"),
    ],
)
def test_a_file_plainly_in_another_convention_is_refused(tmp_path, coco, trained, given, cause):
    clean = samples.part(*coco, 100)
    versions = {name: samples.ALTERATIONS[name](*clean) if name else clean for name in (trained, given)}
    convention = aligned(tmp_path, *versions[trained]).convention
    with pytest.raises(InputError, match=cause):
        decode(read_detections(save(tmp_path / "new.json", versions[given][1])), convention)


@pytest.mark.parametrize(
    ("given", "cause"), [("corners", "look like corners"), ("classes from 0", "not fitted on")]
)
def test_a_file_probably_in_another_convention_gets_a_warning(tmp_path, coco, notes, given, cause):
    clean = samples.part(*coco, 100)
    convention = aligned(tmp_path, *clean).convention
    decode(read_detections(tmp_path / "dets.json"), convention)
    assert not notes.messages
    decode(read_detections(save(tmp_path / "new.json", samples.ALTERATIONS[given](*clean)[1])), convention)
    assert cause in notes.text
