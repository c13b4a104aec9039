"""Where odgcn keeps what it can compute again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "odgcn")
    folder = Path(os.environ.get("ODGCN_CACHE") or usual, name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
