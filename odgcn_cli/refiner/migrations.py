"""Bringing the data of a stored model up to today's format, so that it gives the output that it gave."""

from typing import Any

import numpy as np

from odgcn_cli.refiner.stages.hkrm import COLUMNS

Data = dict[str, Any]
NEW_IN_VERSION_2: dict[str, Data] = {"boxes": {"moved_rows": 40}, "rescore": {"linear": {}}}


def migrate(stored: Data, version: int) -> Data:
    for step in (_from_version_1,)[version - 1 :]:
        step(stored)
    return stored


def _from_version_1(stored: Data) -> None:
    """It refined every class, kept scores on a scale of its own, and knew no image sizes."""
    model, classes = stored["model"], len(stored["classes"]["ids"])
    source = {key: stored.pop(key) for key in ("score_percentiles", "detector")}
    source |= {"name": "", "convention": stored.pop("reading"), "score_spread": 0.1, "signature": np.empty(0)}
    stored["sources"] = [source]
    if stored.get("backbone"):
        stored["backbone"]["fused_attention"] = True
    model["classes"] = {"count": classes, "kept": np.arange(classes, dtype=np.int64)}
    for chain in (model["chain"], *model["fold_chains"]):
        chain["priors"]["image_sides"] = (np.empty(0), np.empty(0))
        for stage in chain["stages"]:
            stage |= NEW_IN_VERSION_2.get(stage["stage"], {})
            if stage["stage"] == "odgcn":  # its D summed the weights, and its A had no diagonal
                dtype, shape, data = chain["priors"]["graph"]
                edges = np.pad(np.frombuffer(data, dtype).reshape(shape), (0, 1))
                stage["adjacency"] = edges / np.maximum(edges.sum(axis=1, keepdims=True), 1e-9)
            for learner in (stage[key] for key in ("forest", "by_class") if key in stage):
                learner["names"] = list(map(_feature_in_version_2, learner["names"]))


def _feature_in_version_2(name: str) -> str:
    if name.startswith("evidence_"):
        return COLUMNS[int(name.removeprefix("evidence_"))]
    return name.replace("company_", "cooccurrence_").replace("promise", "prior_logit")
