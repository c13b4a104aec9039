"""What `odgcn hkrm train` reaches on real images: `python -m benchmarks.finetune four|compare`.

four: trains on four images with the default flags and scores those same images, as a check that it learns.
compare: the baseline against HKRM on held-out images. As in the paper, both go on from one trained baseline.
With --folder, finished runs are kept and a stopped one is resumed.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.data import DATA, WITH_IMAGES, read
from benchmarks.processes import odgcn


def four(folder: Path, options: argparse.Namespace) -> None:
    content = read(options.gt)
    content["images"] = content["images"][:4]
    ids = {image["id"] for image in content["images"]}
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] in ids]
    truth, detector, detections, report = (
        folder / name for name in ("gt.json", "four", "detections.json", "ap.json")
    )
    truth.write_text(json.dumps(content))
    data = ("--gt", truth, "--images", options.images)
    odgcn("hkrm", "train", *data, "--backbone", "resnet18", "--steps", 300, "-o", detector)
    odgcn("detect", detector, options.images, "--gt", truth, "-o", detections)
    odgcn("eval", detections, "--gt", truth, "--json", report)
    figures = json.loads(report.read_text())["before"]
    print("| Images | Objects | AP on the training images | AP50 |\n|---|---|---|---|")
    print(f"| 4 | {len(content['annotations'])} | {100 * figures['AP']:.1f} | {100 * figures['AP50']:.1f} |")


def compare(folder: Path, options: argparse.Namespace) -> None:
    def train(name: str, steps: int, *more: object) -> dict:
        data = ("--gt", options.gt, "--images", options.images, "--test-images", options.test_images)
        length = ("--steps", steps, "--val-every", steps, "--size", options.size, "--seed", options.seed)
        odgcn("hkrm", "train", *data, *length, *more, "-o", folder / name, "--json", folder / f"{name}.json")
        return json.loads((folder / f"{name}.json").read_text())

    first, second = options.steps
    shared = train("shared", first, "--backbone", options.backbone, "--modules", "none")
    onward = ("--from", folder / "shared", "--lr", 2e-4)
    train("baseline", second, *onward, "--modules", "none")
    report = train("hkrm", second, *onward, "--baseline", folder / "baseline")

    columns = ("AP", "AP50", "AP75", "AR100")
    rows = {
        f"Shared start, {first:,} steps": shared["before"],
        f"Baseline, {second:,} more": report["before"],
        f"HKRM, {second:,} more": report["after"],
    }
    print(f"| Detector | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, figures in rows.items():
        print(f"| {name} | {' | '.join(f'{100 * figures[column]:.2f}' for column in columns)} |")
    gain, low, high = (100 * report["gain"][key] for key in ("AP", "low", "high"))
    print(f"\nHKRM less the baseline: {gain:+.2f} AP, 95% interval over images {low:+.2f} to {high:+.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", nargs="?", choices=["four", "compare"], default="four")
    parser.add_argument("--gt", type=Path, default=DATA / WITH_IMAGES)
    parser.add_argument("--images", type=Path, default=DATA / "coco/images")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--steps", type=int, nargs=2, default=(1200, 600), metavar=("SHARED", "EACH"))
    parser.add_argument("--test-images", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        {"four": four, "compare": compare}[options.experiment](folder, options)


if __name__ == "__main__":
    main()
