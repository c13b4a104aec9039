"""The network that training begins with: an ImageNet ResNet or a detector, given classes and modules."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN

from graphs import Graph, match_names
from odgcn_cli.detectors.adapters.finetuned import Architecture, build, is_finetuned, load_described
from odgcn_cli.detectors.adapters.torchvision_models import build_detector
from odgcn_cli.detectors.classes import join_classes
from odgcn_cli.errors import InputError
from odgcn_cli.structures import Classes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    model: FasterRCNN
    architecture: Architecture
    names: tuple[str, ...]  # of its labels 1, 2, ...; none for a backbone, whose heads are untrained
    seen: tuple[int, ...] = ()  # fingerprints of the images that it is known to have trained on


def from_backbone(name: str, size: int) -> Start:
    import timm

    try:
        is_resnet = isinstance(timm.create_model(name), timm.models.ResNet)
        resnet = timm.create_model(name, pretrained=is_resnet)
    except Exception as error:  # timm and the hub's client raise many kinds, with no base in common
        raise InputError(f"--backbone {name} cannot be loaded from timm: {error}") from error
    if not is_resnet:
        raise InputError(
            f"--backbone {name} is not one of timm's ResNets, such as resnet18, resnet50 or resnet101."
        )
    config = resnet.pretrained_cfg
    architecture = Architecture(
        "timm", config["architecture"], size, size * 5 // 3, tuple(config["mean"]), tuple(config["std"])
    )
    model = build(architecture, classes=0)
    trunk, weights = model.backbone.body, resnet.state_dict()
    trunk.load_state_dict({key: weights[key] for key in trunk.state_dict()})
    return Start(model, architecture, names=())


def from_detector(spec: str, classes: Classes) -> Start:
    if is_finetuned(Path(spec)):
        model, description = load_described(Path(spec))
        return Start(model, description.architecture, description.class_names, description.seen)
    if Path(spec).is_dir():
        raise InputError(f"{spec} is not a folder that `odgcn hkrm train` wrote.")
    model, labels = build_detector(spec)
    if not isinstance(model, GeneralizedRCNN):
        raise InputError(f"{spec} is not a Faster R-CNN, and HKRM needs one's regions.")
    if all(map(str.isdigit, labels.values())):  # a checkpoint names no classes
        joined = join_classes(labels, classes.ids, classes.names)
        labels = {label: classes.names[position] for label, position in joined.items()}
        log.info("%s names no classes; %d are joined to the ground truth's by number.", spec, len(labels))
    names = tuple(
        labels.get(label, "") for label in range(1, model.roi_heads.box_predictor.cls_score.out_features)
    )
    sizes, norm = model.transform, next(layer for layer in model.backbone.modules() if hasattr(layer, "eps"))
    architecture = Architecture(
        "torchvision",
        _builder(spec, model),
        sizes.min_size[-1],
        sizes.max_size,
        tuple(sizes.image_mean),
        tuple(sizes.image_std),
        norm.eps,
    )
    return Start(model, architecture, names)


def _builder(spec: str, model: FasterRCNN) -> str:
    """The name under which torchvision builds this network, without any mask or keypoint head."""
    if named := re.fullmatch(r"(?:faster|mask|keypoint)rcnn(_\w+)(:.*)?", spec):
        return f"fasterrcnn{named[1]}"
    # A bare checkpoint fits one of these two: the MobileNets have the same weights, and must be named.
    return "fasterrcnn_resnet50_fpn" + "_v2" * isinstance(model.roi_heads.box_head, torch.nn.Sequential)


def adapt(
    start: Start, names: Sequence[str], graphs: Sequence[Graph], spatial: bool, size: int | None
) -> tuple[FasterRCNN, Architecture]:
    """A network for these classes and modules, with every weight that the start has for it."""
    old = start.architecture
    size = size or old.size
    kinds = tuple(graph.kind for graph in graphs)
    new = replace(old, graphs=kinds, spatial=spatial, size=size, max_size=old.max_size * size // old.size)
    if (old.graphs or old.spatial) and (old.graphs, old.spatial) != (kinds, spatial):
        modules = ",".join([*old.graphs, *["spatial"] * old.spatial])
        raise InputError(
            f"The starting detector already has modules, and must keep them: --modules {modules}."
        )
    model = build(new, len(names), [torch.tensor(graph.weights) for graph in graphs])

    known = [(0, 0)] if start.names else []  # (new label, old label), the background first
    known += [(i + 1, j + 1) for i, j in enumerate(match_names(names, start.names)) if j is not None]
    new_rows, old_rows = [row for row, _ in known], [row for _, row in known]
    weights, predictor = model.state_dict(), start.model.roi_heads.box_predictor
    by_class = {
        f"roi_heads.box_predictor.{name}"
        for name, layer in predictor.named_children()
        if type(layer) is torch.nn.Linear  # as against a regressor that all classes share
    }
    for key, value in start.model.state_dict().items():
        if key.rpartition(".")[0] in by_class:
            rows = weights[key].view(len(names) + 1, -1)
            rows[new_rows] = value.reshape(len(start.names) + 1, -1)[old_rows]
        else:
            weights[key].copy_(value)
    return model, new
