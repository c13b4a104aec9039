import json
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import graphs
from odgcn_cli.detectors.adapters.finetuned import FILE_NAME, load_finetuned, read_finetuned
from odgcn_cli.finetune.data import Data
from odgcn_cli.finetune.examples import draws, find_examples, only_classes
from odgcn_cli.finetune.held_out_file import HELD_OUT_FILE, write_held_out
from odgcn_cli.finetune.knowledge import choose_graphs
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.knowledge.ade20k import read_ade20k
from odgcn_cli.knowledge.visual_genome import read_visual_genome


def blank_images(truth, folder):
    """The samples of other formats come without their photographs."""
    for shade, (name, size) in enumerate(zip(truth.images.file_names, truth.images.sizes, strict=True)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", tuple(map(int, size)), 2 * shade).save(folder / name)
    return folder


@pytest.mark.parametrize("flip", [False, True])
def test_boxes_stay_on_their_objects(shapes, flip):
    examples = find_examples(read_ground_truth(shapes / "train.json"), shapes / "images")
    pixels, target = examples.load(0, flip)
    assert target["labels"].tolist() == [1, 2]
    rows, columns = np.nonzero((pixels[0] == 255).numpy() & (pixels[1] == 0).numpy())  # the red block
    assert target["boxes"][0].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (columns.min() >= 48) == flip


def test_crowds_and_empty_boxes_are_not_targets(shapes):
    truth = read_ground_truth(shapes / "train.json")
    xywh = np.array([[0, 0, 9, 9], [5, 5, 0, 9], [200, 0, 9, 9], [-5, 60, 20, 20]], float)
    truth = replace(truth[np.arange(4)], image=np.zeros(4, int), xywh=xywh, crowd=np.arange(4) == 0)
    examples = find_examples(truth, shapes / "images")
    assert examples.load(0)[1]["boxes"].tolist() == [[0, 60, 15, 64]]
    assert examples.load(3)[1]["boxes"].shape == (0, 4)


def test_bad_images_are_named_and_do_not_end_the_run(cli, arguments, shapes, tmp_path):
    images = shutil.copytree(shapes / "images", tmp_path / "images")
    (images / "0.png").unlink()
    (images / "1.png").write_text("not a picture")
    Image.new("RGB", (48, 32)).save(images / "2.png")
    Image.open(images / "3.png").save(images / "3.png", "JPEG")
    (images / "3.png").write_bytes((images / "3.png").read_bytes()[:-300])
    options = ("--gt", shapes / "all.json", "--images", images, "--modules", "none", "--batch-size", 3)
    outcome = cli(*arguments(tmp_path / "out", *options))
    assert outcome.status == 0
    assert "3 of 6 labelled images are left out. The first: 0.png" in outcome.err
    assert "3.png cannot be read" in outcome.err


def test_each_epoch_draws_every_image_once_and_can_be_joined_anywhere():
    stream = list(islice(draws(7, seed=0, first=0), 21))
    epochs = [[image for image, _ in stream[first : first + 7]] for first in (0, 7, 14)]
    assert all(sorted(epoch) == list(range(7)) for epoch in epochs) and epochs[0] != epochs[1]
    assert list(islice(draws(7, seed=0, first=9), 12)) == stream[9:]


def test_a_data_yaml_trains_on_its_train_split(shapes, tmp_path):
    for split, numbers in {"train": "012", "val": "3"}.items():
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        for number in numbers:
            shutil.copy(shapes / "images" / f"{number}.png", tmp_path / "images" / split)
            (tmp_path / "labels" / split / f"{number}.txt").write_text("1 0.5 0.5 0.5 0.25\n")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [nut, bolt]\n")
    train, held_out = Data(tmp_path / "data.yaml", val_gt=tmp_path / "data.yaml").load(0)
    assert (len(train), [path.name for path in held_out.paths]) == (3, ["3.png"])
    assert train.load(0)[1]["boxes"].tolist() == [[24, 24, 72, 40]]


def test_visual_genome_with_its_most_frequent_synsets(cli, arguments, data, tmp_path):
    folder = data / "formats" / "visual-genome" / "v1.2.0"
    truth = read_visual_genome(folder, 12)
    options = ("--gt", folder, "--images", blank_images(truth, tmp_path), "--top-classes", 12)
    assert cli(*arguments(tmp_path / "out", *options, "--modules", "relationship")).status == 0
    assert load_finetuned(tmp_path / "out")[1] == truth.classes and len(truth.classes) == 12


def test_ade20k_kept_to_the_classes_of_a_graph(data, tmp_path):
    folder = data / "formats" / "ade20k"
    whole = read_ade20k(folder)
    options = {"classes_of": Path("coco-attribute"), "test_images": 1}
    train, held_out = Data(folder, blank_images(whole, tmp_path), **options).load(0)
    unknown = graphs.bundled("attribute").for_classes(whole.classes.names)[1]
    assert unknown and set(train.truth.classes.names) == set(whole.classes.names) - set(unknown)
    assert len(train) == 2 and not set(train.paths) & set(held_out.paths)


def test_lvis_records_stay_with_their_classes(data):
    def negatives(truth):
        image, label = np.divmod(truth.federated.negative, len(truth.classes))
        return {(truth.images.ids[i], truth.classes.ids[c]) for i, c in zip(image, label, strict=True)}

    whole = read_ground_truth(data / "formats" / "lvis-val-100.json.gz")
    part = only_classes(whole, np.arange(len(whole.classes)) % 2 == 1)
    expected = {(i, c) for i, c in negatives(whole) if c in part.classes.ids}
    assert expected and negatives(part) == expected


def test_the_held_out_file_keeps_lvis_rules(data, tmp_path):
    truth = read_ground_truth(data / "formats" / "lvis-val-100.json.gz")
    write_held_out(tmp_path, truth)
    again = read_ground_truth(tmp_path / HELD_OUT_FILE)
    assert again.classes == truth.classes and np.array_equal(again.xywh, truth.xywh)
    assert again.federated.frequency == truth.federated.frequency
    for column in ("negative", "not_exhaustive"):
        assert set(getattr(again.federated, column)) == set(getattr(truth.federated, column))


def test_three_thousand_classes(cli, arguments, shapes, tmp_path):
    content = json.loads((shapes / "all.json").read_text())
    content["categories"] += [{"id": id_, "name": f"thing {id_}"} for id_ in range(100, 3097)]
    (tmp_path / "gt.json").write_text(json.dumps(content))
    outcome = cli(*arguments(tmp_path / "out", "--gt", tmp_path / "gt.json", "--test-images", 1))
    assert outcome.status == 0 and "3000 classes" in outcome.err
    assert "No attribute graph knows these classes" in outcome.err
    assert read_finetuned(tmp_path / "out")[0].architecture.graphs == ("relationship",)


def test_a_users_graph_replaces_the_default_of_its_kind(shapes, tmp_path):
    truth = read_ground_truth(shapes / "train.json")
    weights = np.array([[1, 0.25], [0.25, 1]], np.float32)
    graphs.save(graphs.Graph(("broccoli", "apple"), weights, "attribute", "mine"), tmp_path / "mine.npz")
    attribute, relationship = choose_graphs(None, [tmp_path / "mine.npz"], truth)
    assert attribute.weights[0].tolist() == [1, 0, 0.25] and relationship.kind == "relationship"
    assert [graph.kind for graph in choose_graphs(("spatial", "cooccurrence"), [], truth)] == ["cooccurrence"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--modules", "atribute"), "--modules takes"),
        (("--modules", "none,spatial"), "--modules takes"),
        (("--modules", "spatial", "--graph", "coco-attribute"), "--modules leaves out"),
        (("--backbone", "resnet19"), "cannot be loaded"),
        (("--backbone", "test_vit"), "not one of timm's ResNets"),
        (("--backbone", "resnet18", "--from", "x"), "not both"),
        (("--from", "missing.pth"), "neither a file nor"),
        (("--from", "images"), "not a folder that `odgcn hkrm train` wrote"),
        (("--val-gt", "train.json"), "Every training image is also held out"),
        (("--test-images", 4), "must be under 4"),
        (("--json", "report.json"), "needs held-out images"),
        (("--val-gt", "val.json", "--json", "val.json"), "also an input"),
        (("--top-classes", 5), "Visual Genome"),
        (("--images", "nowhere"), "not a folder of images"),
        (("--batch-size", 3, "--micro-batch", 2), "multiple of 2"),
        (("--lr", "nan"), "--lr must be above 0"),
        (("-o", "train.json"), "cannot be written"),
    ],
)
def test_mistakes_give_one_line_and_write_nothing(
    cli, arguments, shapes, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(shapes)
    outcome = cli(*arguments(tmp_path / "out", *options))
    assert outcome.status == 2 and message in outcome.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_another_run_is_never_overwritten(cli, arguments, trained):
    before = (trained / FILE_NAME).read_bytes()
    assert "differs in steps, lr, graphs, spatial" in cli(*arguments(trained)).err.replace("data, ", "")
    assert "also an input" in cli(*arguments(trained, "--from", trained)).err
    assert (trained / FILE_NAME).read_bytes() == before
