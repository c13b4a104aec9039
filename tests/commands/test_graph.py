import json
from xml.etree import ElementTree

import numpy as np
import pytest

import graphs
from odgcn_cli.report.graph_drawing import THINNEST, draw

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = "<b>[red]&\x1b</b>"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxes = [(1, 1, 0), (1, 2, 5), (1, 3, 80), (2, 1, 0)]
    truth = {
        "images": [{"id": 1}, {"id": 2}],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(["sofa", "cat", MARKUP], 1)],
        "annotations": [{"image_id": i, "category_id": c, "bbox": [x, 0, 10, 10]} for i, c, x in boxes],
    }
    (tmp_path / "gt.json").write_text(json.dumps(truth))
    (tmp_path / "looks.csv").write_text("name,red,soft\ncouch,1,1\ncat,2,2\nbrick,1,0\n")
    (tmp_path / "names.txt").write_text("forklift\npallet\n")


def labels(svg):
    groups = ElementTree.fromstring(svg).iter(f"{SVG}g")
    return [group.find(f"{SVG}text").text for group in groups if group.get("class")]


def test_build_then_show(cli, tmp_path):
    assert "gt.json: 4 boxes in 2 images" in cli("graph", "build", "--gt", "gt.json", "-o", "g.npz").out
    assert graphs.load("g.npz").weights.tolist() == [[1, 0.5, 0.5], [1, 1, 1], [1, 1, 1]]
    shown = cli("graph", "show", "g.npz", "couch", "--top", "1").out
    assert shown.split()[-4:] == ["sofa", "0.500", "#" * 24, "cat"]
    assert "cat 0.5 | <b>[red]&\\x1b</b> 0.5" in cli("graph", "show", "g.npz").out
    assert cli("graph", "show", "g.npz", "--svg", "g.svg").status == 0
    assert sorted(labels((tmp_path / "g.svg").read_text())) == ["<b>[red]&\\x1b</b>", "cat", "sofa"]


def test_touching_boxes_are_more_related_than_distant_ones(cli):
    cli("graph", "build", "--gt", "gt.json", "--kind", "relationship", "-o", "g.npz")
    _, touching, distant = graphs.load("g.npz").weights[0]
    assert touching > 10 * distant > 0


def test_a_table_carried_over_lists_the_classes_that_it_lacks(cli):
    done = cli("graph", "build", "--attributes", "looks.csv", "--classes", "gt.json", "-o", "g.npz")
    assert "without edges (1): <b>[red]&\\x1b</b>" in done.out
    assert graphs.load("g.npz").weights == pytest.approx(np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]]))


def test_visual_genomes_graph_carries_over_to_ade20k(cli, data):
    genome, ade = data / "formats/visual-genome/v1.2.0", data / "formats/ade20k"
    done = cli("graph", "build", "--gt", genome, "--kind", "relationship", "--classes", ade, "-o", "g.npz")
    assert "131 relationships" in done.out
    graph = graphs.load("g.npz")
    car = graph.names.index("car, auto, automobile, machine, motorcar")
    assert "headlight" in [graph.names[node] for node in graph.neighbours(car, 5)]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("build -o old.svg", "exactly one of"),
        ("build --gt gt.json --attributes looks.csv -o old.svg", "exactly one of"),
        ("build --gt gt.json --kind attribute -o old.svg", "nothing of attributes"),
        ("build --attributes looks.csv --kind relationship -o old.svg", "attribute graph only"),
        ("build --graph coco-attribute --classes names.txt -o old.svg", "knows none"),
        ("build --gt gt.json -o gt.json", "also an input"),
        ("show gt.json --svg old.svg", "not a graph file"),
        ("show cup", "not a bundled graph"),
        ("show coco-attribute girafe --svg old.svg", "Did you mean 'giraffe'"),
        ("show --svg old.png", "name it old.svg"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(cli, tmp_path, args, message):
    (tmp_path / "old.svg").write_text("old")
    done = cli("graph", *args.split())
    assert (done.status, done.err.count("\n"), (tmp_path / "old.svg").read_text()) == (2, 1, "old")
    assert message in done.err


def test_a_large_graph_is_cut_between_its_clusters():
    group = np.random.default_rng(0).permutation(400) // 80
    weights = np.where(group[:, None] == group, 0.9, 0.1).astype(np.float32)
    names = tuple(f"{each}-{node}" for node, each in enumerate(group))
    svg = draw(graphs.Graph(names, weights, "attribute", ""), [], 3)
    assert sorted(labels(svg)) == sorted(names)
    rings = ElementTree.fromstring(svg).findall(f"{SVG}g")
    assert [len({text.text[0] for text in ring.iter(f"{SVG}text")}) for ring in rings] == [1] * 5
    assert svg.count("<path") == 1200


def test_drawing_a_neighbourhood_and_nothing():
    coco = graphs.bundled("cooccurrence")
    assert set(labels(draw(coco, [coco.names.index("mouse")], 2))) == {"mouse", "keyboard", "laptop"}
    edgeless = graphs.cooccurrence(["a", "b"], [], [])
    assert (labels(draw(edgeless, [], 3)), labels(draw(edgeless, [0], 3))) == ([], ["a"])


@pytest.mark.parametrize("chosen", [[], ["mouse"]])
def test_line_widths_follow_the_printed_figures_and_the_key(chosen):
    coco = graphs.bundled("cooccurrence")
    root = ElementTree.fromstring(draw(coco, [coco.names.index(name) for name in chosen], 3))
    key, parts = next(root.iter(f"{SVG}line")), list(root)
    scale = float(key.get("stroke-width")) / float(parts[parts.index(key) + 1].text)
    paths = list(root.iter(f"{SVG}path"))
    assert len(paths) >= 3
    for path in paths:
        ends, figure = path[0].text.split(": ")
        weight = coco.weights[tuple(map(coco.names.index, ends.split(" → ")))]
        assert float(figure) == pytest.approx(weight, abs=0.00051)
        assert float(path.get("stroke-width")) == pytest.approx(max(scale * weight, THINNEST), abs=0.02)
