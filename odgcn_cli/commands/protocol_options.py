"""The options that say which figure a run is about."""

from typing import Annotated, Literal

import typer

IouType = Annotated[
    Literal["bbox", "segm"] | None,
    typer.Option(
        "--iou-type",
        help="Match by boxes, or by masks.  [default: boxes, with mask AP beside it if rows have masks]",
    ),
]
Metric = Annotated[
    Literal["AP", "AP50", "AP75"],
    typer.Option("--metric", help="The figure that the gain and the verdict are about, and that train fits."),
]
