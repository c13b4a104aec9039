"""A live detector's rows on labelled images, in any view, to train on. No row passes through a file."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from odgcn_cli.alignment.aligned import Aligned
from odgcn_cli.alignment.decisions import LANDS
from odgcn_cli.alignment.placement import SAMPLE, Placement
from odgcn_cli.api.detecting import as_read, joined, with_room_for
from odgcn_cli.detectors.image_files import find_images
from odgcn_cli.detectors.settings import PLAIN, DetectorSettings, Overrides, View
from odgcn_cli.errors import InputError
from odgcn_cli.evaluation.matching import nearest
from odgcn_cli.formats.detections.file_convention import FileConvention
from odgcn_cli.structures import Detections, GroundTruth, Ints

log = logging.getLogger(__name__)

FEW_ON_OBJECTS = 0.05  # of the most confident boxes


class Labelled:
    def __init__(
        self,
        spec: str,
        truth: GroundTruth,
        images: Path | None,
        overrides: Overrides,
        device: str | None,
        stored: DetectorSettings | None = None,
    ) -> None:
        if not len(truth):
            raise InputError("The ground truth has no boxes, so there is nothing to score or to learn from.")
        self.truth, self.files = truth, find_images(images, truth.images)

        from odgcn_cli.detectors.run import Runner  # this brings torch

        classes = FileConvention(truth.classes.ids, truth.classes.names)
        overrides = overrides if stored else with_room_for(truth, overrides)
        self.runner = Runner.load(spec, classes, overrides, stored, device)

    def rows(self, view: View, only: Ints | None = None) -> Detections:
        """On all the images, or `only` some. They are cached, so a stopped run resumes."""
        wanted = set(range(len(self.truth.images)) if only is None else only.tolist())
        paths = [path if image in wanted else None for image, path in enumerate(self.files.paths)]
        with ExitStack() as stack:
            run = self.runner.run(stack, replace(self.files, paths=paths), view, cached=True)
            return as_read(joined(chunk[chunk.label >= 0] for chunk in run.chunks()))

    def aligned(self, view: View = PLAIN) -> tuple[Aligned, DetectorSettings]:
        """What `align` makes of the file that `odgcn detect --gt` writes."""
        truth, rows, settings = self.truth, self.rows(view), self.runner.detector.settings
        best = rows[np.argsort(-rows.score, kind="stable")[: min(2 * len(truth), SAMPLE)]]
        landed = nearest(truth, best, same_class=False)[1] >= LANDS
        if view == PLAIN and len(best) and landed.mean() < FEW_ON_OBJECTS:
            log.warning(
                f"Few of {settings.spec}'s best boxes lie on a labelled object. Are these the labels' images?"
            )
        could_be_corners = (rows.xywh[:, 2:] >= rows.xywh[:, :2]).all(axis=1)
        share = float(could_be_corners.mean()) if len(rows) else 1.0
        named = set(self.runner.labels.position_of.values())
        own_ids = tuple(id_ if c in named else None for c, id_ in enumerate(truth.classes.ids))
        convention = FileConvention(own_ids, truth.classes.names, corner_share=share)
        placement = Placement("id", np.unique(rows.image), "xywh", normalised=False)
        aligned = Aligned(convention, truth, rows, placement.coordinates(truth), placement, truth)
        return aligned, msgspec.structs.replace(settings, view=view)
