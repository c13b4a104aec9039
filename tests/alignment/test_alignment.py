"""Whole kinds of disagreement, and the files that must be left alone."""

import random
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from odgcn_cli.alignment.aligned import align
from odgcn_cli.alignment.stated import Stated
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from tests.formats import samples
from tests.formats.samples import (
    aligned,
    changed,
    fixture_rows,
    fixture_truth,
    in_layout,
    part,
    renumbered,
    save,
)

REAL = {
    **dict.fromkeys(
        ("ssd-mobilenet-v1", "ssd-mobilenet-v1-fpn", "ssd-resnet50-fpn", "frcnn-inception-v2"), "coco/val2017"
    ),
    **dict.fromkeys(("frcnn-resnet50", "yolov3", "retinanet-r50"), "coco/val2017"),
    "yolo11n": "coco/val2017-2899",
    "detr-r50": "coco/val2017-800",
    **dict.fromkeys(("mobilenet-yolo", "yolov2", "tiny-yolo"), "voc/test2007"),
}


def assert_reads_as(result, truth, rows):
    """`result` holds just these rows, each on the right image, class and place."""
    detections = result.in_pixels(result.detections)
    names = {each["id"]: each["name"] for each in truth["categories"]}
    files = {each["id"]: each["file_name"] for each in truth["images"]}
    assert [result.truth.classes.names[c] for c in detections.label] == [
        names[row["category_id"]] for row in rows
    ]
    assert [result.truth.images.file_names[i] for i in detections.image] == [
        files[row["image_id"]] for row in rows
    ]
    np.testing.assert_allclose(detections.xywh, [row["bbox"] for row in rows], atol=1e-6)
    np.testing.assert_allclose(detections.score, [row["score"] for row in rows], atol=1e-12)


def rows_of(file, rows):
    """The file with only some rows, and only their images."""
    kept, image = np.unique(file.image[rows], return_inverse=True)
    columns = ("category", "boxes", "score", "alt_category", "alt_score", "fixed_box")
    return replace(
        file,
        image=image,
        image_ids=tuple(file.image_ids[i] for i in kept),
        file_names=(None,) * len(kept),
        **{name: getattr(file, name)[rows] for name in columns},
    )


@pytest.mark.parametrize("name", REAL)
def test_real_files_are_read_as_they_are_whole_and_on_60_images(data, notes, name):
    truth = read_ground_truth(data / f"{REAL[name]}.json.gz")
    file = read_detections(data / REAL[name].split("/")[0] / "detections" / f"{name}.json.gz")
    whole = align(file, truth)
    assert not notes.messages
    assert len(whole.detections) == len(file)
    results = [whole]
    for seed in range(8):
        images = np.sort(np.random.default_rng(seed).choice(len(truth.images), 60, replace=False))
        rows = np.isin(whole.detections.image, images)
        results.append(align(rows_of(file, rows), truth.only_images(images)))
        assert len(results[-1].detections) == rows.sum()
    for result in results:
        assert result.convention.class_ids == truth.classes.ids
        assert (result.convention.boxes, result.convention.scores, result.placement.rule) == (
            "xywh",
            "fraction",
            "id",
        )


@pytest.mark.parametrize("name", samples.ALTERATIONS)
def test_60_images_are_enough_for_the_common_alterations(tmp_path, coco, notes, name):
    truth, rows = part(*coco, 60, seed=3)
    assert_reads_as(aligned(tmp_path, *samples.ALTERATIONS[name](truth, rows)), truth, rows)
    assert len([message for message in notes.messages if message.startswith("Reading")]) == 1


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("layout", ["xywh", "xyxy", "cxcywh", "yxyx"])
def test_every_box_convention(tmp_path, coco600, layout, normalised):
    result = aligned(tmp_path, coco600[0], in_layout(*coco600, layout, normalised))
    assert (result.convention.layout, result.convention.normalised) == (layout, normalised)
    assert_reads_as(result, *coco600)
    assert (result.detections.xywh.max() < 1.1) == normalised  # the file's own coordinates


@pytest.mark.parametrize(
    "pattern",
    [
        "{}",
        "{}.png",
        "/data/val2017/{:012d}.jpg",
        "http://images.example/val2017/{:012d}.jpg",
        "COCO_val2014_{:012d}",
        "{:012d}_jpg.rf.0123456789abcdef0123456789abcdef.jpg",
    ],
)
@pytest.mark.parametrize("own_ids", [False, True])
def test_every_spelling_of_an_image(tmp_path, coco, pattern, own_ids):
    truth, rows = part(*coco, 100)
    given = samples.with_own_image_ids(truth) if own_ids else truth
    assert_reads_as(aligned(tmp_path, given, samples.spelt(rows, pattern)), truth, rows)


@pytest.mark.parametrize("own_ids", [False, True])
def test_images_counted_from_zero(tmp_path, coco600, own_ids):
    truth, rows = coco600
    place = {id_: i for i, id_ in enumerate(sorted(image["id"] for image in truth["images"]))}
    given = samples.with_own_image_ids(truth) if own_ids else truth
    result = aligned(tmp_path, given, changed(rows, image_id=lambda row: place[row["image_id"]]))
    assert_reads_as(result, truth, rows)


@pytest.mark.parametrize("id_", [0, None])
def test_file_names_stand_in_for_useless_image_ids(tmp_path, coco600, id_):
    truth, rows = coco600
    named = changed(rows, file_name=lambda row: f"{row['image_id']:012d}.jpg", image_id=lambda _: id_)
    assert_reads_as(aligned(tmp_path, truth, named), truth, rows)


def test_one_file_name_in_two_folders(tmp_path):
    truth = fixture_truth()
    truth["images"][0]["file_name"], truth["images"][1]["file_name"] = "day/1.jpg", "night/1.jpg"
    rows = changed(fixture_rows(), image_id=lambda row: f"C:\\{('day', 'night')[row['image_id'] - 1]}\\1.jpg")
    assert_reads_as(aligned(tmp_path, truth, rows), truth, fixture_rows())


@pytest.mark.parametrize(
    "numbering",
    [
        samples.ranks,
        samples.alphabetical_ids,
        lambda truth: {id_: id_ + 1000 for id_ in samples.ranks(truth)},
    ],
)
def test_an_orderly_numbering_also_settles_classes_never_seen(tmp_path, coco, numbering):
    truth, rows = part(*coco, 100)
    ids = numbering(truth)
    assert len({row["category_id"] for row in rows}) < 70
    assert aligned(tmp_path, truth, renumbered(rows, ids)).convention.class_ids == tuple(
        ids[id_] for id_ in sorted(ids)
    )


def test_names_also_settle_classes_never_seen(tmp_path, coco):
    truth, rows = part(*coco, 100)
    convention = aligned(tmp_path, truth, samples.with_names(truth, rows, samples.ranks(truth))).convention
    assert convention.by_name and convention.class_ids == tuple(range(80))
    assert msgspec.json.decode(msgspec.json.encode(convention), type=FileConvention) == convention


def test_names_in_place_of_ids_and_spelt_otherwise(tmp_path, coco600):
    truth, rows = coco600
    names = {each["id"]: each["name"].title().replace(" ", "_") for each in truth["categories"]}
    assert_reads_as(aligned(tmp_path, truth, renumbered(rows, {**names, 4: "motorbike"})), truth, rows)


def test_any_one_to_one_renumbering(tmp_path, coco, notes):
    truth, rows = coco
    ids = samples.shuffled_ids(truth)
    result = aligned(tmp_path, truth, renumbered(rows, ids))
    paired = [
        (mine, true) for mine, true in zip(result.convention.class_ids, ids.values(), strict=True) if mine
    ]
    assert len(paired) >= 78 and all(mine == true for mine, true in paired)
    assert "renumbered to fit the objects" in notes.text


@pytest.mark.parametrize("swap", [{17: 18, 18: 17}, {3: 6, 6: 7, 7: 3}, {1: 89, 89: 1}])
def test_a_swap_of_a_few_classes(tmp_path, coco600, swap):
    assert_reads_as(aligned(tmp_path, coco600[0], renumbered(coco600[1], swap)), *coco600)


def test_a_swap_on_top_of_an_orderly_numbering(tmp_path, coco600):
    truth, rows = coco600
    altered = renumbered(renumbered(rows, {17: 18, 18: 17}), samples.ranks(truth))
    assert_reads_as(aligned(tmp_path, truth, altered), truth, rows)


@pytest.mark.parametrize("names", [{18: "dog", 1: "person", 3: "car"}, {18: "Hund", 1: "Mensch", 3: "Auto"}])
def test_a_coco_detector_against_a_few_classes_with_their_own_ids(tmp_path, coco600, notes, names):
    truth, rows = coco600
    few = {
        **truth,
        "categories": [{"id": id_, "name": name} for id_, name in names.items()],
        "annotations": [box for box in truth["annotations"] if box["category_id"] in names],
    }
    result = aligned(tmp_path, samples.with_truth_classes(few, samples.ranks(few, 1)), rows)
    assert_reads_as(result, few, [row for row in rows if row["category_id"] in names])
    assert "classes that the ground truth lacks" in notes.text


def poorly(truth, rows, kind):
    rng = random.Random(0)
    ids = list(samples.ranks(truth))

    def shaken(row):
        x, y, w, h = row["bbox"]
        return [
            x + rng.gauss(0, 0.3) * w,
            y + rng.gauss(0, 0.3) * h,
            w * rng.uniform(0.6, 1.6),
            h * rng.uniform(0.6, 1.6),
        ]

    def mistaken(share, other):
        return lambda row: other(row["category_id"]) if rng.random() < share else row["category_id"]

    return {
        "loose boxes": lambda: changed(rows, bbox=shaken),
        "mostly random classes": lambda: changed(rows, category_id=mistaken(0.9, lambda _: rng.choice(ids))),
        "often the next class": lambda: changed(
            rows, category_id=mistaken(0.5, lambda c: ids[ids.index(c) - 1])
        ),
        "cats and dogs mixed up": lambda: changed(
            rows, category_id=mistaken(0.6, lambda c: {17: 18, 18: 17}.get(c, c))
        ),
        "everything a person": lambda: changed(rows, category_id=lambda _: 1),
        "random scores": lambda: changed(rows, score=lambda _: rng.random(), bbox=shaken),
    }[kind]()


@pytest.mark.parametrize("count", [60, 600])
@pytest.mark.parametrize(
    "kind",
    [
        "loose boxes",
        "mostly random classes",
        "often the next class",
        "cats and dogs mixed up",
        "everything a person",
        "random scores",
    ],
)
def test_a_poor_detector_is_never_repaired(tmp_path, coco, kind, count):
    truth, rows = part(*coco, count)
    rows = poorly(truth, rows, kind)
    assert_reads_as(aligned(tmp_path, truth, rows), truth, rows)


@pytest.mark.parametrize(
    ("alter", "flag", "value"),
    [
        (lambda rows: renumbered(rows, {1: 0, 2: 1}), "class_ids", "id-1"),
        (lambda rows: renumbered(rows, {1: 2, 2: 3}), "class_ids", "id+1"),
        (lambda rows: in_layout(fixture_truth(), rows, "xyxy"), "boxes", "xyxy"),
        (lambda rows: in_layout(fixture_truth(), rows, "cxcywh", True), "boxes", "cxcywh-normalised"),
        (lambda rows: changed(rows, image_id=lambda row: row["image_id"] - 1), "image_ids", "id-1"),
    ],
)
def test_a_file_too_small_to_tell_needs_the_flag_that_its_error_names(tmp_path, notes, alter, flag, value):
    with pytest.raises(InputError, match="too little evidence") as stop:
        aligned(tmp_path, fixture_truth(), alter(fixture_rows()))
    assert f"--{flag.replace('_', '-')} {value}" in str(stop.value)
    result = aligned(tmp_path, fixture_truth(), alter(fixture_rows()), **{flag: value})
    assert_reads_as(result, fixture_truth(), fixture_rows())
    assert not notes.messages


@pytest.mark.parametrize("name", ["classes from 0", "classes from 1", "corners"])
def test_a_handful_of_images_is_read_rightly_or_not_at_all(tmp_path, coco600, name):
    read = 0
    for seed in range(15):
        truth, rows = part(*coco600, 8, seed)
        assert_reads_as(aligned(tmp_path, truth, rows), truth, rows)
        with suppress(InputError):
            assert_reads_as(aligned(tmp_path, *samples.ALTERATIONS[name](truth, rows)), truth, rows)
            read += 1
    assert read >= 8


def test_a_tracker_that_lags_by_a_frame_is_not_shifted(tmp_path):
    frames = range(1, 61)
    truth = {
        **fixture_truth(),
        "images": [{"id": n, "file_name": f"frame-{n}.jpg"} for n in frames],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [5 * n + 30, 30, 20, 20]} for n in frames],
    }
    late = changed(truth["annotations"], bbox=lambda box: [box["bbox"][0] - 5, 30, 20, 20], score=lambda _: 1)
    assert_reads_as(aligned(tmp_path, truth, late), truth, late)
    exact = changed(truth["annotations"], score=lambda _: 1)
    from_0 = changed(exact, image_id=lambda row: row["image_id"] - 1)
    assert_reads_as(aligned(tmp_path, truth, from_0), truth, exact)


def test_classes_stated_as_pairs_or_as_a_file_of_names(tmp_path):
    rows = renumbered(fixture_rows(), {1: 2, 2: 0})
    for flag in ("2=cat,0=2", str(save(tmp_path / "classes.txt", "Dog\r\nbird\r\ncat\r\n"))):
        assert_reads_as(
            aligned(tmp_path, fixture_truth(), rows, class_ids=flag), fixture_truth(), fixture_rows()
        )


def test_a_flag_outranks_the_evidence(tmp_path, coco600):
    truth, rows = coco600
    swapped = renumbered(rows, {17: 18, 18: 17})
    assert_reads_as(aligned(tmp_path, truth, swapped, class_ids="id"), truth, swapped)
    corners = in_layout(truth, rows, "xyxy")
    assert_reads_as(aligned(tmp_path, truth, corners, boxes="xywh"), truth, corners)


def test_logits_need_the_flag(tmp_path):
    rows = changed(fixture_rows(), score=lambda row: np.log(row["score"] / (1 - row["score"])))
    with pytest.raises(InputError, match="--score-scale logit"):
        aligned(tmp_path, fixture_truth(), rows)
    assert_reads_as(aligned(tmp_path, fixture_truth(), rows, scores="logit"), fixture_truth(), fixture_rows())


@pytest.mark.parametrize(
    "stated",
    [
        {"boxes": "corners"},
        {"scores": "10"},
        {"image_ids": "stem"},
        {"class_ids": "no-such-file"},
        {"class_ids": "1=bird"},
        {"class_ids": "1=cat,2=cat"},
    ],
)
def test_a_bad_flag_is_named(tmp_path, stated):
    with pytest.raises(InputError, match="--" + next(iter(stated)).replace("_", "-").rstrip("s")):
        aligned(tmp_path, fixture_truth(), fixture_rows(), **stated)


def test_detections_on_more_images_than_the_ground_truth(tmp_path, coco, coco600, notes):
    assert_reads_as(aligned(tmp_path, coco600[0], coco[1]), *coco600)
    assert len(notes.messages) == 1 and "not in the ground truth" in notes.text


def test_boxes_on_the_wrong_images_are_refused_unless_insisted_on(tmp_path, coco600, notes):
    truth, rows = coco600
    ids = [image["id"] for image in truth["images"]]
    other = dict(zip(ids, random.Random(0).sample(ids, len(ids)), strict=True))
    rows = changed(rows, image_id=lambda row: other[row["image_id"]])
    with pytest.raises(InputError, match="no better than chance"):
        aligned(tmp_path, truth, rows)
    assert_reads_as(aligned(tmp_path, truth, rows, image_ids="id", boxes="xywh"), truth, rows)
    assert "Few or none" in notes.text


def test_the_second_of_a_pair_is_read_like_the_first(tmp_path, coco600, notes):
    truth, rows = coco600
    altered_truth, altered = samples.ALTERATIONS["all at once"](truth, rows)
    first = aligned(tmp_path, altered_truth, altered, covered_only=True)
    notes.clear()
    few = read_detections(save(tmp_path / "after.json", altered[:2]))  # too few to tell, on their own
    second = align(few, read_ground_truth(tmp_path / "gt.json"), Stated(covered_only=True), like=first)
    assert second.truth is first.truth and "Reading" not in notes.text
    assert_reads_as(second, truth, rows[:2])


def test_the_second_of_a_pair_may_clearly_have_its_own_convention(tmp_path, coco600):
    truth, rows = coco600
    first = aligned(tmp_path, truth, renumbered(in_layout(truth, rows, "xyxy"), samples.ranks(truth)))
    assert_reads_as(
        align(read_detections(save(tmp_path / "b.json", rows)), first.truth, like=first), truth, rows
    )


def test_class_scores_follow_the_numbering_best_first(tmp_path):
    rows = changed(
        renumbered(fixture_rows(), {1: 0, 2: 1}), class_scores=lambda _: {"1": 0.1, "7": 0.9, "0": 0.5}
    )
    detections = aligned(tmp_path, fixture_truth(), rows, class_ids="from0").detections
    assert detections.alt_label.tolist() == [[0, 1, -1]] * 2
    assert detections.alt_score.tolist() == [[0.5, 0.1, 0]] * 2
