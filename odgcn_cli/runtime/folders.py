"""Where odgcn, and the libraries that it loads, keep what they can compute or download again."""

import logging
import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("ODGCN_CACHE") or _usual_cache(), name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def house_libraries() -> None:
    """Give a folder to each library that could not make its own, as under `docker run --user`.

    One that is there already stays in use, even if it is read-only: an image may have its weights built in.
    """
    usual = {
        "HF_HOME": _in_home("XDG_CACHE_HOME", ".cache", "huggingface"),
        "TORCH_HOME": _in_home("XDG_CACHE_HOME", ".cache", "torch"),
        "YOLO_CONFIG_DIR": _in_home("XDG_CONFIG_HOME", ".config", "Ultralytics"),
        "MPLCONFIGDIR": _in_home("XDG_CONFIG_HOME", ".config", "matplotlib"),
    }
    for variable, folder in usual.items():
        if variable not in os.environ and not (os.access(folder, os.R_OK) or _can_write(folder)):
            os.environ[variable] = str(cache_folder(folder.name))


def _usual_cache() -> Path:
    folder = _in_home("XDG_CACHE_HOME", ".cache", "odgcn")
    return folder if _can_write(folder) else Path(_temporary_cache().name)


@cache
def _temporary_cache() -> TemporaryDirectory:
    log.info("No home folder can be written to, so the cache lasts for this run. Set ODGCN_CACHE to keep it.")
    return TemporaryDirectory(prefix="odgcn-", ignore_cleanup_errors=True)


def _in_home(variable: str, default: str, name: str) -> Path:
    """A path that starts with `~`, if the user has no home."""
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}"), name)  # noqa: PTH111


def _can_write(folder: Path) -> bool:
    if folder.parts[0] == "~":
        return False
    nearest = next((path for path in (folder, *folder.parents) if os.access(path, os.F_OK)), folder)
    return os.access(nearest, os.W_OK) and nearest.is_dir()
