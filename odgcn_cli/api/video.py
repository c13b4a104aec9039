"""Detecting a video's frames in order, and refining them if there is a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from odgcn_cli.api.live import LiveRefiner
from odgcn_cli.api.refine_files import Run
from odgcn_cli.detectors.batches import detect_picture
from odgcn_cli.detectors.run import Runner
from odgcn_cli.detectors.video import read_frames
from odgcn_cli.runtime.progress import progress
from odgcn_cli.structures import Detections, Images


def detect_video(
    path: Path, frames: Images, runners: Sequence[Runner], refining: Run | None
) -> Iterator[Detections]:
    """Each frame's rows, in pixels. Fills in the sizes of `frames`."""
    live = refining and LiveRefiner(refining.refiner, [runner.detector for runner in runners])
    with progress("Detecting", len(frames)) as advance:
        for number, picture in enumerate(read_frames(path)):
            frames.sizes[number] = picture.size
            if refining and live:
                rows = refining.finished(live(picture).bare())
            else:
                rows = runners[0].labels.rows(detect_picture(runners[0].detector, picture, str(path)))
            yield replace(rows, image=np.full(len(rows), number))
            advance(1, "")
