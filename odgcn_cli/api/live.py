"""Detecting and refining one picture at a time, with every view that a model was trained with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PIL.Image import Image

from odgcn_cli.api.detecting import as_read
from odgcn_cli.api.frames import Picture, as_picture
from odgcn_cli.api.labels import LabelSpaces
from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.interface import Detector, ImageDetections
from odgcn_cli.detectors.views import viewed
from odgcn_cli.structures import Detections

if TYPE_CHECKING:
    from odgcn_cli.api.refining import Refiner


class LiveRefiner:
    def __init__(self, refiner: Refiner, detectors: Sequence[Detector]) -> None:
        """`detectors` has one for each of the model's, without its views."""
        self.refiner, self.detectors, self.labels = refiner, [], []
        for detector, sources in zip(detectors, refiner.stored.by_detector, strict=True):
            spaces = LabelSpaces(sources[0].convention, sources[0].detector)
            self.detectors += [viewed(detector, source.view) for source in sources]
            self.labels += [spaces.for_names(detector.settings.class_names)] * len(sources)

    def __call__(self, picture: Picture, first: ImageDetections | None = None) -> Detections:
        """Rows in pixels and in the model's classes. `first` is the first source's, if that has run."""
        left = self.detectors[1:] if first else self.detectors
        image: Image | None = as_picture(picture) if left else None
        outputs = ([first] if first else []) + [detect_picture(each, image) for each in left if image]
        sources = [labels.rows(each) for labels, each in zip(self.labels, outputs, strict=True)]
        sources = [as_read(rows[rows.label >= 0] if (rows.label < 0).any() else rows) for rows in sources]
        rows = Detections.stack(sources) if len(sources) > 1 else sources[0]
        return self.refiner.refine_frame(rows, outputs[0].size, image or picture)
