"""Labelled boxes on photographs."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

GREEN, RED, AMBER, BLUE = "#22c55e", "#ff5a5a", "#fbbf24", "#60a5fa"
FONT_SIZE = 14
LINE = FONT_SIZE + 4
GAP = 8


@dataclass(frozen=True)
class Box:
    """In the image's pixels. A box without a label is drawn thinly, as context."""

    xywh: Sequence[float]
    label: str = ""
    colour: str = BLUE


def label_spots(
    boxes: Sequence[Box], widths: Sequence[float], line: float, size: tuple[float, float]
) -> list[tuple[float, float]]:
    """Each label's top left corner: above its box or as near below as is free, and inside the picture."""
    taken: list[tuple[float, float, float]] = []
    for box, width in zip(boxes, widths, strict=True):
        x = max(0.0, min(box.xywh[0], size[0] - width))
        tops = [
            max(0.0, min(box.xywh[1] + step * line, size[1] - line)) for step in (-1, 0, -2, 1, 2, -3, 3, 4)
        ]
        beside = [top for left, top, right in taken if left < x + width and x < right]
        free = (y for y in tops if all(abs(y - top) >= line - 0.01 for top in beside))
        taken.append((x, next(free, tops[0]), x + width))
    return [(left, top) for left, top, _ in taken]


def draw_boxes(image: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    """A copy of the image with the boxes on it."""
    picture = image.convert("RGB")
    zoom = max(1.0, max(picture.size) / 640)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(FONT_SIZE * zoom)
    for box in boxes:
        x, y, width, height = box.xywh
        draw.rectangle(
            (x, y, x + width, y + height), outline=box.colour, width=round(zoom * (3 if box.label else 1))
        )
    labelled = [box for box in boxes if box.label]
    labels = [f" {' '.join(box.label.split())} " for box in labelled]
    widths = [draw.textlength(label, font) for label in labels]
    spots = label_spots(labelled, widths, LINE * zoom, picture.size)
    for box, label, width, (x, y) in zip(labelled, labels, widths, spots, strict=True):
        draw.rectangle((x, y, x + width, y + LINE * zoom), fill=box.colour)
        draw.text((x, y + LINE * zoom / 2), label, fill="black", font=font, anchor="lm")
    return picture


def side_by_side(image: Image.Image, before: Sequence[Box], after: Sequence[Box]) -> Image.Image:
    zoom = max(1.0, max(image.size) / 640)
    band = round(1.6 * LINE * zoom)
    sheet = Image.new("RGB", (2 * image.width + GAP, image.height + band), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(LINE * zoom)
    for left, caption, boxes in ((0, "Before", before), (image.width + GAP, "After", after)):
        sheet.paste(draw_boxes(image, boxes), (left, band))
        draw.text((left + GAP, band / 2), caption, fill="black", font=font, anchor="lm")
    return sheet
