"""No command replaces a file that it reads."""

import os
from contextlib import suppress
from threading import Thread

import pytest

from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import check_outputs, guarding_inputs, replacing
from tests.formats.ground_truth.test_voc import thing, voc
from tests.formats.ground_truth.test_yolo import dataset, predictions
from tests.formats.samples import save

EVAL = "eval out --gt set"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset(tmp_path / "set", "val: val.txt\nnames: [cat, dog]")
    save(tmp_path / "set/val.txt", "./images/val/a.png\n./images/val/b.png")
    predictions(tmp_path / "out")
    voc(tmp_path / "voc", a=thing("cat", (1, 1, 5, 5)))
    save(tmp_path / "names.txt", "cat\ndog")
    save(tmp_path / "ade/ADE_val_1.json", {"annotation": {"filename": "a.jpg", "imsize": [5, 5]}})
    save(tmp_path / "hub/model.safetensors", "weights")
    os.link(tmp_path / "set/data.yaml", tmp_path / "linked.json")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        f"{EVAL} --json set/data.yaml",
        f"{EVAL} --json linked.json",
        f"{EVAL} --csv set/val.txt",
        f"{EVAL} --csv set/labels/val/b.txt",
        f"{EVAL} --html set/images/val/a.png",
        f"{EVAL} --json out/a.txt",
        f"{EVAL} --class-ids names.txt --csv names.txt",
        "train out --gt set -o set/labels/val/a.txt",
        "train out --gt set --backbone hub -o hub/model.safetensors",
        "graph build --gt voc -o voc/a.xml",
        "graph build --gt ade -o ade/ADE_val_1.json",
        "graph build --graph coco-attribute --classes set -o set/data.yaml",
    ],
)
def test_an_input_is_never_replaced(cli, files, command):
    victim = files / command.split()[-1]
    content = victim.read_bytes()
    outcome = cli(*command.split())
    assert (outcome.status, victim.read_bytes()) == (2, content)
    assert "an input" in outcome.err and outcome.err.count("\n") == 1


@pytest.mark.parametrize("report", ["set/report.json", "set/labels/val/report.txt", "out/report.json"])
def test_an_earlier_report_among_the_inputs_is_replaced(cli, files, report):
    save(files / report, "old")
    assert cli(*EVAL.split(), "--json", report).status == 0
    assert '"before"' in (files / report).read_text()


def test_a_read_counts_even_if_its_error_is_swallowed(tmp_path):
    path = save(tmp_path / "a.txt", "input")

    def read():
        with suppress(BaseException):
            path.read_text()

    with pytest.raises(InputError, match="also an input"), guarding_inputs():
        check_outputs([path], [])
        (thread := Thread(target=read)).start()
        thread.join()
        with replacing(path) as scratch:
            scratch.write_text("output")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["input"]


def test_an_output_may_be_read_once_it_is_written(tmp_path):
    path = save(tmp_path / "a.png", "old")
    with guarding_inputs():
        check_outputs([path], [], pictures=True)
        with replacing(path) as scratch:
            scratch.write_text("new")
        assert path.read_text() == "new"


def test_an_existing_folder_needs_a_new_name_not_a_file_s(tmp_path):
    with pytest.raises(InputError, match="is a folder, which is never written over; give a new name"):
        check_outputs([tmp_path], [])
