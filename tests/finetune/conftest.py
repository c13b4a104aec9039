import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

COLOURS = {"apple": "red", "banana": "yellow", "broccoli": "green"}
CLASS_IDS = (3, 7, 20)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A ResNet of few and random weights, as a local timm model."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("resnet")
    save_for_hf(timm.create_model("test_resnet", zero_init_last=False), folder, safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), count=6, seed=0)


def write_shapes(folder, count, seed):
    """Simulated pictures of two coloured blocks. train.json has the first four, and val.json the rest."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir()
    images, boxes = [], []
    for number in range(count):
        picture = Image.fromarray(random.integers(60, 90, (64, 96, 3), dtype=np.uint8))
        for side in range(2):
            label = (number + side) % 3
            x, y, w, h = random.integers([2, 2, 24, 24], [12, 24, 34, 38]).tolist()
            x += 48 * side
            ImageDraw.Draw(picture).rectangle([x, y, x + w - 1, y + h - 1], list(COLOURS.values())[label])
            boxes.append(
                {
                    "id": len(boxes) + 1,
                    "image_id": number,
                    "category_id": CLASS_IDS[label],
                    "bbox": [x, y, w, h],
                }
            )
        picture.save(folder / "images" / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 96, "height": 64})
    categories = [{"id": id_, "name": name} for id_, name in zip(CLASS_IDS, COLOURS, strict=True)]
    for name, part in {"train": range(4), "val": range(4, count), "all": range(count)}.items():
        annotations = [box for box in boxes if box["image_id"] in part]
        content = {"images": [images[i] for i in part], "annotations": annotations, "categories": categories}
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="session")
def arguments(shapes, backbone):
    """The words of a tiny `odgcn hkrm train`. An option given again overrides the one here."""

    def words(output, *more):
        start = () if "--from" in more or "--backbone" in more else ("--backbone", backbone)
        data = ("--gt", shapes / "train.json", "--images", shapes / "images", "-o", output)
        return list(
            map(str, ("hkrm", "train", *data, *start, "--size", 64, "--steps", 1, "--device", "cpu", *more))
        )

    return words


@pytest.fixture(scope="session")
def trained(arguments, tmp_path_factory):
    """A baseline detector that has learnt train.json."""
    from odgcn_cli.commands.app import main

    folder = tmp_path_factory.mktemp("trained")
    with pytest.raises(SystemExit) as stop:
        main(arguments(folder, "--modules", "none", "--steps", 60, "--lr", 0.002))
    assert stop.value.code == 0
    return folder
