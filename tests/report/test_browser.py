import json
import re
import shutil
import subprocess
from importlib.metadata import version

import pytest

from odgcn_cli.commands.presenting import present
from odgcn_cli.evaluation.summary import summarize
from tests.evaluation.cases import simulate


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def report(browser, compare, files, tmp_path):
    """The open page, and what --json holds. The page may load nothing and raise nothing."""
    html, numbers = tmp_path / "report.html", tmp_path / "report.json"
    compare("--html", html, "--json", numbers, "--threshold", 0.5, "--images", files / "images")
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.goto(html.as_uri())
    yield page, json.loads(numbers.read_text("utf-8"))
    page.close()
    assert events == [html.as_uri()]


def cells(page, table):
    rows = page.locator(f"#{table} tbody tr:visible")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def points(*fractions):
    return pytest.approx([100 * fraction for fraction in fractions], abs=0.00501)


def test_its_numbers_are_those_of_the_json(report):
    page, numbers = report
    verdict = page.locator("section").first.inner_text()
    assert all(f"{100 * numbers['gain'][key]:+.2f}" in verdict for key in ("AP", "low", "high"))

    figures = {name: list(map(float, values)) for name, *values in cells(page, "figures")}
    pairs = {name: (old, numbers["after"][name]) for name, old in numbers["before"].items()}
    assert figures == {name: points(old, new, new - old) for name, (old, new) in pairs.items()}

    classes = {name: (int(n), list(map(float, values))) for name, n, *values in cells(page, "classes")}
    assert classes == {
        c["name"]: (c["objects"], points(c["before"], c["after"], c["gain"])) for c in numbers["classes"]
    }

    keys = ("before", "same_threshold")
    for (_, threshold, *rates, wrong), key in zip(cells(page, "threshold"), keys, strict=True):
        point = numbers["threshold"][key]
        assert list(map(float, rates)) == points(point["precision"], point["recall"], point["f1"])
        assert float(threshold) == pytest.approx(point["threshold"], abs=0.0005)
        assert float(wrong) == pytest.approx(point["false_positives_per_image"], abs=0.00501)

    errors, kinds = (
        numbers["diagnostics"]["errors"],
        ("class", "location", "duplicate", "background", "missed"),
    )
    shown = [[int(old), int(new)] for _, old, new, _ in cells(page, "errors")]
    assert shown == [[errors["before"][kind], errors["after"][kind]] for kind in kinds]


def test_classes_can_be_sorted_and_found(report):
    page, numbers = report
    by_ap = [c["name"] for c in sorted(numbers["classes"], key=lambda c: c["before"])]
    for expected in (by_ap[::-1], by_ap):
        page.get_by_role("button", name="Before").click()
        assert [row[0] for row in cells(page, "classes")] == expected
    page.get_by_role("searchbox").fill("猫")
    assert [row[0] for row in cells(page, "classes")] == ["[bold]猫[/red] & co"]


def test_it_fits_wide_and_narrow_windows(report):
    page, _ = report
    assert page.locator("img").count() == 0  # one class is named like an <img> tag
    for width, stacked in ((1280, False), (320, True)):
        page.set_viewport_size({"width": width, "height": 800})
        spill = page.locator("html, .scroll").evaluate_all(
            "all => all.map(e => e.scrollWidth - e.clientWidth)"
        )
        assert max(spill) == 0
        before, after = (view.bounding_box() for view in page.locator(".views").first.locator("svg").all())
        assert before["width"] > 280 and (after["y"] > before["y"]) == stacked


def test_no_headings_collide_at_320_pixels(report):
    page, _ = report
    page.set_viewport_size({"width": 320, "height": 800})
    gaps = page.locator("thead tr").evaluate_all(
        """rows => rows.flatMap(row => {
            const texts = [...row.cells].filter(cell => cell.offsetWidth).map(cell => {
                const range = document.createRange();
                range.selectNodeContents(cell);
                return range.getBoundingClientRect();
            });
            return texts.slice(1).map((text, n) => text.left - texts[n].right);
        })"""
    )
    assert len(gaps) > 15 and min(gaps) >= 6


def test_a_search_without_a_match_says_so(report):
    page, _ = report
    for wanted, said in (("<b>zebra", 'No class matches "<b>zebra".'), ("猫", "")):
        page.get_by_role("searchbox").fill(wanted)
        assert page.get_by_role("status", include_hidden=True).text_content() == said


def test_it_names_the_version_and_the_seed(report):
    footer = report[0].locator("footer").inner_text()
    assert f"Version: {version('odgcn')}" in footer and "Seed: 0" in footer and "Command: odgcn" in footer


def test_a4_keeps_before_beside_after(report):
    page, _ = report
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 6
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1032})  # A4 within its margins
    before, after = (view.bounding_box() for view in page.locator(".views").first.locator("svg").all())
    assert before["y"] == after["y"] and before["x"] < after["x"]


@pytest.fixture
def many_classes(browser, tmp_path):
    truth, rescored = simulate(40, [f"kind {c}" for c in range(120)])
    present(summarize(truth, rescored(0.5), rescored(1)), html=tmp_path / "many.html")
    page = browser.new_page()
    page.goto((tmp_path / "many.html").as_uri())
    yield page
    page.close()


def test_sorting_goes_back_to_the_first_row(many_classes):
    box = many_classes.locator(".tall")
    assert box.evaluate("box => { box.scrollTop = 500; return box.scrollTop }") == 500
    many_classes.get_by_role("button", name="Before").dispatch_event("click")
    assert box.evaluate("box => box.scrollTop") == 0


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on PATH")
def test_each_printed_page_of_classes_has_the_headings(many_classes):
    pdf = many_classes.pdf(format="A4")
    text = subprocess.run(
        ["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True, check=True
    ).stdout
    pages = [page for page in text.split(b"\f") if re.search(rb"kind \d", page)]
    assert len(pages) > 1 and all(re.search(rb"Class +Objects +Before", page) for page in pages)
