"""The gain from the images, on val2017-2899.

python -m benchmarks.pixels [files] [modules] [sizes] [--folder DIR]

The first run fills the feature cache, which can take an hour on two cores. With --folder, models and reports
are kept there, and a training that has finished is not run again.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.data import (
    WITH_IMAGES,
    Rows,
    Truth,
    arguments,
    average_precision,
    files_of,
    header,
    image_ids,
    line,
    only,
    read,
    write,
)
from benchmarks.processes import PYCOCOTOOLS, odgcn, python
from graphs import KINDS
from odgcn_cli.alignment.aligned import align
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.knowledge.defaults import known_graphs
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each
from odgcn_cli.refiner.pixels.spec import MODULES, BackboneSpec
from odgcn_cli.refiner.stage import Step
from odgcn_cli.refiner.stages.hkrm import HKRM
from odgcn_cli.refiner.stages.rescore import Rescore
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.structures import Detections

NAMES = ("yolo11n", "frcnn-inception-v2", "ssd-resnet50-fpn", "ssd-mobilenet-v1", "retinanet-r50")
SIZES = (300, 800, 1900)


def labelled(data: Path, name: str) -> tuple[Rows, Truth]:
    truth = read(data / WITH_IMAGES)
    return only(read(files_of(data, name)[0]), truth, image_ids(truth))


def train(stem: Path, rows: Rows, truth: Truth, *flags: object) -> dict:
    """The held-out report, with the seconds that it took."""
    detections, labels, report = (stem.with_suffix(f".{kind}.json") for kind in ("found", "truth", "report"))
    if not report.exists():
        outputs = ("-o", stem.with_suffix(".odgcn"), "--json", report)
        outputs += ("--html", stem.with_suffix(".html"), "--threshold", 0.25)
        cost = odgcn("train", write(detections, rows), "--gt", write(labels, truth), *outputs, *flags)
        write(report, read(report) | {"seconds": cost.seconds})
    return read(report)


def interval(report: dict) -> str:
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(
        *(100 * report["gain"][key] for key in ("AP", "low", "high"))
    )


def files(data: Path, folder: Path) -> None:
    header("Detections", "AP", "Detections alone", "With images", "At equal rows")
    gains = []
    for name in NAMES:
        alone = train(folder / f"{name}-alone", *labelled(data, name))
        seen = train(folder / name, *labelled(data, name), "--images", data / "coco/images")
        gains.append(
            [100 * g for g in (alone["gain"]["AP"], seen["gain"]["AP"], seen["gain"]["at_equal_rows"])]
        )
        line(name, f"{100 * seen['before']['AP']:.2f}", gains[-1][0], interval(seen), gains[-1][2])
    line("Mean", "", *np.mean(gains, axis=0))
    p = python("-c", PYCOCOTOOLS, folder / "yolo11n.detections.json", folder / "yolo11n.truth.json").seconds
    seconds = read(folder / "yolo11n.report.json")["seconds"]
    print(f"\nTraining on yolo11n took {seconds:.0f} s, or {seconds / p:.1f} P.")


def modules(data: Path, folder: Path) -> None:
    """`hkrm` and `rescore` on the folds of `train`."""
    detections, truth = files_of(data, "yolo11n")
    both = align(read_detections(detections), read_ground_truth(truth))
    truth, detections = both.truth, ranked(both.detections)
    pixels = Pixels.of_files(
        Backbone(BackboneSpec(), None), data / "coco/images", truth.images, detections, False, truth
    )
    known = known_graphs(truth.classes.names, KINDS)

    def held_out(chosen: tuple[str, ...]) -> Detections:
        steps = [Step(HKRM, modules=chosen), Step(Rescore)]
        return CrossValidator(truth, detections, steps, known, pixels).run(1).repeat.held_out

    with one_thread_each():
        outputs = list(map(held_out, [(), *((module,) for module in MODULES), MODULES]))
    header("Modules", "Gain on yolo11n", "Against no module")
    for name, output in zip(("none", *MODULES, "all"), outputs, strict=True):
        gain, against = (summarize(truth, before, output).to_dict() for before in (detections, outputs[0]))
        line(name, 100 * gain["gain"]["AP"], "" if name == "none" else interval(against))


def sizes(data: Path, folder: Path) -> None:
    (rows, truth), images = labelled(data, "yolo11n"), ("--images", data / "coco/images")
    ids = image_ids(truth)
    others = [id_ for n, id_ in enumerate(ids) if n % 3]
    new_rows, new_truth = only(rows, truth, ids[::3])
    new, out = write(folder / "new.json", new_rows), folder / "refined.json"
    baseline = average_precision(new_truth, new_rows)
    header("Training images", f"Gain on {len(ids[::3])} others")
    for size in SIZES:
        train(folder / f"yolo11n-{size}", *only(rows, truth, others[:size]), *images)
        odgcn("refine", new, "--model", folder / f"yolo11n-{size}.odgcn", *images, "-o", out)
        line(f"{size:,}", average_precision(new_truth, read(out)) - baseline)


def main() -> None:
    parts = {part.__name__: part for part in (files, modules, sizes)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in options.parts:
            parts[name](options.data, folder)
            print()


if __name__ == "__main__":
    main()
