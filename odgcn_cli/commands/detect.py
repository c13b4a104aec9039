"""`odgcn detect`: run a detector on images, and refine its boxes if there is a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from odgcn_cli.commands.presenting import Calibrated
from odgcn_cli.commands.reading_options import OptionalTruth, Split, listed

Floor = Annotated[
    float | None,
    Option("--floor", metavar="SCORE", help="Keep boxes that score above this.  [default: 0.001]"),
]
MaxBoxes = Annotated[
    int | None,
    Option(
        "--max-boxes",
        metavar="N",
        help="Keep at most this many an image.  [default: 100, or more if --gt is dense]",
    ),
]
Size = Annotated[
    int | None,
    Option("--size", metavar="PIXELS", help="Input size: the longer side for Ultralytics, else the shorter."),
]
NmsIou = Annotated[
    float | None, Option("--nms-iou", metavar="IOU", help="The IoU of the detector's own NMS.")
]
NmsFree = Annotated[bool, Option("--nms-free", help="Use an Ultralytics model's NMS-free head.")]
ClassNames = Annotated[
    str | None,
    Option("--class-names", metavar="A,B,...", help="Names for the detector's classes, in order of label."),
]
Device = Annotated[
    str | None,
    Option("--device", metavar="NAME", help="cpu, cuda, cuda:1, mps.  [default: a GPU if there is one]"),
]
Batch = Annotated[
    int | None,
    Option("--batch", min=1, metavar="N", help="Images at a time.  [default: 16 on a GPU, else 1]"),
]


def run(
    detector: Annotated[
        str,
        Argument(
            metavar="DETECTOR",
            help="Ultralytics weights or export, a torchvision NAME, FILE or NAME:FILE, a Hugging Face "
            "model, or a folder from `odgcn hkrm train`. Optional if --model was trained from a detector.",
        ),
    ] = "",
    images: Annotated[
        Path | None,
        Argument(metavar="IMAGES", help="A folder, an image or a video. Optional if --gt is a data.yaml."),
    ] = None,
    *,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="COCO results to write: .json, .jsonl or .json.gz."),
    ],
    gt: OptionalTruth = None,
    split: Split = "val",
    model: Annotated[
        Path | None,
        Option("--model", metavar="FILE", help="Detect with this refiner's settings, then refine."),
    ] = None,
    threshold: Annotated[
        str | None,
        Option(
            "--threshold",
            metavar="SCORE",
            help="With --model: your old threshold. Keeps the refined boxes that are as precise as it was. "
            "By class: person=0.4,0.25.",
        ),
    ] = None,
    calibrated: Calibrated = False,
    floor: Floor = None,
    max_boxes: MaxBoxes = None,
    size: Size = None,
    nms_iou: NmsIou = None,
    nms_free: NmsFree = False,
    class_names: ClassNames = None,
    device: Device = None,
    batch: Batch = None,
) -> None:
    """Run a detector on images and write its boxes, with class scores.

    With --gt, only its images are detected, and ids are its own. A stopped run resumes. For several GPUs or
    machines, start it as `torchrun --nproc-per-node gpu -m odgcn_cli detect ...`.
    """
    from odgcn_cli.api.detecting import detect
    from odgcn_cli.api.thresholds import parse
    from odgcn_cli.detectors import Overrides, is_detector

    overrides = Overrides(floor, max_boxes, size, nms_iou, nms_free, listed(class_names))
    if model and detector and images is None and not is_detector(detector):
        detector, images = "", Path(detector)
    detect(
        detector,
        images,
        output=output,
        gt=gt,
        split=split,
        model=model,
        threshold=parse(threshold),
        calibrated=calibrated,
        overrides=overrides,
        device=device,
        batch=batch,
    )
