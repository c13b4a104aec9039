"""What it takes to run a saved model: its cost in time, and the lines to type."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from odgcn_cli.detectors import is_detector
from odgcn_cli.refiner.model_file import Stored


@dataclass(frozen=True)
class Usage:
    model: Path
    files: tuple[str, ...]  # a detections file for each source
    live: bool = False  # the model can run all of its sources itself
    needs_images: bool = False
    seconds: float | None = None  # to refine one frame
    views: int = 0  # further passes of the one detector
    attaches: bool = False  # to the user's own Ultralytics or torchvision model

    @classmethod
    def of(cls, stored: Stored, model: Path, specs: Sequence[str], seconds: float | None) -> Self:
        """`specs` are the files and detectors that `train` was given."""
        live = all(source.detector for source in stored.sources)
        files = [f"{Path(spec).stem}.json" if is_detector(spec) else spec for spec in specs]
        needs_sizes = stored.mixes_coordinates and not stored.image_size
        detector = stored.sources[0].detector
        return cls(
            model,
            tuple(plain.name for plain, *_ in stored.by_detector) if live else tuple(files),
            live,
            stored.backbone is not None or needs_sizes,
            seconds,
            len(stored.sources) - len(stored.by_detector),
            len(stored.by_detector) == 1 and detector is not None and detector.family != "transformers",
        )

    def cost(self) -> str:
        detectors = "the detector" if len(self.files) == 1 else f"its {len(self.files)} sources"
        detectors += f" {1 + self.views} times, once for each view" * bool(self.views)
        images = " It needs the images too." * self.needs_images
        if self.seconds is None:
            return f"Refining runs after {detectors}.{images}"
        ms = 1000 * self.seconds
        time = f"{ms:.2g}" if ms < 10 else f"{ms:,.0f}"
        return f"Refining took {time} ms a frame on this machine, on top of running {detectors}.{images}"

    def lines(self) -> list[tuple[str, str]]:
        """Each way to use the model: what it is for, and its code."""
        model, fuses = ["--model", str(self.model), "-o", "refined.json"], len(self.files) > 1
        if self.live:
            shell = ("On a folder of images", ["detect", "IMAGES", *model])
        else:
            if not fuses:  # one file is written in its own format
                model[-1] = f"refined-{Path(self.files[0]).name}"
            images = ["--images", "IMAGES"] * self.needs_images
            where = (
                "On detections files, written as for training"
                if fuses
                else "On this file, or a new one like it"
            )
            shell = (where, ["refine", *self.files, *model, *images])
        frames = [f"frame{n + 1}" for n in range(len(self.files))] if fuses else ["frame"]
        arguments = ", ".join(frames + ["image=image"] * self.needs_images)
        path = json.dumps(str(self.model), ensure_ascii=False)
        use = f"refined = refiner({arguments})"
        if self.attaches or self.views:
            use = (
                "refiner.attach(model)"
                if self.attaches
                else 'found = odgcn_cli.detect(images="IMAGES", model=refiner)'
            )
        python = f"refiner = odgcn_cli.load({path})\n{use}"
        return [(shell[0], shlex.join(["odgcn", *shell[1]])), ("In Python", python)]
