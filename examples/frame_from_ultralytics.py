"""Refine an Ultralytics model's results in a video loop.

odgcn train best.pt --gt data.yaml -o model.odgcn
python examples/frame_from_ultralytics.py best.pt model.odgcn VIDEO_OR_FOLDER
"""

import sys

from ultralytics import YOLO

import odgcn_cli as odgcn

weights, model, source = sys.argv[1:]
yolo = odgcn.with_class_scores(YOLO(weights))
refiner = odgcn.load(model)

for results in yolo.predict(source, stream=True, verbose=False, **refiner.predict_arguments):
    refined = refiner(results, threshold=0.25)  # a Results, so plot() and the rest work as before
    print(refined.path, refined.verbose())
