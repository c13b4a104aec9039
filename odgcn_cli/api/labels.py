"""Between the class labels of a frame and a model's classes."""

import logging
from dataclasses import dataclass

import numpy as np

from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.ids import number, some
from odgcn_cli.structures import Ints

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelSpace:
    position_of: dict[int, int]
    label_of: Ints  # (C,) -1 for a class that has no label here

    @classmethod
    def of(cls, position_of: dict[int, int], classes: int) -> "LabelSpace":
        label_of = np.full(classes, -1)
        for label, position in reversed(position_of.items()):
            label_of[position] = label
        return cls(position_of, label_of)

    def positions(self, labels: Ints) -> Ints:
        """-1 for a label that the model lacks."""
        find = self.position_of.get
        return np.array([find(label, -1) for label in labels.ravel().tolist()], np.int64).reshape(
            labels.shape
        )


class LabelSpaces:
    def __init__(self, convention: FileConvention, detector: DetectorSettings | None) -> None:
        self._reading = convention
        self._by_names: dict[tuple[tuple[int, str], ...], LabelSpace] = {}
        self._detector_names = detector.class_names if detector else None
        ids = [None if id_ is None else number(id_) for id_ in convention.class_ids]
        self._by_id = LabelSpace.of({id_: c for c, id_ in enumerate(ids) if id_ is not None}, len(ids))

    def for_numbers(self) -> LabelSpace:
        """Bare labels are the detector's own if it was run for training, and else the training file's ids."""
        if self._detector_names:
            return self.for_names(self._detector_names)
        if not self._by_id.position_of:
            raise InputError("This model's classes have names and no numbers, so it cannot read bare labels.")
        return self._by_id

    def for_names(self, names: dict[int, str]) -> LabelSpace:
        key = tuple(names.items())
        if key not in self._by_names:
            self._by_names[key] = self._join(names)
        return self._by_names[key]

    def _join(self, names: dict[int, str]) -> LabelSpace:
        convention = self._reading
        if self._detector_names and names.keys() == self._detector_names.keys():
            renamed = not set(names.values()) & set(self._detector_names.values())
            names = self._detector_names if renamed else names  # as by --class-names
        joined = join_classes(names, convention.class_ids, convention.class_names)
        joined = {label: c for label, c in joined.items() if convention.class_ids[c] is not None}
        if not joined:
            raise InputError(
                f"None of the frame's classes ({some(names.values())}) is one of the model's "
                f"({some(convention.class_names)})."
            )
        if lacking := [name for label, name in names.items() if label not in joined]:
            log.info(
                f"The model lacks {len(lacking):,} classes, whose boxes stay as they are: {some(lacking)}."
            )
        return LabelSpace.of(joined, len(convention.class_ids))
