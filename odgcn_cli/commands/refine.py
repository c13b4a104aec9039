"""`odgcn refine`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from odgcn_cli.commands.collector import no_cycle_collection
from odgcn_cli.commands.detect import Device
from odgcn_cli.commands.presenting import Calibrated
from odgcn_cli.runtime.outputs import check_outputs

Detections = Annotated[
    list[Path], Argument(metavar="DETS...", help="Each source's results, written as for training.")
]
ModelFile = Annotated[Path, Option("--model", metavar="FILE", help="A refiner from `odgcn train`.")]


@no_cycle_collection()
def run(
    detections: Detections,
    model: ModelFile,
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="Where to write, in the input's own convention.")
    ],
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The images, for a model that was trained with them.")
    ] = None,
    threshold: Annotated[
        str | None,
        Option(
            metavar="SCORE",
            help="Your old threshold. Writes only the rows above its new counterpart. "
            "By class: person=0.4,0.25.",
        ),
    ] = None,
    keep: Annotated[
        Literal["precision", "recall"], Option(help="With --threshold: which of the two stays as it was.")
    ] = "precision",
    calibrated: Calibrated = False,
    device: Device = None,
) -> None:
    """Write better detections. Needs no ground truth."""
    check_outputs([output], [*detections, model])

    from odgcn_cli import load
    from odgcn_cli.api.thresholds import parse

    refiner = load(model, device=device)
    read, written = refiner.refine_file(
        detections, output, images=images, threshold=parse(threshold), keep=keep, calibrated=calibrated
    )
    stages = ", ".join(refiner.stages) or "no stage"
    echo(f"Wrote {written:,} rows to {output}, from {read:,}, through {stages}.", err=True)
