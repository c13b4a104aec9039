"""Refine one frame of numpy arrays, with a refiner that is trained on simulated data."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import odgcn_cli as odgcn
from odgcn_cli.simulated import write_simulated

with TemporaryDirectory() as scratch:
    truth, detections = write_simulated(Path(scratch), "train", images=300, seed=0)
    refiner = odgcn.train(detections, gt=truth).refiner

frame = odgcn.Frame(
    xyxy=np.array([[100, 200, 400, 350], [180, 170, 225, 220], [184, 165, 232, 224], [500, 40, 545, 90]]),
    scores=np.array([0.9, 0.7, 0.6, 0.55]),
    labels=np.array([4, 1, 1, 5]),  # the training file's category ids: a table, a cup twice, and a car
)
refined = refiner(frame, threshold=0.5)  # the threshold that you used before refining

names = dict(zip(refiner.classes.ids, refiner.classes.names, strict=True))
print("From a simulated detector:")
for source, label, score in zip(refined.source, refined.labels, refined.scores, strict=True):
    print(f"row {source}: {names[label]} {score:.2f}, was {frame.scores[source]:.2f}")
