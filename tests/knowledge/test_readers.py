import gzip
import json

import numpy as np
import pytest

import graphs
from odgcn_cli.errors import InputError
from odgcn_cli.knowledge import visual_genome
from odgcn_cli.knowledge.ade20k import read_ade20k
from odgcn_cli.knowledge.attribute_table import read_attribute_table
from odgcn_cli.knowledge.graph_file import read_graph, write_graph
from odgcn_cli.knowledge.visual_genome import count_attributes, count_relationships, read_visual_genome


def write_genome(folder, version):
    """The same three images, with each version's keys."""
    key = "id" if version == "1.0" else "image_id"

    def thing(name, field="names", **more):
        synsets = {} if version == "1.0" else {"synsets": [f"{name.lower()}.n.01"] * (name != "blur")}
        return {field: name if field == "name" else [name], "x": 1, "y": 2, "w": 3, "h": 4, **synsets, **more}

    def link(subject, predicate, object_):
        field = "names" if version == "1.4" else "name"
        return {"subject": thing(subject, field), "predicate": predicate, "object": thing(object_, "name")}

    named = "object_names" if version == "1.0" else "names"
    described = [thing("man", named, attributes=["Tall ", "old"]), thing("hat", named, attributes=["tall"])]
    links = [link("man", "WEARS", "hat"), link("man", "wears ", "hat"), link("hat", "on", "man")]
    parts = {
        "image_data": [
            {key: id_, "width": 80, "height": 60, "url": f"http://x/VG_100K/{id_}.jpg"} for id_ in (2, 5, 9)
        ],
        "objects": [
            {key: 9, "objects": [thing("hat"), thing("Man"), thing("man", x=7), thing("man", w=0)]},
            {key: 5, "objects": [thing("blur")]},
            {key: 2, "objects": [thing("hat")]},
        ],
        "attributes": [{key: 9, "attributes": [*described, thing("man", named)]}],
        "relationships": [{key: 9, "relationships": [*links, link("blur", "wears", "hat")]}],
    }
    for part, rows in parts.items():
        (folder / f"{part}.json").write_text(json.dumps(rows))


@pytest.mark.parametrize("version", ["1.0", "1.2", "1.4"])
def test_visual_genome_of_each_version(tmp_path, version, monkeypatch):
    write_genome(tmp_path, version)
    truth = read_visual_genome(tmp_path, 2)
    names = truth.classes.names
    assert names == (("man", "hat") if version == "1.0" else ("man.n.01", "hat.n.01"))
    assert (truth.images.ids, truth.images.file_names) == ((2, 9), ("VG_100K/2.jpg", "VG_100K/9.jpg"))
    assert truth.images.sizes.tolist() == [[80, 60]] * 2
    assert (truth.image.tolist(), truth.label.tolist()) == ([1, 1, 1, 0], [1, 0, 0, 1])
    assert truth.xywh[2].tolist() == [7, 2, 3, 4]
    assert len(read_visual_genome(tmp_path, 9).classes) == (3 if version == "1.0" else 2)
    assert count_attributes(tmp_path, names).tolist() == [[1, 1], [1, 0]]
    assert count_relationships(tmp_path, names).tolist() == [[0, 2], [1, 0]]
    monkeypatch.setattr(visual_genome, "TOP_WORDS", 1)
    assert count_attributes(tmp_path, names).tolist() == [[1], [1]]
    assert count_relationships(tmp_path, names).tolist() == [[0, 2], [0, 0]]


def test_visual_genome_may_be_gzipped(tmp_path):
    write_genome(tmp_path, "1.2")
    plain = tmp_path / "objects.json"
    plain.with_suffix(".json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert len(read_visual_genome(tmp_path, 2)) == 4


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("objects", None, "no objects.json"),
        ("objects", '[{"image_id": 1, "objects": [', "cut off"),
        ("objects", '[{"objects": []}]', "no image_id"),
        ("objects", '[{"id": 1, "objects": [{"x": NaN}]}]', "NaN"),
        ("objects", '[{"id": 1, "regions": []}]', "not Visual Genome's objects.json"),
        ("objects", "[]", "no named objects"),
        ("image_data", "[]", "lacks 2 images"),
    ],
)
def test_faulty_visual_genome(tmp_path, part, text, message):
    write_genome(tmp_path, "1.2")
    path = tmp_path / f"{part}.json"
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=message):
        read_visual_genome(tmp_path, 2)


@pytest.mark.parametrize(("version", "field"), [("v1.0.0", "names"), ("v1.2.0", "synsets")])
def test_real_visual_genome(data, version, field):
    folder = data / "formats/visual-genome" / version
    objects = [each for row in json.loads((folder / "objects.json").read_text()) for each in row["objects"]]
    expected = [(each[field][0].lower(), *(each[key] for key in "xywh")) for each in objects if each[field]]
    truth = read_visual_genome(folder, 3000)
    assert [
        (truth.classes.names[label], *box) for label, box in zip(truth.label, truth.xywh, strict=True)
    ] == expected
    assert read_visual_genome(folder, 5).class_counts().tolist() == sorted(truth.class_counts())[::-1][:5]


def test_real_ade20k(data):
    truth = read_ade20k(data / "formats/ade20k")
    assert truth.images.file_names[0] == "ADE_train_00016869.jpg"
    assert truth.images.sizes[0].tolist() == [2048, 1536]
    assert len(truth) == 139
    assert truth.classes.names[truth.label[0]] == "traffic light, traffic signal, stoplight"
    assert truth.xywh[0].tolist() == [346, 691, 31, 90]


def test_ade20k_as_matlab_wrote_it(tmp_path):
    def write(stem, objects):
        annotation = {"filename": f"{stem}.jpg", "imsize": [50, 100], "object": objects, "scene": "café"}
        (tmp_path / "street").mkdir(exist_ok=True)
        text = json.dumps({"annotation": annotation}, ensure_ascii=False)
        (tmp_path / "street" / f"{stem}.json").write_text(text, encoding="latin-1")

    outline = {"x": [-5, 120, 30], "y": [10, 20, 70]}
    odd = [
        {"name": "dot", "polygon": {"x": 1, "y": 1}},
        {"name": "none", "polygon": []},
        {"name": [], "polygon": outline},
    ]
    write("ADE_val_1", {"name": "wall", "polygon": outline})
    write("ADE_val_2", [])
    write("ADE_val_3", [*odd, {"name": "door", "polygon": outline}])
    truth = read_ade20k(tmp_path)
    assert truth.classes.names == ("door", "wall")
    assert (truth.image.tolist(), truth.label.tolist()) == ([0, 2], [1, 0])
    assert truth.xywh.tolist() == [[0, 10, 100, 40]] * 2
    assert (truth.images.folder, truth.images.file_names[1]) == (tmp_path, "street/ADE_val_2.jpg")
    (tmp_path / "ADE_val_1.json").write_text("{}")
    with pytest.raises(InputError, match="of one image"):
        read_ade20k(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "name,red,round\napple,2,0.5\nbrick,1,0\n",
        "# from pandas\n,red,Class,round,\n0,2,apple,0.5,\n1,1,brick,0,\n",
        "\ufeffname;red;round\r\napple;2;0,5\r\nbrick;1;\r\n;;\r\n",
        "id,name,red,round,Remarks\n7,apple,2,0.5,checked\n8,brick,1,0,\n",
        ",fruit,red,round\n,apple,2,\uff10\uff0e\uff15\n,brick,1,0\n",
        "My table\t\t\n\n\tred\tround\napple\t2\t.5\nbrick\tTrue\tFalse",
        'name, red, round, Total\n"apple", 1, 0.5, 1.5\nbrick,1,0,1\napple,1,0,1\nTotal,3,0.5,3.5\n',
    ],
)
def test_attribute_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    names, counts = read_attribute_table(tmp_path / "a.csv")
    assert (names, counts.tolist()) == (["apple", "brick"], [[2, 0.5], [1, 0]])


def test_spaces_may_mark_thousands(tmp_path):
    (tmp_path / "a.csv").write_text("name;red;round\napple;1\u202f200;1 000,5\n", "utf-8")
    assert read_attribute_table(tmp_path / "a.csv")[1].tolist() == [[1200, 1000.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("name,red\n", "no classes"),
        ("apple,1,2\nbrick,3,4\n", "numbers where its header"),
        ("name,red\napple,-1\n", "line 2 has '-1' under 'red'"),
        ("name,red\napple,nan\n", "line 2 has 'nan'"),
        ('name,red\napple,"1,234"\n', "line 2 has '1,234'"),
        ("name;red\napple;1.234\n", "line 2 has '1.234'"),
        ("class,attribute,count\napple,red,3\n", "'red' under 'attribute'"),
        ("name,red,round\napple,1\n", "2 cells, but the header has 3"),
        ("name,red\n,1\n", "no class name"),
    ],
)
def test_faulty_attribute_tables(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_attribute_table(tmp_path / "a.csv")


def test_a_graph_file_keeps_everything_and_any_damage_is_one_line(tmp_path):
    graph, path = graphs.cooccurrence(["猫", "a,b"], [0, 0, 1], [0, 1, 1]), tmp_path / "any.name"
    write_graph(path, graph)
    whole, refused = path.read_bytes(), 0
    flipped = [whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :] for at in range(len(whole))]
    for content in (whole, b"", b"{}", whole[:-9], *flipped):
        path.write_bytes(content)
        try:
            read = read_graph(path)
        except InputError as error:
            assert content != whole and "\n" not in str(error)
            refused += 1
        else:
            assert (read.names, read.kind, read.source) == (graph.names, graph.kind, graph.source)
            np.testing.assert_array_equal(read.weights, graph.weights)
    assert refused > len(whole) / 2


def test_a_newer_graph_file_says_to_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(graphs.storage, "FORMAT_VERSION", 2)
        write_graph(tmp_path / "g.npz", graphs.bundled("attribute"))
    with pytest.raises(InputError, match="upgrade odgcn"):
        read_graph(tmp_path / "g.npz")
