"""Bytes on disk that can be computed again. The least recently used go when a cache is full."""

import os
import sqlite3
from typing import Any

import diskcache

from odgcn_cli.errors import InputError
from odgcn_cli.runtime.folders import cache_folder

DEFAULT_GB = 20


class BytesOnly(diskcache.Disk):
    def fetch(self, mode: int, *entry: Any) -> bytes:
        """diskcache would unpickle an entry that asked for it, and the folder may be shared."""
        return b"" if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, *entry)


def open_cache(name: str) -> diskcache.Cache:
    folder = cache_folder(name)
    try:
        limit = float(os.environ.get("ODGCN_CACHE_GB") or DEFAULT_GB) * 1e9
        return diskcache.Cache(
            folder, disk=BytesOnly, size_limit=limit, eviction_policy="least-recently-used"
        )
    except ValueError as error:
        raise InputError(f"ODGCN_CACHE_GB must be a number: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{folder} cannot be used ({error}). Delete it, or set ODGCN_CACHE.") from error
