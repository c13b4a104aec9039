"""The gain from the images, on val2017-2899 and on two small projects.

python -m benchmarks.pixels [PART...] [--only A,B] [--folder DIR]

The parts are files, more_labels, sides, backbones, times, field, modules and sizes. --only picks the rows of
files, sides, field or modules.

The first run fills the feature cache, which can take an hour on two cores. With --folder, models and reports
are kept there, and a training that has finished is not run again.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from benchmarks.data import (
    WITH_IMAGES,
    Rows,
    Truth,
    arguments,
    average_precision,
    files_of,
    header,
    image_ids,
    interval,
    line,
    only,
    read,
    write,
)
from benchmarks.processes import PYCOCOTOOLS, odgcn, python
from graphs import KINDS
from odgcn_cli import Frame, Refiner, load
from odgcn_cli.alignment.aligned import align
from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.formats.images import open_image
from odgcn_cli.knowledge.defaults import known_graphs
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.pixels import fitting, networks
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, MODULES, BackboneSpec, parse_modules
from odgcn_cli.refiner.stage import Step
from odgcn_cli.refiner.stages.hkrm import HKRM
from odgcn_cli.refiner.stages.rescore import Rescore
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.structures import Detections
from odgcn_cli.structures.boxes import xywh_to_xyxy

NAMES = ("yolo11n", "frcnn-inception-v2", "ssd-resnet50-fpn", "ssd-mobilenet-v1", "retinanet-r50")
SIZES = (300, 800, 1900)
DETECTED, LABELLED = 300, 1600  # the first images by id; all the others are scored
SIDES, SUBSET, SUBSET_SIDE = (644, 448, 420), 500, 448
BACKBONES = (DEFAULT_BACKBONE, "timm/vit_base_patch14_dinov2.lvd142m")
TUNINGS = {  # of the head with all its modules
    "twice as wide": (networks, {"NARROW": 2 * networks.NARROW}),
    "no edge loss": (fitting, {"EDGE_LOSS": 0.0}),
    "ten times the edge loss": (fitting, {"EDGE_LOSS": 10 * fitting.EDGE_LOSS}),
    "five times the class loss": (fitting, {"CLASS_LOSS": 5 * fitting.CLASS_LOSS}),
}
FIELD = ("ppe", "steel")
RARE = 50  # a class with fewer objects than this


def labelled(data: Path, name: str) -> tuple[Rows, Truth]:
    truth = read(data / WITH_IMAGES)
    return only(read(files_of(data, name)[0]), truth, image_ids(truth))


def train(stem: Path, rows: Rows, truth: Truth, *flags: object) -> dict:
    detections, labels = (stem.with_suffix(f".{kind}.json") for kind in ("found", "truth"))
    return reported(stem, write(detections, rows), write(labels, truth), *flags)


def reported(stem: Path, detections: Path, gt: Path, *flags: object) -> dict:
    """The held-out report, with the time that it took."""
    report = stem.with_suffix(".report.json")
    if not report.exists():
        cost = odgcn(
            "train", detections, "--gt", gt, "-o", stem.with_suffix(".odgcn"), "--json", report, *flags
        )
        write(report, read(report) | {"cpu_seconds": cost.cpu_seconds})
    return read(report)


def rare_gain(report: dict) -> str:
    rare = [each for each in report["classes"] if 0 < each["objects"] < RARE]
    return f"{100 * np.mean([each['gain'] for each in rare]):+.2f} ({len(rare)} classes)"


def megabytes(model: Path) -> str:
    return f"{model.stat().st_size / 1e6:.1f} MB"


def files(data: Path, folder: Path, names: Sequence[str] = NAMES) -> None:
    header("Detections", "AP", "Detections alone", "With images", "At equal rows", "Rare classes", "Model")
    gains = []
    for name in names:
        alone = train(folder / f"{name}-alone", *labelled(data, name))
        seen = train(folder / name, *labelled(data, name), "--images", data / "coco/images")
        gains.append(
            [100 * g for g in (alone["gain"]["AP"], seen["gain"]["AP"], seen["gain"]["at_equal_rows"])]
        )
        rest = (gains[-1][2], rare_gain(seen), megabytes(folder / f"{name}.odgcn"))
        line(name, f"{100 * seen['before']['AP']:.2f}", gains[-1][0], interval(seen), *rest)
    line("Mean", "", *np.mean(gains, axis=0), "", "")
    if "yolo11n" in names:
        p = python(
            "-c", PYCOCOTOOLS, folder / "yolo11n.found.json", folder / "yolo11n.truth.json"
        ).cpu_seconds
        seconds = read(folder / "yolo11n.report.json")["cpu_seconds"]
        print(f"\nTraining on yolo11n took {seconds:.0f} s of CPU, or {seconds / p:.1f} P.")


def more_labels(data: Path, folder: Path) -> None:
    (rows, truth), images = labelled(data, "yolo11n"), ("--images", data / "coco/images")
    ids = image_ids(truth)
    more = write(folder / "more.json", only(rows, truth, ids[DETECTED : DETECTED + LABELLED])[1])
    new_rows, new_truth = only(rows, truth, ids[DETECTED + LABELLED :])
    new, out = write(folder / "new.json", new_rows), folder / "refined.json"
    baseline = average_precision(new_truth, new_rows)
    header(
        "With detections",
        "With labels alone",
        "Modules",
        f"Gain on {len(new_truth['images'])} others",
        "Model",
    )
    for count, source, chosen in ((LABELLED, more, "all"), (LABELLED, more, "none"), (0, "none", "all")):
        model = folder / f"more-{count}-{chosen}.odgcn"
        train(
            model, *only(rows, truth, ids[:DETECTED]), *images, "--more-labels", source, "--modules", chosen
        )
        odgcn("refine", new, "--model", model, *images, "-o", out)
        line(
            DETECTED,
            f"{count:,}",
            chosen,
            average_precision(new_truth, read(out)) - baseline,
            megabytes(model),
        )


def sides(data: Path, folder: Path, chosen: Sequence[object] = SIDES) -> None:
    header("Backbone size", "Gain on yolo11n")
    for side in chosen:
        flags = ("--images", data / "coco/images", "--backbone-size", side)
        line(side, interval(train(folder / f"side-{side}", *labelled(data, "yolo11n"), *flags)))


def first_images(data: Path, count: int) -> tuple[Rows, Truth]:
    rows, truth = labelled(data, "yolo11n")
    return only(rows, truth, image_ids(truth)[:count])


def backbones(data: Path, folder: Path) -> None:
    header("Backbone", f"Gain on the first {SUBSET} images, at size {SUBSET_SIDE}")
    for n, name in enumerate(BACKBONES):
        flags = ("--images", data / "coco/images", "--backbone", name, "--backbone-size", SUBSET_SIDE)
        line(name, interval(train(folder / f"backbone-{n}", *first_images(data, SUBSET), *flags)))


def times(data: Path, folder: Path) -> None:
    """All that the refiner adds to a frame. A small model of each backbone is run at each size, in turn."""
    (rows, truth), refiners = first_images(data, 60), {}
    for n, name in enumerate(BACKBONES):
        flags = ("--images", data / "coco/images", "--backbone", name, "--backbone-size", 224)
        train(folder / f"timed-{n}", rows, truth, *flags)
        stored = load(folder / f"timed-{n}.odgcn").stored
        for side, first_format in (
            [(SUBSET_SIDE, False)] if n else [(SIDES[0], True), *zip(SIDES, repeat(False))]
        ):
            spec = replace(stored.backbone, side=side, fused_attention=first_format)
            refiners[name, f"{side}" + ", format 1" * first_format] = Refiner(replace(stored, backbone=spec))
    seconds = np.zeros((9, len(refiners)))
    for image, taken in zip(truth["images"], seconds, strict=False):
        own = [row for row in rows if row["image_id"] == image["id"]]
        xywh, *rest = (np.array([row[key] for row in own]) for key in ("bbox", "score", "category_id"))
        frame, picture = (
            Frame(xywh_to_xyxy(xywh), *rest),
            open_image(data / "coco/images" / image["file_name"]),
        )
        for n, refiner in enumerate(refiners.values()):
            refiner(frame, image=picture)  # a video's frames all have one shape
            start = perf_counter()
            refiner(frame, image=picture)
            taken[n] = perf_counter() - start
    header("Backbone", "Size", "A frame", "Share of the first")
    for setting, each in zip(refiners, seconds.T, strict=True):
        line(*setting, f"{1e3 * np.median(each):.0f} ms", f"{np.median(each / seconds[:, 0]):.2f}")


def field(data: Path, folder: Path, names: Sequence[str] = FIELD) -> None:
    """Related images are grouped, as always. Only steel has its train split here."""
    runs = {
        "ppe": ("yolov8m.json.gz", {"images": ["--pixels"]}),
        "steel": ("best.pt", {"train split": ["--pixels"], "images": ["--pixels", "--more-labels", "none"]}),
    }
    header("Set", "With", "AP", "Gain")
    for name in names:
        project, (source, ways) = data / "field" / name, runs[name]
        for way, flags in (ways | {"detections alone": []}).items():
            report = reported(folder / f"{name}-{way}", project / source, project / "data.yaml", *flags)
            line(name, way, f"{100 * report['before']['AP']:.2f}", interval(report))


def modules(data: Path, folder: Path, names: Sequence[str] = (*MODULES, "all", *TUNINGS)) -> None:
    """`hkrm` and `rescore` on the folds of `train`."""
    detections, truth = files_of(data, "yolo11n")
    both = align(read_detections(detections), read_ground_truth(truth))
    truth, detections = both.truth, ranked(both.detections)
    pixels = Pixels.of_files(
        Backbone(BackboneSpec(), None), data / "coco/images", truth.images, detections, False, truth
    )
    known = known_graphs(truth.classes.names, KINDS)

    def held_out(name: str) -> Detections:
        steps = [Step(HKRM, modules=MODULES if name in TUNINGS else parse_modules(name)), Step(Rescore)]
        with patch.multiple(TUNINGS[name][0], **TUNINGS[name][1]) if name in TUNINGS else nullcontext():
            return CrossValidator(truth, detections, steps, known, pixels).run(1).repeat.held_out

    with one_thread_each():
        outputs = list(map(held_out, ["none", *names]))
    header("Modules", "Gain on yolo11n", "Rare classes", "Against no module")
    for name, output in zip(("none", *names), outputs, strict=True):
        gain, against = (summarize(truth, before, output).to_dict() for before in (detections, outputs[0]))
        line(name, 100 * gain["gain"]["AP"], rare_gain(gain), "" if name == "none" else interval(against))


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
    parts = {
        part.__name__: part for part in (files, more_labels, sides, backbones, times, field, modules, sizes)
    }
    parser = arguments(__doc__)
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in options.parts:
            chosen = [options.only] if options.only and name in ("files", "sides", "field", "modules") else []
            parts[name](options.data, folder, *chosen)
            print()


if __name__ == "__main__":
    main()
