"""`odgcn train`"""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from odgcn_cli.commands import detect, presenting, protocol_options, reading_options
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, parse_modules
from odgcn_cli.runtime.outputs import check_outputs

log = logging.getLogger(__name__)


def run(
    detections: Annotated[
        list[str],
        Argument(metavar="DETS...", help="A detector's results, or a detector to run. Several are fused."),
    ],
    gt: reading_options.Truth,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")],
    budget: Annotated[
        float,
        Option(metavar="X", help="Let a live detector take X times its time, on views and on the backbone."),
    ] = 1,
    method: Annotated[
        Literal["auto", "odgcn"],
        Option(help="auto applies each stage as far as the data supports; odgcn is the paper alone."),
    ] = "auto",
    scores_only: Annotated[
        bool, Option("--scores-only", help="Keep every row, in order, and change only its score.")
    ] = False,
    without: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Stages not to try. Without relabel no row is added; without boxes none moves.",
        ),
    ] = None,
    images: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="The images. Adds the hkrm stage: the largest gain, but refining needs them."
        ),
    ] = None,
    pixels: Annotated[
        bool | None,
        Option(
            "--pixels/--no-pixels",
            show_default=False,
            help="Try the hkrm stage on a data.yaml's images; or use --images only to detect and to report.",
        ),
    ] = None,
    groups: presenting.Groups = None,
    threshold: presenting.Threshold = None,
    json: presenting.Json = None,
    html: presenting.Html = None,
    csv: presenting.Csv = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same model.")] = 0,
    graph: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A graph from `odgcn graph build`, in place of the default of its kind."),
    ] = None,
    nms_iou: Annotated[float, Option(metavar="IOU", help="The IoU of the nms stage.")] = 0.7,
    pooling: Annotated[
        Literal["max", "mean", "sum"], Option(help="How the odgcn stage pools a class's scores.")
    ] = "max",
    backbone: Annotated[
        str, Option(metavar="NAME", help="For the hkrm stage: a hub or timm model, or a local folder.")
    ] = DEFAULT_BACKBONE,
    backbone_size: Annotated[
        int | None,
        Option(metavar="PIXELS", min=112, max=2048, help="The backbone's longer side. By default, chosen."),
    ] = None,
    more_labels: Annotated[
        str | None,
        Option(
            metavar="GT",
            help="Labelled images without detections, for the hkrm stage; or none. By default, a data.yaml's "
            "train split.",
        ),
    ] = None,
    modules: Annotated[
        str, Option(metavar="A,B", help="The hkrm stage's modules, all, or none.")
    ] = "attribute,relationship,spatial",
    floor: detect.Floor = None,
    max_boxes: detect.MaxBoxes = None,
    size: detect.Size = None,
    detector_iou: Annotated[
        float | None, Option(metavar="IOU", help="The IoU of the detector's own NMS.")
    ] = None,
    nms_free: detect.NmsFree = False,
    class_names: detect.ClassNames = None,
    device: detect.Device = None,
    iou_type: protocol_options.IouType = None,
    metric: protocol_options.Metric = "AP",
    max_dets: presenting.MaxDets = None,
    split: reading_options.FittingSplit = None,
    boxes: reading_options.Boxes = None,
    class_ids: reading_options.ClassIds = None,
    image_ids: reading_options.ImageIds = None,
    scores: reading_options.Scores = None,
    covered_only: reading_options.CoveredOnly = False,
) -> None:
    """Fit a refiner to one detector or several, and report its gain on held-out images.

    Use labelled images that the detector was not trained on, such as your validation set.
    """
    from odgcn_cli import Overrides, Stated, train
    from odgcn_cli.alignment.source_order import distinct_names
    from odgcn_cli.detectors.specs import weights_file
    from odgcn_cli.report.usage import Usage

    labels = [gt, Path(more_labels)] if more_labels and more_labels != "none" else [gt]
    check_outputs([output, json, html, csv], [*map(weights_file, detections), *labels, *(graph or [])])
    training = train(
        detections,
        gt=gt,
        split=split,
        stated=Stated(boxes, class_ids, image_ids, scores, covered_only),
        method=method,
        scores_only=scores_only,
        without=reading_options.listed(without) or (),
        nms_iou=nms_iou,
        pooling=pooling,
        graphs=graph or (),
        groups=groups,
        images=images,
        pixels=pixels,
        backbone=backbone,
        backbone_size=backbone_size,
        more_labels=more_labels,
        modules=parse_modules(modules),
        detector=Overrides(
            floor, max_boxes, size, detector_iou, nms_free, reading_options.listed(class_names)
        ),
        budget=budget,
        device=device,
        threshold=threshold,
        iou_type=iou_type,
        metric=metric,
        max_dets=max_dets,
        seed=seed,
    )
    training.refiner.save(output)
    title = " + ".join(distinct_names(detections))
    usage = Usage.of(training.refiner.stored, output, detections, training.seconds_a_frame)
    presenting.present(
        training.summary, json=json, html=html, csv=csv, images=images, title=title, usage=usage
    )
    log.info("The model is in %s.", output)
