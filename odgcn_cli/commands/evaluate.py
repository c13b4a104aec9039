"""`odgcn eval`"""

import math
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from odgcn_cli.commands import presenting, protocol_options, reading_options
from odgcn_cli.commands.collector import no_cycle_collection
from odgcn_cli.commands.detect import Device
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import check_outputs


@no_cycle_collection()
def run(
    detections: Annotated[Path | None, typer.Argument(metavar="DETS", help="The detector's results.")] = None,
    refined: Annotated[
        Path | None, typer.Argument(metavar="REFINED", help="Results on the same images, to compare with.")
    ] = None,
    *,
    gt: reading_options.Truth,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="In place of files: run this refiner's detector, and refine."),
    ] = None,
    device: Device = None,
    threshold: presenting.Threshold = None,
    json: presenting.Json = None,
    html: presenting.Html = None,
    csv: presenting.Csv = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The images, to show the most changed ones in the --html report."),
    ] = None,
    min_gain: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="Exit with status 1 unless REFINED gains at least this much AP. In points, as printed: "
            "0.5 is from 34.0 to 34.5.",
        ),
    ] = None,
    iou_type: protocol_options.IouType = None,
    metric: protocol_options.Metric = "AP",
    groups: presenting.Groups = None,
    max_dets: presenting.MaxDets = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Seeds the intervals' resampling.")] = 0,
    split: reading_options.FittingSplit = None,
    boxes: reading_options.Boxes = None,
    class_ids: reading_options.ClassIds = None,
    image_ids: reading_options.ImageIds = None,
    scores: reading_options.Scores = None,
    covered_only: reading_options.CoveredOnly = False,
) -> None:
    """Score detections, or compare them before and after refining."""
    if (detections is None) == (model is None):
        raise InputError("Give either a detections file, or a --model whose detector is to be run.")
    if min_gain is not None and refined is None and model is None:
        raise InputError("--min-gain compares two files; give the refined one after the original.")
    if min_gain is not None and not math.isfinite(min_gain):
        raise InputError(f"--min-gain takes a number of AP points, such as 0.5; not {min_gain}.")
    if images is not None and html is None and model is None:
        raise InputError("--images only adds pictures to the HTML report; add --html FILE.")
    if images is not None and not images.is_dir():
        raise InputError(f"{images} is not a folder of images.")
    check_outputs([json, html, csv], [detections, refined, gt, model])

    from odgcn_cli.alignment.stated import Stated
    from odgcn_cli.api.evaluating import evaluate

    stated = Stated(boxes, class_ids, image_ids, scores, covered_only)
    if model:
        from odgcn_cli.api.checking import evaluate_model

        measure = partial(evaluate_model, model, images=images, device=device)
    else:
        assert detections
        measure = partial(evaluate, detections, refined, stated=stated)
    summary = measure(
        gt=gt,
        split=split,
        groups=groups,
        threshold=threshold,
        iou_type=iou_type,
        metric=metric,
        max_dets=max_dets,
        seed=seed,
    )
    title, compared = model.name if model else None, (detections, refined)
    presenting.present(summary, json=json, html=html, csv=csv, images=images, title=title, compared=compared)

    if min_gain is not None and summary.gain is not None and min_gain - 100 * summary.gain.AP > 1e-9:
        gain = f"{100 * summary.gain.AP:+.4f}"
        gain += f" {summary.measure} points"
        print(f"failed: the gain is {gain}, below --min-gain {min_gain:g}.", file=sys.stderr)
        raise typer.Exit(1)
