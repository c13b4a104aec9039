"""The names that tools give to the parts of a detection, as a table's columns or as JSON keys."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Layout = Literal["xywh", "xyxy", "cxcywh", "yxyx"]

# In lower case, without separators, and the surest first.
IMAGE_ID = "imageid imgid imageids frameid frame frameidx frameindex framenumber imageidx imageindex"
IMAGE_NAME = (
    "filename imagename imagefilename imagefile imgname imagepath imgpath filepath image img file path"
)
CLASS = (
    "categoryid classid labelid clsid catid classidx classindex class cls label category categoryname "
    "classname labelname categoryids classids labels classes predclasses predlabels detectionclasses "
    "detlabels predclass predictedclass predlabel classlabel categories classnames labelnames names name"
)
SCORE = (
    "score confidence conf scores confidences confs probability prob probs confidencescore confscore "
    "detectionscore detectionscores predscore predscores detscores"
)
BOX = "bbox box boxes bboxes predboxes predbboxes detectionboxes detbboxes boundingbox boundingboxes"
SHAPE = "segmentation segmentations segments mask masks predmasks detectionmasks keypoints predkeypoints rle"

LEFT, TOP = "xmin x1 left minx xtl x0 xleft", "ymin y1 top miny ytl y0 ytop"
WIDTH, HEIGHT = "w width", "h height"
# A layout of None is decided by overlaps. Corners come first: beside them, width and height are the image's.
FOUR_NUMBERS: tuple[tuple[Layout | None, tuple[str, ...]], ...] = (
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("xyxy", (f"{LEFT} x", f"{TOP} y", "xmax x2 right maxx xbr xright", "ymax y2 bottom maxy ybr ybottom")),
    (
        "cxcywh",
        ("cx xc xcenter xcentre centerx centrex", "cy yc ycenter ycentre centery centrey", WIDTH, HEIGHT),
    ),
    ("xywh", (LEFT, TOP, WIDTH, HEIGHT)),
    (None, ("x", "y", WIDTH, HEIGHT)),
    (None, ("0", "1", "2", "3")),
)
BOX_PREFIXES = ("bbox", "box", "bb", "pred", "")
NAMED_LAYOUTS: dict[str, Layout] = {
    f"{prefix}{layout}{suffix}": layout
    for layout in ("xyxy", "cxcywh", "yxyx")
    for prefix in ("", "bbox", "box", "boxes")
    for suffix in ("", "n")
}
HEADERS: dict[Layout, tuple[str, ...]] = {
    "xywh": ("x", "y", "width", "height"),
    "xyxy": ("xmin", "ymin", "xmax", "ymax"),
    "cxcywh": ("x_center", "y_center", "width", "height"),
    "yxyx": ("ymin", "xmin", "ymax", "xmax"),
}


@dataclass(frozen=True)
class Fields:
    """Which of some names is which, in their own spelling."""

    image_id: str | None
    image_name: str | None
    classes: tuple[str, ...]  # there may be an id and a name
    score: str | None
    box: tuple[str, ...]  # one name for all four numbers, one for each with x first, or none
    layout: Layout | None  # if the names say
    shapes: tuple[str, ...]  # masks and keypoints

    @property
    def lacking(self) -> list[str]:
        parts = {"class": self.classes, "box": self.box, "score": self.score}
        return [part for part, names in parts.items() if not names]

    def class_id_and_name(self, numeric: Iterable[bool]) -> tuple[str, str | None]:
        """`numeric` says, for each of `classes`, whether it holds numbers."""
        kinds = list(zip(self.classes, numeric, strict=True))
        id_ = next((name for name, is_number in kinds if is_number), None)
        text = next((name for name, is_number in kinds if not is_number), None)
        return (id_, text) if id_ else (self.classes[0], None)


@lru_cache(maxsize=64)
def find_fields(names: tuple[str, ...]) -> Fields:
    spelt = {re.sub(r"\(.*\)|\[\D*\]|[\W_]", "", name.casefold()): name for name in reversed(names)}

    def every(words: str) -> tuple[str, ...]:
        return tuple(spelt[word] for word in words.split() if word in spelt)

    def first(words: str, prefixes: Iterable[str] = ("",)) -> str | None:
        return next(iter(every(" ".join(each + word for each in prefixes for word in words.split()))), None)

    boxes: list[tuple[Layout | None, tuple[str | None, ...]]] = [
        *((layout, tuple(first(words, BOX_PREFIXES) for words in four)) for layout, four in FOUR_NUMBERS),
        *((layout, (spelt[word],)) for word, layout in NAMED_LAYOUTS.items() if word in spelt),
        (None, (first(f"{BOX} xywh xywhn bboxxywh"),)),
    ]
    layout, box = next((each for each in boxes if all(each[1])), (None, ()))
    image_id, image_name, classes = first(IMAGE_ID), first(IMAGE_NAME), every(CLASS)
    if not (image_id or image_name) and len(classes) != 1 and "name" in spelt and not first(SCORE):
        image_name = spelt["name"]  # of an object that holds an image's detections
    return Fields(image_id, image_name, classes, first(SCORE), tuple(filter(None, box)), layout, every(SHAPE))
