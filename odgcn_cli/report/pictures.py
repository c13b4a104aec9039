"""Labelled boxes on photographs."""

from collections.abc import Callable, Sequence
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


def place_labels(
    boxes: Sequence[Box], width_of: Callable[[str], float], line: float, size: tuple[float, float]
) -> list[tuple[Box, float, float, float]]:
    """Each label's box, left, top and width. One that would hide a label or a small box is left out."""
    labelled = [box for box in boxes if box.label]
    taken = [box.xywh for box in labelled if box.xywh[3] < 3 * line]
    placed = []
    for box in labelled:
        width, top, bottom = width_of(box.label), box.xywh[1], box.xywh[1] + box.xywh[3]
        x = max(0.0, min(box.xywh[0], size[0] - width))
        beside = [(y, y + h) for left, y, w, h in taken if left < x + width and x < left + w]
        for wanted in (top - line, top, bottom, top - 2 * line, top + line, bottom + line):
            y = max(0.0, min(wanted, size[1] - line))
            if all(y + line < start + 0.01 or y > end - 0.01 for start, end in beside):
                placed.append((box, x, y, width))
                taken.append((x, y, width, line))
                break
    return placed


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

    def one_line(label: str) -> str:
        return f" {' '.join(label.split())} "

    line = LINE * zoom
    for box, x, y, width in place_labels(
        boxes, lambda text: font.getlength(one_line(text)), line, picture.size
    ):
        draw.rectangle((x, y, x + width, y + line), fill=box.colour)
        draw.text((x, y + line / 2), one_line(box.label), fill="black", font=font, anchor="lm")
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
