import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odgcn_cli.evaluation.summary import summarize
from odgcn_cli.structures import Detections
from tests.evaluation.cases import (
    TWELVE,
    as_coco,
    as_results,
    awkward,
    defined,
    federate,
    make_truth,
    pycocotools,
)


@given(awkward())
def test_the_twelve_figures_are_pycocotools(case):
    expected = [None if value == -1 else value for value in pycocotools(*case).stats]
    assert summarize(*case).to_dict()["before"] == pytest.approx(
        dict(zip(TWELVE, expected, strict=True)), abs=1e-9
    )


def test_the_cap_follows_dense_scenes():
    xywh = [[12 * (n % 25), 12 * (n // 25), 10, 10] for n in range(250)]
    truth = make_truth([0] * 250, [0] * 250, xywh, n_images=1, names=["grain"])
    detections = Detections.of(truth.image, truth.label, xywh, np.linspace(0.9, 0.1, 250))
    assert pytest.approx(41 / 101) == summarize(truth, detections, max_dets=100).before.AP
    figures = summarize(truth, detections).to_dict()["before"]
    assert [figures[name] for name in ("AP", "AR100", "AR1000", "APl")] == pytest.approx([1, 0.4, 1, None])


@given(awkward())
def test_the_cap_holds_on_both_sides(case):
    truth, detections = case
    expected = defined(pycocotools(truth, detections, [3]).eval["precision"][..., 0, 0])
    summary = summarize(truth, detections, detections, max_dets=3)
    assert pytest.approx([expected, expected], abs=1e-9) == [summary.before.AP, summary.after.AP]


@pytest.fixture(scope="module")
def lvis_figures(tmp_path_factory):
    from lvis import LVIS, LVISEval, LVISResults

    path = tmp_path_factory.mktemp("lvis") / "truth.json"

    def figures(dataset, rows, cap=300):
        path.write_text(json.dumps(dataset))
        truth = LVIS(str(path))
        evaluator = LVISEval(truth, LVISResults(truth, rows, cap), "bbox")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(np, "float", float, raising=False)  # the package predates numpy 1.24
            evaluator.run()
        names = {"AR@300": "AR", "ARs@300": "ARs", "ARm@300": "ARm", "ARl@300": "ARl"}
        return {names.get(name, name): None if v == -1 else v for name, v in evaluator.results.items()}

    return figures


@given(
    case=awkward().filter(lambda case: len(case[1])), cap=st.sampled_from([7, 300]), seed=st.integers(0, 9)
)
def test_federated_figures_are_those_of_the_lvis_package(lvis_figures, case, cap, seed):
    truth, detections = federate(case[0], seed), case[1]
    expected = lvis_figures(as_coco(truth), as_results(truth, detections), cap)
    figures = summarize(truth, detections, max_dets=cap).before
    assert {name: getattr(figures, name) for name in expected} == pytest.approx(expected, abs=1e-9)


def test_real_lvis_labels(lvis_figures, data, cli, tmp_path):
    path = data / "formats" / "lvis-val-100.json.gz"
    dataset, rng = json.loads(gzip.decompress(path.read_bytes())), np.random.default_rng(0)
    negative = {image["id"]: image["neg_category_ids"] for image in dataset["images"]}
    rows = []
    for box in dataset["annotations"]:
        own = box["category_id"]
        for weight, label in (
            (1, own),
            (0.7, own),
            (0.6, rng.choice([own, *negative[box["image_id"]]])),
            (0.9, 7),
        ):
            xywh = np.array(box["bbox"]) + np.tile(box["bbox"][2:], 2) * rng.normal(0, 0.05, 4)
            row = {"image_id": box["image_id"], "category_id": int(label), "bbox": xywh.tolist()}
            rows.append(row | {"score": weight * rng.random()})
    (tmp_path / "found.json").write_text(json.dumps(rows))
    outcome = cli("eval", tmp_path / "found.json", "--gt", path, "--json", tmp_path / "out.json")
    assert "LVIS rules" in outcome.out and "APr" in outcome.out
    figures = json.loads((tmp_path / "out.json").read_text())["before"]
    expected = lvis_figures(dataset, rows)
    expected["AR300"] = expected.pop("AR")
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_real_detections_score_as_in_pycocotools(data, cli, tmp_path):
    """Pinned from pycocotools on the same two files, which takes it many seconds."""
    expected = [0.2317282, 0.35086924, 0.25473113, 0.01013386, 0.09185515, 0.46352182]
    expected += [0.20908376, 0.26339874, 0.26396946, 0.01360665, 0.11451475, 0.52013603]
    detections, truth = data / "coco/detections/ssd-mobilenet-v1.json.gz", data / "coco/val2017.json.gz"
    assert "AP 23.17" in cli("eval", detections, "--gt", truth, "--json", tmp_path / "out.json").out
    figures = json.loads((tmp_path / "out.json").read_text())["before"]
    assert figures == pytest.approx(dict(zip(TWELVE, expected, strict=True)), abs=1e-6)
