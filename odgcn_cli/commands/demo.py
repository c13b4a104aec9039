"""`odgcn demo`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from odgcn_cli.commands.presenting import present
from odgcn_cli.runtime.outputs import check_outputs

NOTE = "Simulated data: this shows how odgcn works, not what it gains on real detectors."


def run(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The folder for the demo's files.")
    ] = Path("odgcn-demo"),
    seed: Annotated[int, Option(metavar="N", min=0, max=2**30, help="Seeds the data and the training.")] = 0,
) -> None:
    """Train, refine, report and fuse on simulated data."""
    model, refined, report = (
        output / f"simulated{name}" for name in (".odgcn", "-new-refined.json", "-report.html")
    )
    fusion = output / "simulated-fusion.odgcn"
    check_outputs([model, refined, report, fusion], [])

    from odgcn_cli import evaluate, train
    from odgcn_cli.report.usage import Usage
    from odgcn_cli.simulated import write_simulated

    def step(*words: object) -> None:
        echo(f"\n$ odgcn {shlex.join(map(str, words))}")

    truth, detections = write_simulated(output, "train", 600, seed)
    new_truth, new_detections = write_simulated(output, "new", 300, seed + 1, first_id=601)

    step("train", detections, "--gt", truth, "-o", model, "--seed", seed)
    training = train(detections, gt=truth, seed=seed)
    training.refiner.save(model)
    usage = Usage.of(training.refiner.stored, model, [str(detections)], training.seconds_a_frame)
    present(training.summary, title="Training on 600 simulated images", note=NOTE, usage=usage)

    step("refine", new_detections, "--model", model, "-o", refined)
    training.refiner.refine_file(new_detections, refined)

    step("eval", new_detections, refined, "--gt", new_truth, "--threshold", 0.5, "--html", report)
    summary = evaluate(new_detections, refined, gt=new_truth, threshold=0.5)
    present(
        summary, html=report, title="300 new simulated images", note=NOTE, compared=(new_detections, refined)
    )

    both = [detections, write_simulated(output, "train", 600, seed, second=True)[1]]
    step("train", *both, "--gt", truth, "-o", fusion, "--seed", seed)
    training = train(both, gt=truth, seed=seed)
    training.refiner.save(fusion)
    usage = Usage.of(training.refiner.stored, fusion, list(map(str, both)), training.seconds_a_frame)
    present(training.summary, title="Fusing two simulated detectors", note=NOTE, usage=usage)
