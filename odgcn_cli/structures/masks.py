"""How the masks of a file's rows overlap the labelled ones.

Refining never changes a mask, so this is worked out once, and serves every row that is made from an input
row, whatever its new class. R: input rows. N: rows. P: pairs.
"""

from dataclasses import dataclass

import numpy as np

from odgcn_cli.structures.arrays import Floats, Ints

LEAST_IOU = 0.05  # of the pairs that are kept


@dataclass(frozen=True)
class MaskOverlaps:
    starts: Ints  # (R + 1,) where each input row's pairs begin
    annotation: Ints  # (P,) as in `GroundTruth.annotation`
    iou: Floats  # (P,) against a crowd, the share of the row's mask inside it
    area: Floats | None = None  # (R,) of the masks, where these and not the boxes decide a row's size

    def pairs(self, rows: Ints, annotations: Ints) -> tuple[Ints, Ints, Floats]:
        """Positions in (N,) input `rows` and in `annotations`, with their IoU."""
        first = self.starts[rows]
        count = self.starts[rows + 1] - first
        query = np.repeat(np.arange(len(rows)), count)
        pair = np.arange(len(query)) + (first - np.cumsum(count) + count)[query]
        order = np.argsort(annotations, kind="stable")
        place = np.append(order, -1)[np.searchsorted(annotations[order], self.annotation[pair])]
        present = np.append(annotations, -1)[place] == self.annotation[pair]
        return query[present], place[present], self.iou[pair[present]]
