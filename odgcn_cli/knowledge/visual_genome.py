"""Visual Genome's own JSON files, versions 1.0 to 1.4: boxes, attributes and relationships.

A class is an object's first synset. Version 1.0 has no synsets, so there it is the first name.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.ids import Codes
from odgcn_cli.formats.json_text import parse_json
from odgcn_cli.formats.limits import check_box_count, check_class_count
from odgcn_cli.structures import Classes, Floats, GroundTruth, Images, Ints

PARTS = ("objects", "image_data", "attributes", "relationships")
TOP_WORDS = 200  # attributes, and predicates, as in the HKRM paper


class _Thing(msgspec.Struct, gc=False, kw_only=True):
    synsets: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    object_names: tuple[str, ...] = ()  # in 1.0's attributes
    name: str = ""  # in most relationships
    attributes: tuple[str, ...] = ()

    @property
    def class_name(self) -> str:
        if self.synsets:
            return self.synsets[0]
        return _word((self.names or self.object_names or (self.name,))[0])


class _Object(_Thing, gc=False):
    x: float
    y: float
    w: float
    h: float


class _Relationship(msgspec.Struct, gc=False):
    subject: _Thing
    predicate: str
    object: _Thing


class _OfImage(msgspec.Struct, gc=False, kw_only=True):
    image_id: int | None = None
    id: int | None = None  # in 1.0

    @property
    def image(self) -> int:
        if (image_id := self.id if self.image_id is None else self.image_id) is None:
            raise msgspec.ValidationError("An image has no `image_id`")
        return image_id


class _ImageData(_OfImage):
    width: float
    height: float
    url: str = ""


class _Objects(_OfImage):
    objects: list[_Object]


class _Attributes(_OfImage):
    attributes: list[_Thing]


class _Relationships(_OfImage):
    relationships: list[_Relationship]


def find_part(folder: Path, part: str) -> Path | None:
    return next(filter(Path.is_file, (folder / f"{part}.json", folder / f"{part}.json.gz")), None)


def is_visual_genome(folder: Path) -> bool:
    return bool(find_part(folder, "objects") or find_part(folder, "image_data"))


def read_visual_genome(folder: Path, top_classes: int) -> GroundTruth:
    """The boxes of the `top_classes` most frequent classes, in that order, and the images that have any."""
    ids, codes, xywh, code_of, synsets = _read(folder, "objects", _Objects, lambda rows: _boxes(folder, rows))
    counts = np.bincount(codes, minlength=len(code_of))
    names = _most_frequent(
        Counter({name: int(counts[code_of[name]]) for name in synsets or code_of}), top_classes
    )
    if not names:
        raise InputError(f"{folder} has no named objects in its objects.json.")
    check_class_count(folder, len(names))
    label_of_code = np.full(len(code_of), -1)
    label_of_code[[code_of[name] for name in names]] = np.arange(len(names))
    keep = (label_of_code[codes] >= 0) & (xywh[:, 2:] > 0).all(axis=1)
    image_ids, image = np.unique(ids[keep], return_inverse=True)
    return GroundTruth(
        images=_images(folder, image_ids.tolist()),
        classes=Classes(tuple(range(1, len(names) + 1)), tuple(names)),
        image=image,
        label=label_of_code[codes[keep]],
        xywh=xywh[keep],
        area=xywh[keep, 2] * xywh[keep, 3],
        crowd=np.zeros(len(image), bool),
    )


def count_attributes(folder: Path, names: Sequence[str]) -> Floats:
    """(C, K) how often each of these classes has each of the most frequent attributes."""

    def tally(rows: Iterator[_Attributes]) -> Counter[tuple[str, str]]:
        things = (thing for row in rows for thing in row.attributes)
        return Counter((_word(word), thing.class_name) for thing in things for word in thing.attributes)

    tallies = _of_top_words(_read(folder, "attributes", _Attributes, tally), names)
    table, column = np.zeros((len(names), TOP_WORDS)), Codes[str]()
    for word, (label,), count in tallies:
        table[label, column[word]] += count
    return table[:, : len(column)]


def count_relationships(folder: Path, names: Sequence[str]) -> Floats:
    """(C, C) how often one of the most frequent predicates joins a subject's class to an object's."""

    def tally(rows: Iterator[_Relationships]) -> Counter[tuple[str, str, str]]:
        links = (link for row in rows for link in row.relationships)
        return Counter((_word(it.predicate), it.subject.class_name, it.object.class_name) for it in links)

    table = np.zeros((len(names), len(names)), np.float32)
    for _, pair, count in _of_top_words(_read(folder, "relationships", _Relationships, tally), names):
        table[pair] += count
    return table


def _read[T](folder: Path, part: str, row_type: type[_OfImage], consume: Callable[[Iterator], T]) -> T:
    """Decode one image at a time: as Python objects, a whole file would take gigabytes."""
    if not (path := find_part(folder, part)):
        raise InputError(f"{folder} has no {part}.json. Put Visual Genome's file there, unzipped.")
    decode = msgspec.json.Decoder(row_type, strict=False).decode
    return parse_json(
        path,
        lambda text: consume(map(decode, msgspec.json.decode(text, type=list[msgspec.Raw]))),
        f"Visual Genome's {part}.json",
    )


def _boxes(folder: Path, rows: Iterator[_Objects]) -> tuple[Ints, Ints, Floats, Codes[str], set[str]]:
    """Each box's image id, class code and xywh; the codes; and which of the classes are synsets."""
    ids, codes, xywh = array("d"), array("q"), array("d")
    code_of, synsets = Codes[str](), set[str]()
    for row in rows:
        check_box_count(folder, row.image, len(row.objects))
        ids.extend([row.image] * len(row.objects))
        for box in row.objects:
            codes.append(code_of[box.class_name])
            xywh.extend((box.x, box.y, box.w, box.h))
            synsets.update(box.synsets[:1])
    return np.asarray(ids, np.int64), np.asarray(codes), np.asarray(xywh).reshape(-1, 4), code_of, synsets


def _images(folder: Path, ids: list[int]) -> Images:
    listed = _read(folder, "image_data", _ImageData, lambda rows: {row.image: row for row in rows})
    if missing := [id_ for id_ in ids if id_ not in listed]:
        raise InputError(
            f"{folder}: image_data.json lacks {len(missing):,} images of objects.json, such as {missing[0]}. "
            "Take both from one release."
        )
    rows = [listed[id_] for id_ in ids]
    return Images(
        ids=tuple(ids),
        file_names=tuple("/".join(row.url.split("/")[-2:]) or f"{row.image}.jpg" for row in rows),
        sizes=np.array([(row.width, row.height) for row in rows], float).reshape(-1, 2),
        folder=folder if (folder / "VG_100K").is_dir() else None,
    )


def _of_top_words(tallies: Counter, names: Sequence[str]) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """Of counts keyed by (word, *classes), those with a frequent word and with every class among `names`."""
    totals = Counter[str]()
    for key, count in tallies.items():
        totals[key[0]] += count
    top, label = set(_most_frequent(totals, TOP_WORDS)), {name: place for place, name in enumerate(names)}
    for (word, *classes), count in tallies.items():
        if word in top and all(name in label for name in classes):
            yield word, tuple(label[name] for name in classes), count


def _most_frequent(counts: Counter[str], top: int) -> list[str]:
    """Ties go by name, so that the order of a file does not matter."""
    return sorted(filter(None, counts), key=lambda name: (-counts[name], name))[:top]


def _word(text: str) -> str:
    return " ".join(text.lower().split())  # the files have "ON", "on" and "on "
