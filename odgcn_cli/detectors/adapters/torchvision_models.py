"""Building torchvision's detectors from a name, a checkpoint, or both as NAME:FILE."""

import argparse
import pickle
import re
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.detection import ssdlite

from odgcn_cli.errors import InputError

State = dict[str, Tensor]

_BEYOND_BOXES = ("mask_", "keypoint_")  # how the names of those parts of `roi_heads` begin
_CLASS_BIAS = re.compile(r"(cls_score|classification_head\.(cls_logits|module_list\.0(\.1)?))\.bias")


def build_detector(spec: str) -> tuple[nn.Module, dict[int, str]]:
    """The model, in eval mode and without mask or keypoint heads, and the name of each label.

    A checkpoint holds no names: with COCO's 91 outputs it gets COCO's, and otherwise its labels as text.
    """
    builders = models.list_models(models.detection)
    name, _, file = spec.partition(":")
    if name in builders and not file:
        weights = models.get_model_weights(name)["DEFAULT"]
        try:
            model = _boxes_only(models.get_model(name, weights=weights, progress=False))
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"The weights of {name} could not be fetched from {weights.url} ({error}). "
                f"If you have the file, give it as {name}:FILE."
            ) from error
        return model.eval(), _by_label(weights.meta["categories"])
    if name in builders:
        return _from_checkpoint(Path(file).expanduser(), [name])
    if Path(spec).is_file():  # Without their extra heads, Mask and Keypoint R-CNN are Faster R-CNN.
        return _from_checkpoint(Path(spec), [b for b in builders if not b.startswith(("mask", "keypoint"))])
    raise InputError(f"{spec} is neither a file nor one of torchvision's detectors: {', '.join(builders)}.")


def _from_checkpoint(path: Path, builders: list[str]) -> tuple[nn.Module, dict[int, str]]:
    state = _read_state(path)
    fitting = {name: outputs for name in builders if (outputs := _outputs_if_fitting(name, state))}
    if not fitting:
        wanted = builders[0] if len(builders) == 1 else "any of torchvision's detection builders"
        raise InputError(f"The weights in {path} do not fit {wanted}.")
    if len(fitting) > 1:
        raise InputError(f"{path} fits {' and '.join(fitting)}; say which, as {next(iter(fitting))}:{path}.")
    [(name, outputs)] = fitting.items()
    model = _untrained(name, outputs, state)
    model.load_state_dict(state)
    coco = models.detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"]
    if outputs == len(coco):
        return model.eval(), _by_label(coco)
    # These two score each label apart and need no background, so some users' label 0 is a class.
    first = 0 if name.startswith(("retinanet", "fcos")) else 1
    return model.eval(), {label: str(label) for label in range(first, outputs)}


def _read_state(path: Path) -> State:
    """The model's tensors, from a bare state dict or from what a training script has wrapped around one."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        if path.suffix == ".safetensors":
            stored = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # torchvision's own training script
                stored = torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        OSError,
    ):
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are not safe to load. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE)."
        ) from None
    for state in (stored, *stored.values()) if isinstance(stored, dict) else ():
        if isinstance(state, dict) and (keys := [key for key in state if "backbone." in str(key)]):
            prefix = keys[0].partition("backbone.")[0]  # DDP's "module.", Lightning's "model."
            own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
            return {
                k: v for k, v in own.items() if not k.removeprefix("roi_heads.").startswith(_BEYOND_BOXES)
            }
    raise InputError(f"{path} does not hold the weights of a torchvision detector.")


def _outputs_if_fitting(name: str, state: State) -> int:
    """The number of classes, background included, with which this builder takes the weights; or 0."""
    with torch.device("meta"):
        probe = _untrained(name, 1, state).state_dict()
        bias = next(filter(_CLASS_BIAS.search, probe))
        if bias not in state or not (outputs := len(state[bias]) // len(probe[bias])):
            return 0
        try:
            _untrained(name, outputs, state).load_state_dict(state, assign=True)
        except RuntimeError:
            return 0
    return outputs


def _untrained(name: str, outputs: int, state: State) -> nn.Module:
    # Without weights_backbone=None, torchvision downloads a backbone that the checkpoint then replaces.
    model = models.get_model(name, weights=None, weights_backbone=None, num_classes=outputs)
    # SSDLite is wider when it starts from an ImageNet backbone, which its builder would download.
    if name.startswith("ssdlite") and len(state.get("backbone.features.1.3.0.weight", ())) == 960:
        norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
        features = models.mobilenet_v3_large(norm_layer=norm).features
        model.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(features, c4_pos=13, norm_layer=norm)
        model.head = ssdlite.SSDLiteHead([672, 960, 512, 256, 256, 128], [6] * 6, outputs, norm)
    return _boxes_only(model)


def _boxes_only(model: nn.Module) -> nn.Module:
    heads = getattr(model, "roi_heads", nn.Module())
    for name in [name for name, _ in heads.named_children() if name.startswith(_BEYOND_BOXES)]:
        setattr(heads, name, None)
    return model


def _by_label(names: list[str]) -> dict[int, str]:
    return {label: name for label, name in enumerate(names) if label > 0 and name != "N/A"}
