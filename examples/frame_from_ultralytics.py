"""Refine an Ultralytics model's results in a video loop.

odgcn train best.pt --gt data.yaml -o model.odgcn
python examples/frame_from_ultralytics.py best.pt model.odgcn VIDEO_OR_FOLDER
"""

import sys

from ultralytics import YOLO

import odgcn_cli as odgcn

weights, model, source = sys.argv[1:]
yolo = odgcn.load(model).attach(YOLO(weights))

for results in yolo.predict(source, stream=True, verbose=False, conf=0.25):
    print(results.path, results.verbose())  # a Results, so plot() and the rest work as before
