"""Label Studio's names for uploaded images: "my cat.jpg" becomes "3fa85f64-my_cat.jpg"."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

PREFIX = re.compile(r"([0-9a-f]{8})(?:-|__)(?=.)")
DROPPED = re.compile(r"[^-\w.]")  # by Django, which stores the uploads


def are_uploads(names: Sequence[str]) -> bool:
    """A prefix is random. Dates have no letter, and a scene's or a camera's hash repeats."""
    prefixes = [match[1] for name in names if (match := PREFIX.match(_last_part(name)))]
    return not all(map(str.isdecimal, prefixes)) and len(set(prefixes)) > 0.9 * len(prefixes)


def original_names(names: Sequence[str]) -> list[str]:
    """What an upload's name and its original's have in common."""
    plain = [_last_part(name) for name in names]
    if are_uploads(names):
        plain = [name[match.end() :] if (match := PREFIX.match(name)) else name for name in plain]
    return [DROPPED.sub("", unquote(name).replace(" ", "_")) for name in plain]


def find_uploads(names: Sequence[str], known: list[Path | None], files: Sequence[Path]) -> list[Path | None]:
    """Each name's file: the `known` one, or else the original of an upload, or the reverse."""
    on_disk = [] if all(known) else [file.name for file in files]
    if not (on_disk and (are_uploads(names) or are_uploads(on_disk))):
        return known
    keys = original_names(on_disk)
    counts = Counter(keys)
    by_key = {key: file for key, file in zip(keys, files, strict=True) if counts[key] == 1}
    wanted = original_names(names)
    uses = Counter(wanted)  # two uploads of one name may be two pictures
    return [
        file or (by_key.get(key) if uses[key] == 1 else None) for file, key in zip(known, wanted, strict=True)
    ]


def _last_part(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]
