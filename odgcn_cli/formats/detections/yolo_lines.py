"""What the numbers on the lines of Ultralytics' `save_txt` mean. The files do not say.

A line is a class; a box, a box and keypoints, or an outline; a confidence; and, when tracking, an id.
N: lines.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odgcn_cli.errors import InputError
from odgcn_cli.formats.foreign import rotated_boxes
from odgcn_cli.structures import Bools, Floats, Ints

BOX, BOX_AND_SCORE, TRIANGLE, ROTATED = 5, 6, 8, 10  # numbers on a line, without an id
SAMPLE = 500  # lines
SLACK = 0.02  # of the image's side


@dataclass(frozen=True)
class Lines:
    folder: Path
    texts: list[str]
    last: Floats  # (N,) the number that ends each
    widths: Ints  # (N,)
    image: Ints  # (N,)

    def tracked(self) -> Bools:
        """(N,) the line ends in an id. Frames in which nothing is tracked yet have none."""
        last = self.last
        whole = (last == np.round(last)) & (self.widths > BOX_AND_SCORE)
        if self.widths.min() == BOX or (~whole & (self.widths == BOX_AND_SCORE + 1)).any():
            raise self.no_confidence()
        if (self.widths == BOX_AND_SCORE).all() and self._all_ids(last):
            raise self.no_confidence()
        # A last 1 or 0 may be an id or a confidence, and the other lines show which.
        unsure = whole & (last <= 1)
        sure_widths = np.unique((self.widths - whole)[~unsure])
        if len(sure_widths) == 1 and np.isin(self.widths[unsure] - sure_widths[0], (0, 1)).all():
            return self.widths > sure_widths[0]
        if np.ptp(self.widths) == 0:
            return whole & ((last > 0) | (self.widths == BOX_AND_SCORE + 1))
        return whole & (~unsure | (self.widths % 2 == 1))

    def _all_ids(self, last: Floats) -> bool:
        """Whole numbers that count from the start and never come twice in a frame: not percentages."""
        if (last != np.round(last)).any() or last.min() != 1 or last.max() == 1:
            return False
        return len(np.unique(self.image * (last.max() + 1) + last)) == len(last)

    def are_outlines(self, widths: Ints) -> bool:
        """Or else boxes, with or without keypoints. `widths` are without the ids."""
        width = int(widths.max())
        if width == BOX_AND_SCORE:
            return False
        if widths.min() < width:
            if (widths % 2).any():
                raise self.no_confidence()
            return True
        rows = np.array([text.split()[1:width] for text in self.texts[:: len(widths) // SAMPLE + 1]], float)
        if width == ROTATED and _are_parallelograms(rows[:, :8]):
            if not np.allclose(np.diff(rows[:, :6].reshape(-1, 3, 2), axis=1).prod(axis=2), 0):
                raise rotated_boxes(self.folder)
            return True
        centre, size = rows[:, :2], rows[:, 2:4]
        has_box = np.mean((np.abs(centre - 0.5) + size / 2 <= 0.5 + SLACK).all(axis=1)) > 0.5
        starts_at_top = (rows[:, 1] <= rows[:, 3:-1:2].min(axis=1, initial=1)).all()  # as OpenCV traces it
        if width % 2 == 0 and (not has_box or (starts_at_top and width > TRIANGLE)):
            return True
        with_score, without = _share_in_box(rows[:, :-1]), _share_in_box(rows)
        if not has_box or with_score < 0 or without > with_score + 0.2:
            raise self.no_confidence()
        return False

    def no_confidence(self) -> InputError:
        return InputError(
            f"{self.folder} has lines with no confidences. Run the detector with save_txt=True "
            "save_conf=True; or, if these are labels, give their data.yaml as --gt."
        )


def _are_parallelograms(corners: Floats) -> bool:
    return np.allclose(corners[:, :2] + corners[:, 4:6], corners[:, 2:4] + corners[:, 6:], atol=1e-3)


def _share_in_box(rows: Floats) -> float:
    """Of the keypoints after each box, with two or three numbers each; -1 if they can have neither."""
    shares = [-1.0]
    for numbers in (2, 3):
        if (rows.shape[1] - 4) % numbers == 0:
            points = rows[:, 4:].reshape(len(rows), -1, numbers)[..., :2]
            inside = np.abs(points - rows[:, None, :2]) <= rows[:, None, 2:4] / 2 + SLACK
            shares.append(float(np.mean(inside.all(axis=2) | (points == 0).all(axis=2))))
    return max(shares)
