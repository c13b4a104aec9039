import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image

from odgcn_cli.commands.presenting import present
from odgcn_cli.evaluation.diagnostics import diagnose
from odgcn_cli.evaluation.summary import StageShare, summarize
from odgcn_cli.report.answer import answer
from odgcn_cli.report.gallery import gallery
from odgcn_cli.report.page import render
from odgcn_cli.report.pictures import GREEN, RED, Box, place_labels, side_by_side
from tests.evaluation.cases import awkward, simulate


@pytest.fixture
def both_views(capsys, tmp_path):
    def show(summary, **options):
        present(summary, html=tmp_path / "out.html", **options)
        return capsys.readouterr().out, (tmp_path / "out.html").read_text("utf-8")

    return show


@pytest.mark.parametrize(
    ("skill", "noise_seed", "stages", "expected"),
    [
        (0.5, 0, [("rescore", None)], ["No stage helped, so the refiner changes nothing", "not kept"]),
        (0.5, 1, [("rescore", None)], ["No stage helped", "Refining was measured at"]),
        (0.5, 1, [("rescore", 0.001)], ["No clear gain", "The interval includes zero"]),
        (0.0, 0, [("odgcn", -0.0123)], ["Worse: -", "-1.23", "Worse at threshold 0.5"]),
        (
            1.0,
            0,
            [("rescore", 0.0456)],
            ["Better: +", "+4.56", "on held-out images", "Better at threshold 0.5"],
        ),
    ],
)
def test_the_verdict_in_words(both_views, skill, noise_seed, stages, expected):
    truth, rescored = simulate(100)
    summary = summarize(truth, rescored(0.5), rescored(skill, noise_seed), held_out=True, threshold=0.5)
    summary = replace(summary, stages=tuple(StageShare(*stage) for stage in stages))
    for view in both_views(summary, title="Demo", note="Simulated data."):
        assert [words for words in [*expected, "Demo", "Simulated data."] if words not in view] == []


def test_a_gain_from_low_scored_rows_is_called_that(both_views):
    truth, rescored = simulate(100)
    rows = rescored(0.5)
    for view in both_views(summarize(truth, rows[rows.score > 0.5], rows, threshold=0.5)):
        assert "The gain in AP brings nothing measurable at threshold 0.5" in view
        assert "the change is 0.00 AP" in view and "Most of this comes from extra low-scored rows" in view


@settings(max_examples=15)
@given(case=awkward())
def test_any_result_can_be_shown(files, case):
    truth, detections = case
    for after in (None, replace(detections, score=detections.score[::-1] / 2), detections[:0]):
        summary = summarize(truth, detections, after, threshold=0.5)
        page = render(summary, diagnose(summary), answer(summary), images=files / "images")
        assert f"{100 * summary.before.AP:.2f}" in page and ">None<" not in page and '"nan' not in page


def test_the_page_stays_small_with_1200_classes(both_views):
    truth, rescored = simulate(300, [f"class number {c}" for c in range(1200)])
    terminal, page = both_views(summarize(truth, rescored(0.5), rescored(1)))
    assert page.count("<th>class number") == 1200 and len(page) < 200_000
    assert len(terminal.splitlines()) < 45


def test_pictures_show_the_images_that_changed(files):
    truth, rescored = simulate(40)
    before = replace(rescored(0), score=np.repeat([0.9, 0.1], 160))
    flipped = [np.where(before.image == image, 1 - before.score, before.score) for image in (3, 7)]
    summary = summarize(truth, *(replace(before, score=score) for score in flipped), threshold=0.5)
    groups = gallery(diagnose(summary).kept, files / "images").groups
    assert {heading: [p.name for p in group] for heading, group in groups.items()} == {
        "Most improved": ["3.png"],
        "Most harmed": ["7.png"],
    }
    captions = [view.caption for view in groups["Most improved"][0].views]
    assert captions == ["0 right, 4 wrong, 4 missed", "4 right, 0 wrong, 0 missed"]
    labels = [box.label for box, *_ in groups["Most improved"][0].views[0].labels]
    assert sorted(label.split(", ")[1] for label in labels) == ["background"] * 4 + ["missed"] * 4


def test_a_caption_counts_the_labels_that_are_left_out(files, monkeypatch):
    monkeypatch.setattr("odgcn_cli.report.gallery.MOST_LABELS", 1)
    truth, rescored = simulate(40)
    kept = diagnose(summarize(truth, rescored(1), threshold=1)).kept
    [view] = gallery(kept, files / "images").groups["Most errors"][0].views
    assert view.caption == "0 right, 0 wrong, 4 missed; no room for 3 labels"


def test_a_folder_with_only_some_images_is_pointed_out(compare, files, tmp_path):
    shutil.copy(files / "images/3.png", tmp_path)
    outcome = compare("--html", tmp_path / "out.html", "--images", tmp_path)
    for view in (outcome.err, (tmp_path / "out.html").read_text("utf-8")):
        assert "holds only 1 of the 40 images" in view


def test_absent_or_broken_images_cost_only_their_pictures(compare, tmp_path):
    outcome = compare("--html", tmp_path / "out.html", "--images", tmp_path)
    assert outcome.status == 0 and "holds none of the ground truth's images" in outcome.err
    for n in range(40):
        (tmp_path / f"{n}.png").write_text("not a picture")
    outcome = compare("--html", tmp_path / "out.html", "--images", tmp_path)
    assert outcome.status == 0 and "cannot be read as an image" in outcome.err


def test_side_by_side_draws_each_side_its_own_boxes():
    photo = Image.new("RGB", (200, 100), "black")
    sheet = np.asarray(
        side_by_side(photo, [Box((20, 40, 50, 50), "a\n猫", RED)], [Box((20, 40, 0, 0), "", GREEN)])
    )
    red, green = ((sheet == rgb).all(axis=-1).any(axis=0) for rgb in ((255, 90, 90), (34, 197, 94)))
    assert red[:200].any() and not red[200:].any() and green[200:].any() and not green[:200].any()
    assert not np.asarray(photo).any()


def test_labels_stay_inside_the_picture_and_off_each_other_and_small_boxes():
    spots = place_labels([Box((190, 0, 10, 10), "x")] * 3, lambda text: 50, 10, (200, 100))
    assert [spot[1:] for spot in spots] == [(150, 10, 50), (150, 20, 50)]
