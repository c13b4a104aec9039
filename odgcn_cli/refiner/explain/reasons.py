"""Turning a forest's attributions into words: features are summed by topic, and each topic is described."""

from collections.abc import Mapping, Sequence

import numpy as np

from odgcn_cli.refiner.features.scene import PRESENCE, Scene
from odgcn_cli.refiner.stage import Reason
from odgcn_cli.structures import Bools, Floats, Ints
from odgcn_cli.structures.boxes import iou

# A feature belongs to the first topic that lists a start of its name.
TOPICS = {
    "stronger": ("stronger_",),
    "weaker": ("weaker_", "support_"),
    "rivals": ("rival_", "other_"),
    "peers": ("peer_", "class_rank", "class_presence"),
    "cooccurrence": ("cooccurrence_",),
    "confusion": ("confusion", "prior_logit"),
    "alternatives": ("alternative_",),
    "pixels": ("pixel_",),
    "sources": ("fuse_",),
    "shape": ("area", "aspect", "height_"),
    "place": ("centre_", "room_"),
    "image": ("image_", "rank"),
    "calibration": ("",),
}


def reasons(
    scene: Scene,
    rows: Ints,
    labels: Ints,
    parts: Mapping[str, Floats],
    change: Floats | None,
    names: Sequence[str],
) -> dict[tuple[int, int], list[Reason]]:
    """For one image. With `change`, what the parts leave of it is put down to calibration."""
    totals = {topic: np.zeros(len(rows)) for topic in TOPICS}
    for name, part in parts.items():
        totals[next(topic for topic, starts in TOPICS.items() if name.startswith(starts))] += part
    if change is not None:
        totals["calibration"] += change - sum(totals.values())
    explained = {}
    for n, (row, label) in enumerate(zip(rows.tolist(), labels.tolist(), strict=True)):
        words = _Words(scene, row, label, names)
        explained[int(scene.detections.row[row]), label] = [
            Reason(getattr(words, topic)(total[n] > 0), float(total[n]))
            for topic, total in totals.items()
            if total[n]
        ]
    return explained


def list_classes(classes: Ints, names: Sequence[str]) -> str:
    return " and ".join(names[c] for c in classes)


class _Words:
    """One method a topic: the fact behind it, for one box as one class. `up` says which way it pushed."""

    def __init__(self, scene: Scene, row: int, label: int, names: Sequence[str]) -> None:
        detections = scene.detections
        self.scene, self.row, self.label, self.names, self.name = scene, row, label, names, names[label]
        self.overlap = iou(detections.xywh[row], detections.xywh)
        self.overlap[row] = 0
        self.same, self.before = detections.label == label, np.arange(len(detections)) < row
        self.is_added = label != detections.label[row]

    def _closest(self, among: Bools, sentence: str, otherwise: str) -> str:
        detections, weighted = (
            self.scene.detections,
            self.overlap * among * (self.scene.detections.score + 1e-9),
        )
        if not weighted.any():
            return otherwise
        j = weighted.argmax()
        facts = f"(score {detections.score[j]:.2f}, IoU {self.overlap[j]:.2f})"
        return f"{sentence} {self.names[detections.label[j]]} {facts}"

    def stronger(self, up: bool) -> str:
        among, kind = (~self.same, "box") if self.is_added else (self.same, self.name)
        return self._closest(among & self.before, "overlaps a stronger", f"overlaps no stronger {kind}")

    def weaker(self, up: bool) -> str:
        return self._closest(self.same & ~self.before, "overlaps a weaker", f"overlaps no weaker {self.name}")

    def rivals(self, up: bool) -> str:
        return self._closest(~self.same, "overlaps a box of class", "overlaps no box of another class")

    def peers(self, up: bool) -> str:
        others = self.same & (np.arange(len(self.same)) != self.row)
        if not others.any():
            return f"no other {self.name} in the image"
        best = self.scene.detections.score[others].max()
        return f"compared with {others.sum()} other {self.name} in the image (best score {best:.2f})"

    def cooccurrence(self, up: bool) -> str:
        pull = (
            self.scene.cooccurrence[0, PRESENCE]
            * self.scene.priors.affinity[:, self.label]
            * (1 if up else -1)
        )
        strongest = np.argsort(-pull)[:2]
        strongest = strongest[pull[strongest] > 0.01]
        if len(strongest):
            return f"{list_classes(strongest, self.names)} present"
        return "the other classes in the image"

    def confusion(self, up: bool) -> str:
        return (
            f"how often this detector's {self.names[self.scene.detections.label[self.row]]} is a {self.name}"
        )

    def alternatives(self, up: bool) -> str:
        return "the class scores of this box"

    def pixels(self, up: bool) -> str:
        return "the pixels in and around the box"

    def sources(self, up: bool) -> str:
        return "how far the sources agree"

    def shape(self, up: bool) -> str:
        return f"its size and shape, for a {self.name}"

    def place(self, up: bool) -> str:
        return "its place in the image"

    def image(self, up: bool) -> str:
        return f"ranked {self.row + 1} of {len(self.same)} boxes in the image"

    def calibration(self, up: bool) -> str:
        return "how often such scores are right"
