"""Naming the files that users pass by mistake."""

import json
import re
from pathlib import Path

from odgcn_cli.errors import InputError

HEAD = 1 << 16

BINARY = (
    (rb"\x80[\x02-\x05]|\(lp0|\(dp0", "a pickle, which is never loaded. Save its boxes as JSON"),
    (rb"PK\x03\x04", "a zip archive, a spreadsheet or a PyTorch checkpoint. Unpack an archive first"),
    (rb"\x93NUMPY", "a NumPy array. Save its boxes as JSON"),
    (rb"\xff\xd8\xff|\x89PNG", "an image"),
)
LABEL_STUDIO = "a native Label Studio export. Export the project as COCO"
TEXT = (
    (r"(?=\s*<).*<annotations[ >]", "a native CVAT export. Export the task as COCO 1.0"),
    (r"(?=\s*<).*<annotation[ >]", "one VOC XML file. As ground truth, give its folder"),
    (r"\s*<", "XML or HTML"),
    (r"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull`"),
    (r"\s*\d+( +[-+.\de]+){4,}\s", "one YOLO text file. Give its folder, or as ground truth its data.yaml"),
    (r"(?!\s*[\[{])(.*\n)?names *:", "a YOLO data.yaml, which is ground truth and goes after --gt"),
    (r"\s*[^\s\[{]", "not JSON"),
    (r'(?!.*"bbox"\s*:).*"(from_name|rectanglelabels)"\s*:', LABEL_STUDIO),
    (r'(?!.*"bbox"\s*:)\s*\[(?=.*"tracks"\s*:).*"shapes"\s*:', "a CVAT backup. Export the task as COCO 1.0"),
    (r'(?!.*"bbox"\s*:)\s*\{.*"shape_type"\s*:', "a LabelMe file. Convert the set to COCO"),
)


def refuse_other_than_json(path: Path, content: bytearray, wanted: str) -> None:
    head = bytes(content[:HEAD])
    text = head.decode(json.detect_encoding(head), errors="replace")
    kinds = [kind for pattern, kind in BINARY if re.match(pattern, head)]
    kinds += [kind for pattern, kind in TEXT if re.match(pattern, text, re.DOTALL)]
    if not content or content.isspace():
        kinds.append("empty")
    if kinds:
        raise InputError(f"{path} is {kinds[0]}. Expected {wanted}.")


def rotated_boxes(where: object) -> InputError:
    return InputError(
        f"{where} holds rotated boxes. Only upright ones are supported: pass the upright box around each."
    )
