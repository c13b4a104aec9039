import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

import graphs
from graphs import pairs

NAMES = ("a", "b", "c", "d")
side = st.integers(1, 40)
boxes = st.lists(st.tuples(st.integers(-1, 4), st.integers(0, 3), side, side, side, side), max_size=25)


def columns(rows):
    table = np.array(rows, int).reshape(-1, 6)
    return table[:, 0], table[:, 1], table[:, 2:]


def test_the_papers_example_of_cats_and_dogs():
    image = [*range(8), *range(4), 0, 0]  # two more dogs in image 0 change nothing
    graph = graphs.cooccurrence(["cat", "dog", "unseen"], image, [0] * 8 + [1] * 6)
    assert graph.weights.tolist() == [[1, 0.5, 0], [1, 1, 0], [0, 0, 1]]
    assert graph.neighbours(0, 5) == [1]
    assert graph.linked().tolist() == [True, True, False]


@given(boxes, st.sampled_from([1, 7, 10_000]))
def test_cooccurrence_equals_counting_sets(rows, batch):
    image, label, _ = columns(rows)
    seen = [set(image[label == each]) for each in range(4)]
    expected = np.array([[len(a & b) / max(len(a), 1) for b in seen] for a in seen])
    np.fill_diagonal(expected, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "PAIRS_AT_ONCE", batch)
        assert graphs.cooccurrence(NAMES, image, label).weights == pytest.approx(expected)


def test_relationships_are_normalised_as_the_authors_do():
    # S = [[2, 3, 0], [3, 0, 4], [0, 4, 0]], so d = [6, 8, 5].
    graph = graphs.relationships_from_counts("abc", [[1, 2, 0], [1, 0, 4], [0, 0, 0]], "")
    ab, bc = 3 / 48**0.5, 4 / 40**0.5
    assert graph.weights == pytest.approx(np.array([[1, ab, 0], [ab, 1, bc], [0, bc, 1]]))


@given(boxes, st.sampled_from([1, 7, 10_000]))
def test_box_relationships_equal_a_loop_over_objects(rows, batch):
    def closeness(a, b):
        gaps = [
            (max(a[axis], b[axis]) - min(a[axis] + a[axis + 2], b[axis] + b[axis + 2]))
            / ((a[axis + 2] + b[axis + 2]) / 2)
            for axis in (0, 1)
        ]
        return 1 / (1 + max(0, *gaps)) ** 2

    counts = np.zeros((4, 4))
    for i, a in enumerate(rows):
        for label in range(4):
            others = [b for j, b in enumerate(rows) if j != i and b[:2] == (a[0], label)]
            counts[a[1], label] += max((closeness(a[2:], b[2:]) for b in others), default=0)
    expected = graphs.relationships_from_counts(NAMES, counts, "").weights
    image, label, xywh = columns(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "PAIRS_AT_ONCE", batch)
        for scale in ([1, 1, 1, 1], [640, 480, 640, 480]):  # pixels or normalised
            built = graphs.relationships_from_boxes(NAMES, image, label, xywh / scale)
            assert built.weights == pytest.approx(expected, abs=1e-5)


def test_boxes_without_extent_are_related_if_they_coincide():
    graph = graphs.relationships_from_boxes("abc", [0] * 3, [0, 1, 2], [[5, 5, 0, 0]] * 2 + [[9, 9, 0, 0]])
    assert graph.weights[0] == pytest.approx([1, 2 / 3, 0], abs=1e-6)


@given(
    st.lists(st.lists(st.sampled_from([0, 0, 1, 3, 5000]), min_size=5, max_size=5), min_size=4, max_size=4)
)
def test_attribute_edges_are_one_less_scipys_divergence(counts):
    expected = np.array(
        [[1 - jensenshannon(p, q) ** 2 if any(p) and any(q) else 0 for q in counts] for p in counts]
    )
    np.fill_diagonal(expected, 1)
    assert graphs.attribute_similarity(NAMES, counts, "").weights == pytest.approx(expected, abs=1e-5)


def test_three_thousand_classes():
    graph = graphs.cooccurrence([f"c{each}" for each in range(3000)], [7, 7, 9], [2999, 5, 2999])
    assert (graph.weights[2999, 5], graph.weights[5, 2999], graph.weights.sum()) == (0.5, 1, 3001.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graphs.cooccurrence(["a"] * 20_001, [], []), "at most 20,000"),
        (lambda: graphs.attribute_similarity("ab", [[1], [-1]], ""), "not negative"),
        (lambda: graphs.attribute_similarity("ab", [[1]], ""), "one row for each"),
        (lambda: graphs.Graph(("a",), np.full((1, 1), np.nan), "attribute", ""), "from 0 to 1"),
        (lambda: graphs.Graph(("a",), np.eye(2), "attribute", ""), "shape"),
        (lambda: graphs.bundled("spatial"), "kind must be"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(graphs.GraphError, match=message):
        build()


def test_the_package_needs_only_numpy():
    code = "import graphs, sys; print({'torch', 'scipy', 'odgcn_cli', 'msgspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
