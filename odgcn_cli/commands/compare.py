"""`odgcn compare`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from odgcn_cli.commands import presenting, protocol_options, reading_options
from odgcn_cli.commands.collector import no_cycle_collection
from odgcn_cli.runtime.outputs import check_outputs, replacing


@no_cycle_collection()
def run(
    detections: Annotated[
        list[Path], Argument(metavar="DETS...", help="Results on the same images. The first is the baseline.")
    ],
    gt: reading_options.Truth,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Write the table as Markdown.")] = None,
    latex: Annotated[Path | None, Option(metavar="FILE", help="Write the table as LaTeX (booktabs).")] = None,
    json: presenting.Json = None,
    names: Annotated[
        str | None, Option(metavar="A,B", help="What to call the files.  [default: their paths' ends]")
    ] = None,
    iou_type: protocol_options.IouType = None,
    metric: protocol_options.Metric = "AP",
    groups: presenting.Groups = None,
    max_dets: presenting.MaxDets = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the intervals' resampling.")] = 0,
    split: reading_options.FittingSplit = None,
    boxes: reading_options.Boxes = None,
    class_ids: reading_options.ClassIds = None,
    image_ids: reading_options.ImageIds = None,
    scores: reading_options.Scores = None,
    covered_only: reading_options.CoveredOnly = False,
) -> None:
    """Score any number of files, each with a paired interval against the first."""
    check_outputs([markdown, latex, json], [*detections, gt])

    from odgcn_cli import Comparison, Stated, compare
    from odgcn_cli.report import comparison as report

    comparison = compare(
        detections,
        gt=gt,
        names=reading_options.listed(names),
        split=split,
        stated=Stated(boxes, class_ids, image_ids, scores, covered_only),
        groups=groups,
        iou_type=iou_type,
        metric=metric,
        max_dets=max_dets,
        seed=seed,
    )
    for path, render in ((markdown, report.markdown), (latex, report.latex), (json, Comparison.to_json)):
        if path:
            with replacing(path) as scratch:
                scratch.write_text(render(comparison), encoding="utf-8", newline="")
    report.show(comparison)  # last, so that a closed pipe cannot cost the files
