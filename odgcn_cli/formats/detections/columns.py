"""Gathering a detections file's columns, a block of rows at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from odgcn_cli.formats.detections.detection_file import DetectionFile, Text
from odgcn_cli.formats.detections.fields import Layout
from odgcn_cli.formats.ids import Codes, canonical
from odgcn_cli.formats.limits import check_class_count
from odgcn_cli.structures import Id, Ints


class Named:
    """Numbers the images or the classes of a file, whose rows give an id, a name or both."""

    def __init__(self) -> None:
        self.pairs = Codes[tuple[Id | None, str | None]]()

    def of(self, ids: Sequence[Id | None], names: Sequence[str | None] = ()) -> Ints:
        if any(names):
            return self.pairs.of(zip(ids, names, strict=True))
        distinct = Codes[Id | None]()  # quicker than a pair for each row
        rows = distinct.of(ids)
        return self.pairs.of((id_, None) for id_ in distinct)[rows]

    def settle(self, listed: dict[Id, str | None]) -> tuple[Ints, tuple[Id, ...], tuple[str | None, ...]]:
        """Merge the spellings of each. Gives every pair's position (-1 if empty), the ids and the names."""
        names: dict[Id | None, str | None] = {}
        ids_tell = True
        for id_, name in self.pairs:
            if name:
                first = names.setdefault(None if id_ is None else canonical(id_), name)
                ids_tell &= id_ is not None and first == name
        table: dict[Id, tuple[int, Id, str | None]] = {}
        places = []
        for id_, name in self.pairs:
            key = id_ if ids_tell or not name else name
            if key is None:
                places.append(-1)
                continue
            same = canonical(key)
            entry = (len(table), key, name or names.get(same) or listed.get(same))
            places.append(table.setdefault(same, entry)[0])
        ids, known_names = (tuple(entry[column] for entry in table.values()) for column in (1, 2))
        return np.array([*places, -1], np.int32), ids, known_names  # type: ignore[return-value]


class Columns:
    def __init__(self, path: Path, classes: Named | None = None) -> None:
        self.path, self.images, self.classes = path, Named(), classes or Named()
        # Growing buffers, because joining a list of blocks would hold each column twice.
        self._image, self._category, self._boxes, self._score, self._fixed = (bytearray() for _ in range(5))

    def __len__(self) -> int:
        return len(self._fixed)

    def add(self, image: Ints, category: Ints, boxes: object, score: object, fixed: bytes) -> None:
        """`image` and `category` come from `images.of` and `classes.of`."""
        self._image += image.data
        self._category += category.data
        self._boxes += np.ascontiguousarray(boxes, float).ravel().data
        self._score += np.ascontiguousarray(score, float).data
        self._fixed += fixed
        check_class_count(self.path, len(self.classes.pairs) // 2)  # each may come with and without its name

    def file(
        self,
        text: Text,
        layout: Layout | None = None,
        file_names: dict[Id, str | None] | None = None,
        class_names: dict[Id, str | None] | None = None,
    ) -> tuple[DetectionFile, Ints]:
        """The file, without class scores, and the position there of each code of `classes`."""
        image_place, image_ids, image_names = self.images.settle(file_names or {})
        class_place, class_ids, names = self.classes.settle(class_names or {})
        check_class_count(self.path, len(class_ids))
        file = DetectionFile(
            path=self.path,
            text=text,
            image_ids=image_ids,
            file_names=image_names,
            class_ids=class_ids,
            class_names=names,
            image=image_place[np.frombuffer(self._image, np.int32)],
            category=class_place[np.frombuffer(self._category, np.int32)],
            boxes=np.frombuffer(self._boxes).reshape(-1, 4),
            score=np.frombuffer(self._score),
            alt_category=np.empty((len(self), 0), np.int32),
            alt_score=np.empty((len(self), 0)),
            fixed_box=np.frombuffer(self._fixed, bool),
            layout=layout,
        )
        return file, class_place
