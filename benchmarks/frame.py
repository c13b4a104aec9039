"""What refining one frame costs, beside detecting it with yolov8n.

python -m benchmarks.frame [--images 800] [--model FILE]

It trains on a YOLO-format copy of the images, as an engineer would, unless it is given a model.
"""

import os
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml
from PIL import Image

from benchmarks.data import WITH_IMAGES, arguments, header, line, read
from benchmarks.processes import odgcn
from odgcn_cli import load
from odgcn_cli.detectors.loading import ENVIRONMENT

FRAMES = 15


def yolo_copy(data: Path, count: int, folder: Path) -> Path:
    """The first images as a YOLO data set. Returns its data.yaml."""
    truth = read(data / WITH_IMAGES)
    classes = {each["id"]: each["name"] for each in truth["categories"]}
    images = {image["id"]: image for image in sorted(truth["images"], key=lambda each: each["id"])[:count]}
    lines: dict[int, list[str]] = {id_: [] for id_ in images}
    for box in truth["annotations"]:
        if (image := images.get(box["image_id"])) and not box["iscrowd"]:
            x, y, w, h = np.divide(box["bbox"], (image["width"], image["height"]) * 2)
            lines[image["id"]].append(
                f"{list(classes).index(box['category_id'])} {x + w / 2} {y + h / 2} {w} {h}"
            )
    for kind in ("images", "labels"):
        (folder / kind / "val").mkdir(parents=True)
    for id_, image in images.items():
        name = Path(image["file_name"])
        (folder / "images/val" / name).symlink_to((data / "coco/images" / name).resolve())
        (folder / "labels/val" / name.with_suffix(".txt")).write_text("\n".join(lines[id_]))
    (folder / "data.yaml").write_text(yaml.safe_dump({"val": "images/val", "names": list(classes.values())}))
    return folder / "data.yaml"


def measure(data: Path, model: Path) -> None:
    os.environ.update(ENVIRONMENT)
    from ultralytics import YOLO

    from odgcn_cli import with_class_scores

    plain, yolo = YOLO(data / "models/yolov8n.pt"), with_class_scores(YOLO(data / "models/yolov8n.pt"))
    refiner, times = load(model), []
    settings = refiner.predict_arguments | {"max_det": 100}
    for path in sorted((data / "coco/images").glob("*.jpg"), reverse=True):
        picture = np.array(Image.open(path).convert("RGB"))[..., ::-1].copy()
        start = time.perf_counter()
        plain.predict(picture, **settings)
        detecting = time.perf_counter() - start
        results = yolo.predict(picture, **settings)[0]
        start = time.perf_counter()
        refiner(
            results
        )  # straight after the detector, with the processor's caches as cold as in a video loop
        if len(results) == 100:
            times.append((detecting, time.perf_counter() - start))
        if len(times) > FRAMES:
            break
    detecting, refining = map(statistics.median, zip(*times[1:], strict=True))
    header("Stages", "yolov8n", "Refining its 100 boxes", "Ratio")
    line(
        ", ".join(refiner.stages),
        f"{1e3 * detecting:.0f} ms",
        f"{1e3 * refining:.1f} ms",
        f"{refining / detecting:.3f}",
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=800)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        model = options.model or Path(scratch, "m.odgcn")
        if not options.model:
            labels = yolo_copy(options.data, options.images, Path(scratch))
            cost = odgcn("train", options.data / "models/yolov8n.pt", "--gt", labels, "-o", model)
            print(f"Detecting and training on {options.images} images took {cost.seconds:.0f} s.\n")
        measure(options.data, model)


if __name__ == "__main__":
    main()
