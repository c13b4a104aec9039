"""A file that is refined in parts gives what it gives when read whole."""

import gzip
import json
import random

import pytest

from odgcn_cli.api import refine_files
from odgcn_cli.formats.detections import parts


def padded(rows):
    padding = {"category_id": -1, "bbox": [0, 0, 0, 0], "score": 0}
    return [each for n, row in enumerate(rows) for each in [row, row | padding][: 1 + (n % 7 == 0)]]


def repeating(*places):
    return lambda rows: [each for n, row in enumerate(rows) for each in [row] * (1 + (n in places))]


def ending_with(**fields):
    return lambda rows: [*rows, rows[-1] | fields]


STREAMED = {
    "clean": list,
    "padded": padded,
    "one repeat": repeating(3),
    "repeats far apart": repeating(3, 900),
    "ids": lambda rows: [row | {"id": n} for n, row in enumerate(rows)],
    "a late unknown class": ending_with(category_id=999),
    "a late fused score": ending_with(score=1.3),
    "a late negative size": ending_with(bbox=[5, 5, -1, 4]),
    "a late field": ending_with(depth=float("nan"), score=0.5),
}
READ_WHOLE = {
    "shuffled": lambda rows: random.Random(0).sample(rows, len(rows)),
    "one stray": lambda rows: [*rows[1:], rows[0]],
    "twice": lambda rows: rows + rows,
    "a data set": lambda rows: {"annotations": rows},
}


@pytest.fixture
def both_ways(cli, trained, tmp_path, monkeypatch):
    """Checks that both ways agree. Gives the exit status, the messages, and whether the file was streamed."""

    def run(content, output="out.json"):
        source, out, outcomes = tmp_path / "in.json", tmp_path / output, []
        source.write_bytes(content)
        read, read_whole = refine_files.read_detections, []
        monkeypatch.setattr(
            refine_files, "read_detections", lambda path: read_whole.append(path) or read(path)
        )
        monkeypatch.setattr(parts, "PART_BYTES", 20_000)
        monkeypatch.setattr(parts, "SAMPLE_ROWS", 600)
        for large in (parts.LARGE_BYTES, 0):
            monkeypatch.setattr(parts, "LARGE_BYTES", large)
            done = cli("refine", source, "--model", trained.model, "-o", out)
            outcomes.append((done.status, sorted(done.err.splitlines()), out.exists() and out.read_bytes()))
            out.unlink(missing_ok=True)
        assert outcomes[0] == outcomes[1]
        assert bool(outcomes[1][2]) == (done.status == 0)
        assert list(tmp_path.iterdir()) == [source]
        return done.status, done.err, len(read_whole) == 1

    return run


@pytest.mark.parametrize("case", STREAMED | READ_WHOLE)
def test_parts_change_nothing(both_ways, new_rows, case):
    status, _, streamed = both_ways(json.dumps((STREAMED | READ_WHOLE)[case](new_rows)).encode())
    assert (status, streamed) == (0, case in STREAMED)


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_gzipped_lines(both_ways, new_rows, output):
    lines = "\n".join(map(json.dumps, ending_with(depth=3, score=0.5)(new_rows)))
    status, _, streamed = both_ways(gzip.compress(lines.encode("utf-8-sig")), output)
    assert (status, streamed) == (0, True)


@pytest.mark.parametrize("fault", [{"score": None}, {"score": -3}, {"bbox": [0, 0, 1e20, 1]}])
def test_a_late_fault_names_its_row_and_leaves_no_output(both_ways, new_rows, fault):
    status, message, _ = both_ways(json.dumps(ending_with(**fault)(new_rows)).encode())
    assert status == 2
    assert f"row {len(new_rows) + 1:,}" in message
