"""`odgcn detect`: run a detector on images, and refine its boxes if there is a model."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from odgcn_cli.commands.presenting import Calibrated
from odgcn_cli.commands.reading_options import OptionalTruth, Split
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import check_outputs

log = logging.getLogger(__name__)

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


def listed(names: str | None) -> tuple[str, ...] | None:
    return tuple(name.strip() for name in names.split(",")) if names else None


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
        Argument(metavar="IMAGES", help="A folder of images, or one image. Optional if --gt is a data.yaml."),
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
        float | None,
        Option(
            "--threshold",
            min=0,
            max=1,
            metavar="SCORE",
            help="With --model: your old threshold. Keeps the refined boxes that are as precise as it was.",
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
    from odgcn_cli.detectors import Overrides, is_detector

    overrides = Overrides(floor, max_boxes, size, nms_iou, nms_free, listed(class_names))
    check_outputs([output], [gt, model])
    if threshold is not None and model is None:
        raise InputError(
            "--threshold is for refined scores, and needs --model. To cut raw scores, use --floor."
        )
    if calibrated and model is None:
        raise InputError("--calibrated is for refined scores, and needs --model.")
    refiner = None
    if model:
        from odgcn_cli import load

        refiner = load(model, device=device)
        if detector and images is None and not is_detector(detector):
            detector, images = "", Path(detector)
        if refiner.detector:
            detector = detector or refiner.detector.spec
        elif not detector:
            raise InputError(
                f"{model} was trained from a detections file, so name the detector that made it."
            )
        else:
            log.info(
                f"{model} was trained from a detections file, and has no settings. Give the --floor, "
                "--max-boxes, --size and --nms-iou that made that file, or train from the detector itself."
            )
    if not detector:
        raise InputError("Name a detector and its images: odgcn detect DETECTOR IMAGES -o OUT.")

    from odgcn_cli.detectors.journal import resumable
    from odgcn_cli.detectors.run import detect_to_file
    from odgcn_cli.detectors.sources import image_folder
    from odgcn_cli.detectors.specs import weights_file
    from odgcn_cli.formats.ground_truth.reader import read_ground_truth
    from odgcn_cli.formats.images import is_image
    from odgcn_cli.runtime.processes import launched

    check_outputs([output], [weights_file(detector)])
    if is_image(output):
        raise InputError(f"{output} is a picture's name, and the output is JSON; name a .json file.")
    with (
        launched() as processes,
        TemporaryDirectory() as scratch,
        resumable(output, processes.leads) as journal,
    ):
        truth = read_ground_truth(gt, split) if gt else None
        if refiner and processes.leads:
            refiner.load_backbone()
        raw = Path(scratch, "detections.json") if refiner else output
        detect_to_file(
            detector,
            images,
            raw,
            truth=truth,
            overrides=overrides,
            stored=refiner.detector if refiner else None,
            convention=refiner.convention if refiner else None,
            device=device,
            batch=batch,
            journal=journal,
            processes=processes,
        )
        if refiner and processes.leads:
            folder = image_folder(images, truth.images if truth is not None else None)
            pictures = folder if refiner.needs_images else None
            refiner.refine_file(raw, output, images=pictures, threshold=threshold, calibrated=calibrated)
