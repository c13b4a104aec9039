"""What the user's flags say outright about a detections file."""

import re
from dataclasses import dataclass

from odgcn_cli.errors import InputError
from odgcn_cli.formats.detections.conventions import LAYOUTS, SCORE_SCALES, Layout, ScoreScale
from odgcn_cli.formats.detections.resizing import KINDS, Resize

SIZE = r"\d{1,6}(\.\d+)?(x\d{1,6}(\.\d+)?)?"


@dataclass(frozen=True)
class Stated:
    """Each field is the text of one flag. What is None is worked out from the files."""

    boxes: str | None = None
    class_ids: str | None = None
    image_ids: str | None = None
    scores: str | None = None
    covered_only: bool = False  # score only the images that have detections

    def box_convention(self) -> tuple[Layout, bool] | None:
        """The layout, and whether it is normalised."""
        if self.boxes is None:
            return None
        given, _, suffix = self.boxes.lower().partition(":")[0].partition("-")
        for layout in LAYOUTS:
            if given in (layout, f"{layout}n") and suffix in ("", "normalised", "normalized"):
                return layout, bool(suffix) or given != layout
        raise InputError(
            f"--boxes takes {', '.join(LAYOUTS)}, or one of them with -normalised; not {self.boxes!r}."
        )

    def resize(self) -> Resize | None:
        """What follows the layout, as in xyxy:letterbox:640x640."""
        _, colon, given = (self.boxes or "").lower().partition(":")
        if not colon:
            return None
        name, _, size = given.partition(":")
        sides = [float(side) for side in size.split("x")] if re.fullmatch(SIZE, size) else [0]
        for kind in KINDS:
            if kind == name and min(sides) > 0:
                return Resize(kind, sides[0], sides[-1])
        raise InputError(
            f"After the layout, --boxes takes one of {', '.join(KINDS)} and a size, as in "
            f"xywh:letterbox:640x640; not {self.boxes!r}."
        )

    def score_scale(self) -> ScoreScale | None:
        if self.scores is not None and self.scores not in SCORE_SCALES:
            raise InputError(f"--score-scale takes {', '.join(SCORE_SCALES)}; not {self.scores!r}.")
        return next((scale for scale in SCORE_SCALES if scale == self.scores), None)


# For a file that was written with the ground truth's own ids, as `odgcn detect --gt` writes.
AS_WRITTEN = Stated(boxes="xywh", class_ids="id", image_ids="id", scores="fraction")
