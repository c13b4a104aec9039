"""Runs with no terminal, or no home."""

import logging
import os
from threading import Event

import pytest

from odgcn_cli.runtime import folders, progress

LIBRARIES = ("HF_HOME", "TORCH_HOME", "YOLO_CONFIG_DIR", "MPLCONFIGDIR")


def test_the_time_left_ignores_the_steps_that_were_resumed(monkeypatch):
    tally = progress.Tally("Detecting", 2000)
    for now, steps, status, line in [
        (0, 1000, "", "Detecting: 1,000 of 2,000"),
        (50, 100, "2 unreadable", "Detecting: 1,100 of 2,000, about 0:07:30 left, 2 unreadable"),
        (80, 0, "", "Detecting: 1,100 of 2,000, about 0:07:00 left"),
        (900, 0, "", "Detecting: 1,100 of 2,000"),
    ]:
        monkeypatch.setattr(progress, "monotonic", lambda now=now: now)
        tally.advance(steps, status)
        assert tally.line() == line


def test_a_redirected_log_gets_lines_during_one_long_step(monkeypatch):
    said = Event()

    class Listener(logging.Handler):
        def emit(self, record):
            if record.getMessage() == "Training: 0 of 7, trying boxes":
                said.set()

    log = logging.Logger("progress", logging.INFO)
    log.addHandler(Listener())
    monkeypatch.setattr(progress, "log", log)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(progress.Console, "is_terminal", False)
    with progress.progress("Training", 7) as advance:
        advance(0, "trying boxes")
        assert said.wait(60)


@pytest.fixture
def home(tmp_path, monkeypatch):
    ours = ("ODGCN_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", *LIBRARIES)
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    path = tmp_path / "home"
    monkeypatch.setattr(os, "environ", environment | {"HOME": str(path), "USERPROFILE": str(path)})
    return path


def test_a_home_holds_the_cache_and_the_libraries_keep_their_own_folders(home):
    assert folders.cache_folder("runs") == home / ".cache/odgcn/runs"
    folders.house_libraries()
    assert not set(LIBRARIES) & set(os.environ)


@pytest.mark.parametrize("known", [True, False], ids=["unwritable", "unknown"])
def test_without_a_home_everything_gets_a_folder(home, known, monkeypatch):
    home.touch()  # not even root can make a folder under a file
    if not known:
        monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    cache = folders.cache_folder("runs")
    assert cache.is_dir() and cache.is_absolute() and cache == folders.cache_folder("runs")
    folders.house_libraries()
    assert all(os.environ[name].startswith(str(cache.parent)) for name in LIBRARIES)


def test_weights_that_are_built_into_a_read_only_home_stay_in_use(home, monkeypatch):
    (home / ".cache/huggingface").mkdir(parents=True)
    monkeypatch.setattr(folders, "_can_write", lambda folder: False)
    folders.house_libraries()
    assert "HF_HOME" not in os.environ and "TORCH_HOME" in os.environ
