"""A YOLO data.yaml: its keys, and where a split's images are. Its `download` key is never looked at.

The reference is Ultralytics' `check_det_dataset` and `get_img_files`. Where those find nothing, more places
are tried, since the file was usually written on another machine.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from odgcn_cli.errors import InputError
from odgcn_cli.formats.files import read_text
from odgcn_cli.formats.images import SUFFIXES
from odgcn_cli.formats.json_text import explain
from odgcn_cli.formats.limits import MAX_YAML_BYTES

NULLS = ("", "~", "null", "Null", "NULL", "None")
SPLITS = ("train", "val", "test")
VAL_ALIASES = ("val", "valid", "validation")
SPLIT_NAME = re.compile(r"(?<![a-z])(train(ing|val)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE)
IMAGE_SUFFIXES = (*SUFFIXES, ".dng", ".heic", ".heif")  # one that cannot be decoded is reported, not skipped


class Config(msgspec.Struct):
    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    path: str = ""
    kpt_shape: list[int] | None = None


@dataclass(frozen=True)
class ImageFolder:
    path: Path
    resolved: Path  # with the split's own links followed, which is where Ultralytics starts for the labels
    names: list[str]


@dataclass(frozen=True)
class Split:
    folders: list[ImageFolder]
    relocated: list[str]  # a sentence for each path that was not where the file says

    def images(self) -> list[Path]:
        return list(dict.fromkeys(folder.path / name for folder in self.folders for name in folder.names))


class DataYaml:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.absolute().parent
        try:
            # BaseLoader builds only text, lists and maps: a class named `no` or `010` stays as it is written.
            content = yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
            if content is None:
                raise InputError(f"{path} is empty. Expected a YOLO data.yaml.")
            if isinstance(content, dict):
                content = {key: value for key, value in content.items() if value and value not in NULLS}
            self.config = msgspec.convert(content, Config, strict=False, str_keys=True)
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is not a YOLO data.yaml: {explain(error)}.") from error
        except RecursionError as error:
            raise InputError(f"{path} is nested past the limit (about 300 levels).") from error
        self._content = content
        self._root = Path(os.path.expanduser(_forward(self.config.path)))  # noqa: PTH111, never raises
        self._roots = self._possible_roots()

    def entries(self, split: str) -> list[str]:
        """The folders, lists or images that a split names; none if there is no such split."""
        keys = VAL_ALIASES if split == "val" else (split,)
        chosen: object = next((self._content[key] for key in keys if key in self._content), [])
        entries = [chosen] if isinstance(chosen, str) else chosen
        if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
            raise InputError(
                f"{self.path} is not a YOLO data.yaml: `{split}` is not a path or a list of them."
            )
        return [_forward(entry) for entry in entries if entry]

    def split(self, split: str) -> Split:
        if not (entries := self.entries(split)):
            present = ", ".join(name for name in SPLITS if self.entries(name)) or "none"
            raise InputError(
                f"{self.path} has no {split!r} split (it has: {present}); choose one with --split."
            )
        result = Split([], [])
        for entry in entries:
            if not (place := self._find(entry, result)):
                expected = os.path.normpath(self._roots[0] / entry)
                raise InputError(
                    f"{self.path}: {entry} is not at {expected}. Mend `path` or the split; "
                    "nothing is downloaded."
                )
            self._add(place, result)
        return result

    def available_images(self, split: str) -> list[Path]:
        """Those of a split's images that are on this machine."""
        result = Split([], [])
        for entry in self.entries(split):
            if place := self._find(entry, result):
                self._add(place, result)
        return result.images()

    def _possible_roots(self) -> list[Path]:
        here, root = self.folder, self._root
        stores = _datasets_dir() if self.config.path else []
        usual = [here / "datasets", here.parent / "datasets", Path.cwd() / "datasets"]
        roots = [here / root, root.absolute(), *(store / root for store in stores), here]
        return list(dict.fromkeys([*roots, *(store / root for store in usual)]))

    def _find(self, entry: str, result: Split) -> Path | None:
        spellings = (entry, entry.removeprefix("../"))  # Roboflow writes ../valid/images for valid/images
        for root in self._roots:
            for spelling in spellings:
                if place := existing(root / spelling):
                    return place
        others = [self._root / each for name in SPLITS for each in self.entries(name) if each != entry]
        for tail in _tails(self._root / entry, others):
            if place := existing(self.folder / tail):
                result.relocated.append(f"{entry} is not there, so {place} is read.")
                return place
        return None

    def _add(self, place: Path, result: Split) -> None:
        if place.is_dir():
            result.folders.extend(_walk(place, place.resolve(), ()))
        elif _is_image(place.name):
            result.folders.append(ImageFolder(place.parent, place.parent, [place.name]))
        else:
            result.folders.extend(self._listed(place, result))

    def _listed(self, file: Path, result: Split) -> Iterator[ImageFolder]:
        names: dict[str, list[str]] = {}
        for line in read_text(file).splitlines():
            folder, name = os.path.split(_forward(line.strip().strip('"')))
            if _is_image(name):
                names.setdefault(folder, []).append(name)
        beside = file.resolve().parent if file.is_symlink() else file.parent
        bases = (beside, file.parent, *self._roots, Path.cwd())
        for folder, listed in names.items():
            places = (existing(base / folder) for base in bases)
            place = next((each for each in places if each and _holds_any(each, listed)), None)
            if not place:
                moved = (existing(base / tail) for tail in _tails(Path(folder), []) for base in bases[:-1])
                if place := next((each for each in moved if each and _holds_any(each, listed)), None):
                    result.relocated.append(f"{folder} is not there, so {place} is read.")
            place = place or Path(os.path.normpath(beside / folder))
            yield ImageFolder(place, place, listed)


def existing(path: Path) -> Path | None:
    """The absolute path, if it exists in this or another case, as it would on Windows or a Mac."""
    plain = Path(os.path.normpath(path))
    if _exists(path):  # `..` after a link leads elsewhere than the text suggests
        return plain if _exists(plain) and plain.samefile(path) else path.resolve()
    located = Path(plain.anchor)
    for part in plain.parts[1:]:
        if not _exists(located / part):
            names = os.listdir(located) if os.access(located, os.R_OK) and located.is_dir() else []  # noqa: PTH208
            alike = [name for name in names if name.casefold() == part.casefold()]
            if len(alike) != 1:
                return None
            part = alike[0]
        located /= part
    return located if _exists(located) else None


def _exists(path: Path) -> bool:
    """`Path.exists` raises for a place such as /root/data, which another machine's paths often name."""
    return os.path.exists(path)  # noqa: PTH110


def _holds_any(folder: Path, names: Sequence[str]) -> bool:
    return any(_exists(folder / name) for name in names)


def _forward(path: str) -> str:
    return re.sub(r"\\+", "/", path)


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def _tails(path: Path, others: Sequence[Path]) -> Iterator[Path]:
    """The path's ends, longest first, for as long as they cannot be taken for another split."""
    parts = tuple(part for part in path.parts if part not in (path.anchor, ".."))
    for start in range(len(parts)):
        tail = parts[start:]
        if any(other.parts[-len(tail) :] == tail and other != path for other in others):
            return
        if start and SPLIT_NAME.fullmatch(parts[start - 1]) and not any(map(SPLIT_NAME.search, tail)):
            return
        yield Path(*tail)


def _walk(folder: Path, resolved: Path, above: tuple[Path, ...]) -> Iterator[ImageFolder]:
    """As `glob` does: through links, and past hidden folders such as .ipynb_checkpoints."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not entry.name.startswith("."))
    yield ImageFolder(folder, resolved, [name for name, is_dir in entries if not is_dir and _is_image(name)])
    for name, is_dir in entries:
        if is_dir:
            yield from _walk(folder / name, resolved / name, (*above, real))


def _datasets_dir() -> list[Path]:
    """Ultralytics' setting, if it has one. Importing it to ask would take seconds."""
    usual = {"win32": "~/AppData/Roaming", "darwin": "~/Library/Application Support"}
    home = os.environ.get("YOLO_CONFIG_DIR") or usual.get(sys.platform) or os.environ.get("XDG_CONFIG_HOME")
    try:
        settings = Path(home or "~/.config", "Ultralytics", "settings.json").expanduser()
        return [Path(json.loads(settings.read_bytes())["datasets_dir"]).absolute()]
    except OSError, ValueError, KeyError, TypeError, RuntimeError:
        return []
