"""Bringing the data of a stored model up to today's format, so that it gives the output that it gave."""

from typing import Any

import numpy as np

Data = dict[str, Any]


def migrate(stored: Data, version: int) -> Data:
    for step in (_from_version_1,)[version - 1 :]:
        step(stored)
    return stored


def _from_version_1(stored: Data) -> None:
    """It refined every class, kept scores on a scale of its own, and knew no image sizes."""
    model, classes = stored["model"], len(stored["classes"]["ids"])
    model["classes"] = {"count": classes, "kept": np.arange(classes, dtype=np.int64)}
    for chain in (model["chain"], *model["fold_chains"]):
        chain["priors"]["image_sides"] = (np.empty(0), np.empty(0))
        for stage in chain["stages"]:
            if stage["stage"] == "boxes":
                stage["moved_rows"] = 40
            if stage["stage"] == "rescore":
                stage["linear"] = {}
