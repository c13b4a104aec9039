"""Between the class labels of a frame and a model's classes."""

import logging

from odgcn_cli.detectors.classes import LabelSpace, join_classes
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.formats.ids import number, some

log = logging.getLogger(__name__)


class LabelSpaces:
    def __init__(self, convention: FileConvention, detector: DetectorSettings | None) -> None:
        self._convention = convention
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
        convention = self._convention
        if self._detector_names and names.keys() == self._detector_names.keys():
            renamed = not set(names.values()) & set(self._detector_names.values())
            names = self._detector_names if renamed else names  # as by --class-names
        joined = join_classes(names, convention.class_ids, convention.class_names)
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
