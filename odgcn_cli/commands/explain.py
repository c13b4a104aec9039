"""`odgcn explain`"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from odgcn_cli.commands.refine import Detections, ModelFile
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import check_outputs, replacing

log = logging.getLogger(__name__)


def run(
    detections: Detections,
    model: ModelFile,
    image_id: Annotated[str, Option(metavar="ID", help="The image's id in DETS, or its file name.")],
    top: Annotated[int, Option(metavar="N", min=1, help="How many of the strongest boxes to show.")] = 10,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The images: also draws the boxes, before and after.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The picture to write.  [default: NAME.explained.png]"),
    ] = None,
) -> None:
    """Show how each stage changed one image's boxes, and the evidence that moved them."""
    if output and images is None:
        raise InputError("-o names the picture, which needs --images DIR.")
    if output and output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise InputError(f"{output} must end in .png, .jpg or .webp.")

    from odgcn_cli import load
    from odgcn_cli.api.explaining import explain
    from odgcn_cli.formats.images import locate, open_image
    from odgcn_cli.report import explanation
    from odgcn_cli.report.text import printable

    refiner = load(model)
    traced = explain(refiner, detections, image_id, images)
    shown, names = explanation.strongest(traced.stories, top), traced.class_names
    if images is not None:
        photograph = locate(images, [traced.name])[0]
        if photograph is None:
            raise InputError(f"There is no single image {traced.name!r} in {images}.")
        output = output or Path(f"{photograph.stem}.explained.png")
        check_outputs([output], [*detections, model, photograph], pictures=True)
        with replacing(output) as scratch:
            explanation.picture(open_image(photograph), shown, names, refiner.convention).save(scratch)
        log.info("The picture is in %s.", output)
    stages = ", ".join(traced.stages) or "no stage"
    rows = f"the strongest {len(shown)} of {len(traced.stories)} rows"
    echo(printable(f"Image {traced.name}: {rows}, through {stages}."))
    if traced.familiar:
        echo("It was in the training set, so this is its held-out result.")
    echo("Under a stage: what each piece of evidence added to the score's log-odds.")
    echo(explanation.describe(shown, names))
