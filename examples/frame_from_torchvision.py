"""Refine the output of a torchvision detector with its default weights, or with a checkpoint of it.

odgcn train ssdlite320_mobilenet_v3_large --gt instances.json --images images/ --no-pixels -o model.odgcn
python examples/frame_from_torchvision.py ssdlite320_mobilenet_v3_large model.odgcn IMAGE [CHECKPOINT]
"""

import sys

import torch
from PIL import Image, ImageOps
from torchvision.models import get_model
from torchvision.transforms.functional import to_tensor

import odgcn_cli as odgcn
from odgcn_cli.detectors.torchvision import with_settings

name, model, path, *checkpoint = sys.argv[1:]
detector = get_model(name, weights=None if checkpoint else "DEFAULT", weights_backbone=None)
if checkpoint:
    detector.load_state_dict(torch.load(checkpoint[0], weights_only=True))
refiner = odgcn.load(model)
with_settings(detector.eval(), refiner.detector)  # the floor and cap of training, and class scores

image = to_tensor(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
with torch.inference_mode():
    refined = refiner(detector([image])[0], threshold=0.5, image=image)
print(refined["boxes"], refined["scores"], refined["labels"], sep="\n")
