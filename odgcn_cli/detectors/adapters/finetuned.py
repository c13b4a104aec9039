"""The detector that `odgcn hkrm train` writes: a folder with one safetensors file.

The file holds the weights, a description from which the network is built again without any download and,
until training ends, the optimiser's state. Being one file, it is never half old and half new.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from odgcn_cli.errors import InputError
from odgcn_cli.runtime.outputs import replacing
from odgcn_cli.structures import Classes, Id

if TYPE_CHECKING:  # `is_finetuned` must stay light
    from torch import Tensor
    from torchvision.models.detection import FasterRCNN

FILE_NAME = "detector.safetensors"
FORMAT_VERSION = 1
WEIGHTS = "model."  # the prefix of the network's tensors

log = logging.getLogger(__name__)
Size = Annotated[int, msgspec.Meta(gt=0)]


class Architecture(msgspec.Struct, frozen=True):
    library: Literal["timm", "torchvision"]  # a ResNet under a new pyramid and heads, or a whole detector
    network: str  # its name there
    size: Size  # an image's shorter side
    max_size: Size  # its longer side, at most
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    norm_eps: float = 1e-5  # of the backbone's batch norm: torchvision's first COCO weights want 0
    graphs: tuple[str, ...] = ()  # the kind of each explicit module's graph
    spatial: bool = False


class Description(msgspec.Struct, frozen=True):
    architecture: Architecture
    class_ids: tuple[Id, ...]
    class_names: tuple[str, ...]
    step: int
    steps: int
    settings: dict[str, Any]  # all that a resumed run must share with the one that it takes up
    seen: tuple[int, ...]  # fingerprints of the images that it, or a detector that it began as, trained on

    @property
    def classes(self) -> Classes:
        return Classes(self.class_ids, self.class_names)


def is_finetuned(path: Path) -> bool:
    return (path / FILE_NAME).is_file()


def build(architecture: Architecture, classes: int, graphs: Sequence[Tensor] | None = None) -> FasterRCNN:
    """The network with random weights. Only training needs the `graphs`."""
    import torch
    from torchvision.models import get_model

    from hkrm.faster_rcnn import add_hkrm
    from hkrm.pyramid import pyramid_detector

    images = {
        "min_size": architecture.size,
        "max_size": architecture.max_size,
        "image_mean": list(architecture.mean),
        "image_std": list(architecture.std),
    }
    if architecture.library == "timm":
        import timm

        if not timm.is_model(architecture.network) or ":" in architecture.network:  # "hf-hub:" would download
            raise ValueError(f"timm has no model {architecture.network}")
        resnet = timm.create_model(architecture.network)
        widths = [stage["num_chs"] for stage in resnet.feature_info[-4:]]
        model = pyramid_detector(resnet, widths, classes, **images)
    else:
        model = get_model(
            architecture.network, weights=None, weights_backbone=None, num_classes=classes + 1, **images
        )
    for layer in model.backbone.body.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eps = architecture.norm_eps
    # torchvision guesses the pyramid's strides from the first image and keeps them. A thin one misleads it.
    with torch.no_grad():
        levels = model.backbone.eval()(torch.zeros(1, 3, 64, 64))
        model.roi_heads.box_roi_pool(levels, [torch.zeros(0, 4)], [(64, 64)])
    tables = [torch.empty(0, 0)] * len(architecture.graphs) if graphs is None else graphs
    return add_hkrm(model, tables, architecture.spatial)


def write_finetuned(folder: Path, description: Description, tensors: Mapping[str, Tensor]) -> None:
    from safetensors.torch import save

    metadata = {
        "format_version": str(FORMAT_VERSION),
        "description": msgspec.json.encode(description).decode(),
    }
    content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)
    with replacing(folder / FILE_NAME) as scratch:
        scratch.write_bytes(content)  # `save_file` would hide a full disk in an error of its own


def read_finetuned(folder: Path) -> tuple[Description, dict[str, Tensor]]:
    from safetensors import SafetensorError, safe_open

    path = folder / FILE_NAME
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format_version"])) <= FORMAT_VERSION:
                description = msgspec.json.decode(metadata["description"], type=Description)
                return description, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged, or was not written by `odgcn hkrm train`: {error}.") from error
    raise InputError(f"{path} has format version {version}, which is newer than this odgcn; upgrade odgcn.")


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def load_described(folder: Path) -> tuple[FasterRCNN, Description]:
    description, tensors = read_finetuned(folder)
    try:
        model = build(description.architecture, len(description.class_ids))
        model.load_state_dict(under(WEIGHTS, tensors))
    except (RuntimeError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder / FILE_NAME} is damaged: its weights do not fit its description."
        ) from error
    if description.step < description.steps:
        log.warning(
            "%s has trained for only %d of its %d steps.", folder, description.step, description.steps
        )
    return model.eval(), description


def load_finetuned(folder: Path) -> tuple[FasterRCNN, Classes]:
    """The detector, ready to run. Its labels are positions in the classes, plus 1."""
    model, description = load_described(folder)
    return model, description.classes
