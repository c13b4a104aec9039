"""Train a refiner, refine new detections and compare, on simulated data."""

from pathlib import Path
from tempfile import TemporaryDirectory

import odgcn_cli as odgcn
from odgcn_cli.simulated import write_simulated

with TemporaryDirectory() as scratch:
    folder = Path(scratch)
    truth, detections = write_simulated(folder, "train", images=300, seed=0)
    new_truth, new_detections = write_simulated(folder, "new", images=200, seed=1)

    training = odgcn.train(detections, gt=truth)
    print("Held out, on simulated data:", training.summary.gain)
    training.refiner.save(folder / "model.odgcn")

    odgcn.load(folder / "model.odgcn").refine_file(new_detections, folder / "refined.json")
    summary = odgcn.evaluate(new_detections, folder / "refined.json", gt=new_truth)
    print(f"New simulated images: AP {summary.before.AP:.3f} -> {summary.after.AP:.3f} ({summary.verdict})")
