"""A graph that a release wrote must open in every later one. Never write stored/v1.npz again."""

from pathlib import Path

import graphs


def test_a_version_1_graph_opens():
    graph = graphs.load(Path(__file__).parent / "stored/v1.npz")
    assert (graph.names, graph.kind, graph.source) == (("cat", "dog", "café"), "cooccurrence", "3 boxes")
    assert graph.weights.tolist() == [[1, 0.5, 0], [1, 1, 0], [0, 0, 1]]
