import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import graphs

TABLES = Path(graphs.__file__).parent / "tables"


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_a_bundled_table_equals_its_documented_rebuild(kind, cli, data, tmp_path):
    lines = (TABLES / "README.md").read_text().splitlines()
    (command,) = [line for line in lines if line.endswith(f"-o graphs/tables/coco-{kind}.npz")]
    args = [arg.replace("$DATA", str(data)) for arg in shlex.split(command)[1:-1]]
    assert cli(*args, tmp_path / "rebuilt.npz").status == 0
    rebuilt, bundled = graphs.load(tmp_path / "rebuilt.npz"), graphs.bundled(kind)
    assert (rebuilt.names, rebuilt.kind, rebuilt.source) == (bundled.names, kind, bundled.source)
    np.testing.assert_allclose(rebuilt.weights, bundled.weights, atol=1e-5)
    assert bundled.linked().sum() == 80


def test_agreement_with_the_hkrm_authors_attribute_graph(data):
    names = json.loads((data / "knowledge/authors-coco-names.json").read_text())[1:]
    pairs = np.triu_indices(80, 1)
    theirs = np.load(data / "knowledge/authors-coco-attribute-graph.npy")[1:, 1:][pairs]
    ours = graphs.bundled_for("attribute", names).weights[pairs]
    assert np.corrcoef(ours, theirs)[0, 1] == pytest.approx(0.68, abs=0.005)
    assert spearmanr(ours, theirs)[0] == pytest.approx(0.71, abs=0.005)
    assert np.abs(ours - theirs).mean() == pytest.approx(0.075, abs=0.001)
    assert (ours.mean(), theirs.mean()) == pytest.approx((0.67, 0.66), abs=0.005)
    assert theirs.min() == pytest.approx(1 - np.log(2), abs=0.005)  # which shows that they use nats
