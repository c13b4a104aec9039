"""The commands that benchmarks.speed leaves out, each on a small and a large input.

python -m benchmarks.commands
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.data import arguments, files_of, header, line
from benchmarks.detect import first_images
from benchmarks.processes import odgcn


def main() -> None:
    data = arguments(__doc__).parse_args().data
    (detections, truth), images = files_of(data, "yolo11n"), data / "coco/images"
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        model, out, page, graph = (
            scratch / name for name in ("m.odgcn", "out.json", "page.html", "graph.npz")
        )
        few, few_truth = first_images(data, 4, scratch)
        demo = [scratch / f"simulated-new-{name}.json" for name in ("detections", "refined", "truth")]

        def row(title: str, *runs: tuple[object, ...]) -> None:
            line(title, *(f"{odgcn(*run).seconds:.1f} s" for run in runs), *[""] * (2 - len(runs)))

        header("Command: small; large", "Small", "Large")
        row("`--help`", ("--help",))
        row("`demo`", ("demo", "-o", scratch))
        odgcn("train", detections, "--gt", truth, "-o", model, "--without", "odgcn,boxes,relabel,nms")
        odgcn("refine", detections, "--model", model, "-o", out)
        row(
            "`eval --html`: the demo's pair; yolo11n's, with pictures",
            ("eval", *demo[:2], "--gt", demo[2], "--html", page),
            ("eval", detections, out, "--gt", truth, "--html", page, "--images", images),
        )
        row(
            "`explain`: the demo; yolo11n",
            ("explain", demo[0], "--model", scratch / "simulated.odgcn", "--image-id", 601),
            ("explain", detections, "--model", model, "--image-id", 139),
        )
        row(
            "`compare`: the demo's pair; yolo11n's, and a third file",
            ("compare", *demo[:2], "--gt", demo[2]),
            ("compare", detections, out, files_of(data, "retinanet-r50")[0], "--gt", truth),
        )
        sets = (("bccd", "bccd-b"), ("ssd-resnet50-fpn", "ssd-mobilenet-v1-fpn", "retinanet-r50"))
        fusions = (
            [*(files_of(data, n)[0] for n in each), "--gt", files_of(data, each[0])[1]] for each in sets
        )
        row(
            "`train`, fusing: 2 files of 87 images; 3 of 5,000",
            *(("train", *each, "-o", model) for each in fusions),
        )
        build = ("graph", "build", "--kind", "relationship", "-o", graph, "--gt")
        row(
            "`graph build`: 4 images; train2017",
            (*build, few_truth),
            (*build, data / "coco/train2017.json.gz"),
        )
        show = ("graph", "show", graph)
        row("`graph show`: one class; all, drawn", (*show, "cup"), (*show, "--svg", scratch / "graph.svg"))
        detect = ("detect", data / "models/yolov8n.pt")
        many = first_images(data, 100, scratch)[0]
        row("`detect`, yolov8n: 4 images; 100", (*detect, few, "-o", out), (*detect, many, "-o", out))
        tune = ("hkrm", "train", "--backbone", "resnet18", "--steps", 5)
        row(
            "`hkrm train`, 5 steps of ResNet-18: from 4 images; from 2,899",
            (*tune, "--gt", few_truth, "--images", few, "-o", scratch / "small"),
            (*tune, "--gt", truth, "--images", images, "-o", scratch / "large"),
        )


if __name__ == "__main__":
    main()
