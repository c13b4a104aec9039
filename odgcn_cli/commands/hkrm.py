"""`odgcn hkrm train`: the paper's own system, a Faster R-CNN trained with the knowledge modules."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from odgcn_cli.commands import presenting
from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import check_outputs

app = typer.Typer(help="Train a whole Faster R-CNN with HKRM's knowledge modules.", no_args_is_help=True)


def _option(metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **limits)


@app.command("train")
def train(
    gt: Annotated[
        Path,
        _option(
            "PATH",
            "Labels: COCO or LVIS JSON, a data.yaml, or a folder of VOC, Visual Genome or ADE20K files.",
        ),
    ],
    output: Annotated[
        Path,
        _option("DIR", "The folder for the detector. A run that stopped there is resumed.", "--output", "-o"),
    ],
    images: Annotated[
        Path | None, _option("DIR", "The images, unless the labels say where they are.")
    ] = None,
    split: Annotated[
        str | None, _option("NAME", "The split of a data.yaml to train on. [default: train]")
    ] = None,
    val_gt: Annotated[
        Path | None, _option("PATH", "Labels of held-out images, for validation and the report.")
    ] = None,
    val_images: Annotated[
        Path | None, _option("DIR", "The held-out images, if they are not under --images.")
    ] = None,
    val_split: Annotated[str, _option("NAME", "The split of a data.yaml to hold out.")] = "val",
    test_images: Annotated[
        int | None, _option("N", "Hold out N images of --gt, chosen by --seed, in place of --val-gt.", min=1)
    ] = None,
    top_classes: Annotated[
        int | None, _option("N", "Visual Genome's N most frequent synsets. [default: 1000]", min=1)
    ] = None,
    classes_of: Annotated[
        Path | None, _option("GRAPH", "Keep only the classes that this graph knows.")
    ] = None,
    backbone: Annotated[
        str | None,
        _option(
            "NAME",
            "Start from this ImageNet ResNet of timm's: resnet18, resnet50, resnet101. [default: resnet50]",
        ),
    ] = None,
    start: Annotated[
        str | None,
        _option(
            "DETECTOR",
            "Start from a torchvision Faster R-CNN (a name or a checkpoint), or an earlier run's folder.",
            "--from",
        ),
    ] = None,
    baseline: Annotated[
        str | None, _option("DETECTOR", "The report's 'before'. [default: the starting detector]")
    ] = None,
    modules: Annotated[
        str | None,
        _option(
            "LIST",
            "Any of attribute,relationship,spatial,cooccurrence; all (the first three; default); or none.",
        ),
    ] = None,
    graph: Annotated[
        list[Path] | None,
        _option("FILE", "A graph to use in place of the default of its kind. May be repeated."),
    ] = None,
    preset: Annotated[
        Literal["quick", "paper"],
        typer.Option(help="quick: AdamW, for short runs. paper: SGD, at sides of 400 to 800 pixels."),
    ] = "quick",
    steps: Annotated[
        int | None,
        _option("N", "Optimiser steps; the schedule follows. [default: 12 epochs, at least 300]", min=1),
    ] = None,
    batch_size: Annotated[
        int | None, _option("N", "Images a step, over all processes. [default: 2 a process]", min=1)
    ] = None,
    micro_batch: Annotated[
        int | None, _option("N", "Images in memory at once. [default: all on a GPU, 1 on a CPU]", min=1)
    ] = None,
    lr: Annotated[
        float | None, _option("RATE", "Peak learning rate. [default: 3e-4; 5e-5 with --from; paper 0.01]")
    ] = None,
    size: Annotated[
        int | None,
        _option(
            "PIXELS",
            "An image's shorter side. [default: the detector's own, or 384; paper 600]",
            min=64,
            max=4096,
        ),
    ] = None,
    heads_only: Annotated[
        bool, typer.Option("--heads-only", help="Freeze the whole ImageNet trunk, not just its first layers.")
    ] = False,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        typer.Option(help="auto: 16 bits where the hardware has them."),
    ] = "auto",
    val_every: Annotated[
        int | None, _option("STEPS", "How often to validate. [default: a quarter of the run]", min=1)
    ] = None,
    save_every: Annotated[float, _option("SECONDS", "How often to write the checkpoint.", min=0)] = 120,
    seed: Annotated[
        int, _option("N", "For the weights, the order of images and the test split.", min=0, max=2**32)
    ] = 0,
    device: Annotated[
        str | None, _option("NAME", "cpu, cuda, cuda:1 ... [default: the GPU, if there is one]")
    ] = None,
    threshold: presenting.Threshold = None,
    json: presenting.Json = None,
    html: presenting.Html = None,
    csv: presenting.Csv = None,
) -> None:
    """Train a Faster R-CNN with HKRM's modules. `odgcn detect DIR IMAGES` runs the result.

    For several GPUs or machines: torchrun --nproc-per-node N -m odgcn_cli hkrm train ...
    """
    from odgcn_cli.detectors.adapters.finetuned import FILE_NAME
    from odgcn_cli.evaluation.summary import summarize
    from odgcn_cli.finetune.data import Data
    from odgcn_cli.finetune.held_out_file import HELD_OUT_FILE
    from odgcn_cli.finetune.run import Run
    from odgcn_cli.runtime.devices import pick_device
    from odgcn_cli.runtime.processes import launched

    if not (val_gt or test_images) and (baseline or json or html or csv or threshold is not None):
        raise InputError("A report needs held-out images: add --val-gt or --test-images.")
    starts = [path for spec in (start, baseline) if spec for path in (Path(spec), Path(spec) / FILE_NAME)]
    outputs = [output / FILE_NAME, output / HELD_OUT_FILE if test_images else None, json, html, csv]
    check_outputs(outputs, [gt, val_gt, classes_of, *(graph or ()), *starts])
    with launched() as processes:
        outcome = Run(
            device=pick_device(device),
            processes=processes,
            data=Data(gt, images, split, val_gt, val_images, val_split, test_images, top_classes, classes_of),
            output=output,
            backbone=backbone,
            start=start,
            baseline=baseline,
            modules=modules,
            graphs=graph or (),
            preset=preset,
            steps=steps,
            batch_size=batch_size,
            micro_batch=micro_batch,
            lr=lr,
            size=size,
            heads_only=heads_only,
            precision=precision,
            val_every=val_every,
            save_every=save_every,
            seed=seed,
        ).execute()
    if not processes.leads:
        return
    if outcome:
        names = [str(baseline or start), str(output)][-len(outcome.sides) :]
        summary = summarize(
            outcome.truth, *outcome.sides, held_out=True, threshold=threshold, seed=seed, names=names
        )
        presenting.present(
            summary, json=json, html=html, csv=csv, images=outcome.truth.images.folder, note=outcome.note
        )
    print(f"The detector is in {output}. Run it with: odgcn detect {output} IMAGES -o detections.json")
