import gzip
import json

import numpy as np
import pytest

import graphs

COCO = graphs.bundled("cooccurrence").names
VOC = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def match(name, known=COCO):
    (node,) = graphs.match_names([name], known)
    return None if node is None else known[node]


@pytest.mark.parametrize(
    ("name", "coco"),
    [
        ("aeroplane", "airplane"),
        ("tvmonitor", "tv"),
        ("TV/monitor", "tv"),
        ("sofa", "couch"),
        (" Dining_Table", "dining table"),
        ("benches", "bench"),
        ("ski", "skis"),
        ("clock.n.01", "clock"),
        ("cellular_telephone.n.01", "cell phone"),
        ("mouse.n.04", "mouse"),
        ("car_(automobile)", "car"),
        ("mouse_(computer_equipment)", "mouse"),
        ("car, auto, automobile, machine, motorcar", "car"),
        ("minibike, motorbike", "motorcycle"),
        ("Pedestrian", "person"),
        ("man.n.01", "person"),
        ("mouse_(animal_rodent)", None),
        ("orange.n.02", None),
        ("andiron, firedog, dog, dog-iron", None),
        ("railcar_(part_of_a_train)", None),
        ("dog collar", None),
        ("table", None),
        ("", None),
        ("猫", None),
    ],
)
def test_names_against_cocos(name, coco):
    assert match(name) == coco


@pytest.mark.parametrize(
    ("name", "known", "expected"),
    [
        ("sofa", ["couch", "sofa"], "sofa"),
        ("glasses", ["glass"], None),
        ("c++", ["c"], None),
        ("sign", ["sign.n.02", "sign.n.01"], "sign.n.02"),
        ("sign.n.01", ["sign.n.02"], None),
        ("bow", ["bow_(weapon)", "bow_(ribbon)"], None),
        ("bow_(weapon)", ["bow_(ribbon)"], None),
        ("mouse", ["mouse_(animal_rodent)", "mouse_(computer_equipment)"], "mouse_(computer_equipment)"),
        ("wheel", ["bicycle, wheel", "wheel.n.01"], "wheel.n.01"),
        ("ashcan, trash can, garbage can", ["trash_can"], "trash_can"),
        ("person", ["man"], None),
        ("Éclair", ["e\u0301clair"], "e\u0301clair"),
    ],
)
def test_choosing_between_candidates(name, known, expected):
    assert match(name, known) == expected


def test_carrying_over_reorders_and_lists_what_is_unknown():
    coco = graphs.bundled("cooccurrence")
    graph, unmatched = coco.for_classes(["tvmonitor", "forklift", "sofa"])
    tv, couch = COCO.index("tv"), COCO.index("couch")
    assert unmatched == ["forklift"]
    assert graph.names == ("tvmonitor", "forklift", "sofa")
    assert graph.weights.tolist() == [
        [1, 0, coco.weights[tv, couch]],
        [0, 1, 0],
        [coco.weights[couch, tv], 0, 1],
    ]


def test_every_voc_class_has_its_own_coco_class():
    assert len(set(graphs.match_names(VOC, COCO)) - {None}) == 20


@pytest.mark.parametrize("field", ["name", "synset"])
def test_lvis_covers_the_coco_classes_that_it_has(data, field):
    categories = json.loads(gzip.decompress((data / "formats/lvis-val-100.json.gz").read_bytes()))[
        "categories"
    ]
    nodes = graphs.match_names(COCO, [each[field] for each in categories])
    missing = {name for name, node in zip(COCO, nodes, strict=True) if node is None}
    assert missing - {"person"} == {"hot dog", "potted plant", "oven"}  # version 0.5 names its people "baby"


@pytest.mark.parametrize(
    ("names", "scenes", "looks"),
    [
        (COCO, True, True),
        (("__background__", *reversed(COCO), "N/A", "street sign"), True, True),
        (COCO[:65], True, True),
        ((*COCO, "forklift"), False, True),
        (VOC, False, True),
        (("person", "car"), False, True),
        (("person", "helmet", "vest"), False, False),
        (("man", "woman", "child"), False, False),
        (tuple(map(str, range(80))), False, False),
        ((), False, False),
    ],
)
def test_where_the_bundled_graphs_serve(names, scenes, looks):
    for kind in graphs.KINDS:
        graph = graphs.bundled_for(kind, names)
        assert (graph is not None) == (looks if kind == "attribute" else scenes)
        assert graph is None or graph.names == names


def test_callers_cannot_spoil_the_bundled_table():
    graphs.bundled_for("attribute", COCO).weights[:] = 0
    assert np.trace(graphs.bundled("attribute").weights) == 80
