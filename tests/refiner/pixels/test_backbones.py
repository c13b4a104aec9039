"""Each kind of backbone gives a grid whose cells lie where their pixels do, or is refused."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.nn.functional import cosine_similarity

from odgcn_cli.detectors.interface import weights_digest
from odgcn_cli.errors import InputError
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.encoders import IMAGENET
from odgcn_cli.refiner.pixels.source import Pixels
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, BackboneSpec
from odgcn_cli.structures import Detections, Images
from tests.models import picture, save_timm, tiny_backbone

WIDTH, HEIGHT = 448, 224
SMALL = {"embed_dim": 24, "depth": 1, "num_heads": 2}
SMALL_CONFIG = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


def backbone(name):
    return Backbone(BackboneSpec(str(name), WIDTH), "cpu")


def save_transformers(folder, kind, head="Model", **config):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**config)
    getattr(transformers, kind + head)(config).save_pretrained(folder)
    return folder


def assert_cells_lie_over_their_pixels(network, stride):
    plain = Image.new("RGB", (WIDTH, HEIGHT), "grey")
    marked, row, column = plain.copy(), 2, 9
    marked.paste(picture(0, (stride, stride)), (column * stride, row * stride))
    grid = network.grid(plain)
    assert grid.shape == (HEIGHT // stride, WIDTH // stride, 24)
    change = (network.grid(marked) - grid).float().norm(dim=2)
    assert divmod(int(change.argmax()), grid.shape[1]) == (row, column)


@pytest.mark.parametrize(
    ("name", "sizes", "stride"),
    [
        ("vit_small_patch16_dinov3", SMALL, 16),
        ("eva02_tiny_patch14_224", SMALL, 14),
        ("vit_small_patch14_reg4_dinov2", SMALL, 14),
    ],
)
def test_timms_models(name, sizes, stride, tmp_path):
    save_timm(tmp_path, name, **sizes)
    assert_cells_lie_over_their_pixels(backbone(tmp_path), stride)


def test_a_model_with_its_channels_last(tmp_path):
    save_timm(tmp_path, "mambaout_femto", depths=(1, 1, 1, 1), dims=(8, 8, 8, 24))
    network, outputs = backbone(tmp_path), []
    network.encoder.module.stages[-1].register_forward_hook(lambda *call: outputs.append(call[2]))
    grid = network.grid(picture(0, (WIDTH, HEIGHT)))
    assert grid.shape == (7, 14, 24) and torch.equal(grid, outputs[0][0].half())


@pytest.mark.parametrize(("kind", "stride"), [("ViTMAE", 16), ("DINOv3ViT", 16), ("Dinov2", 14)])
def test_hugging_faces_models(kind, stride, tmp_path):
    assert_cells_lie_over_their_pixels(backbone(save_transformers(tmp_path, kind, **SMALL_CONFIG)), stride)


def test_a_classifier_has_the_same_digest_each_time(tmp_path):
    save_transformers(tmp_path, "ViT", "ForImageClassification", **SMALL_CONFIG)
    assert backbone(tmp_path).spec == backbone(tmp_path).spec


def test_models_without_a_grid_are_refused(tmp_path):
    save_timm(tmp_path / "fixed", "beit_base_patch16_224", **SMALL)
    save_transformers(tmp_path / "queries", "Yolos", image_size=[64, 64], **SMALL_CONFIG)
    for name in ("fixed", "queries"):
        with pytest.raises(InputError, match="no grid of features"):
            backbone(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "sizes"), [("vit_small_patch14_dinov2", SMALL), ("test_efficientnet", {}), ("dinov2", None)]
)
def test_the_features_and_digests_that_stored_models_rely_on(name, sizes, tmp_path):
    """They are the model's own last output, not what timm's `forward_intermediates` gives of a convnet."""
    if sizes is None:
        model, (mean, std) = transformers.AutoModel.from_pretrained(tiny_backbone(tmp_path, 0)), IMAGENET
    else:
        save_timm(tmp_path, name, **sizes)
        options = {"dynamic_img_size": True} if sizes else {}
        model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, num_classes=0, **options)
        mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    version_1 = BackboneSpec(str(tmp_path), WIDTH, fused_attention=True)
    network, image = Backbone(version_1, "cpu"), picture(0, (WIDTH, HEIGHT))
    assert network.spec.digest == weights_digest(model)
    pixels = (torch.from_numpy(np.array(image)) / 255 - torch.tensor(mean)) / torch.tensor(std)
    pixels, model = pixels.permute(2, 0, 1)[None].to(network.dtype), model.eval().to(network.dtype)
    [out] = model(pixels).last_hidden_state if sizes is None else model.forward_features(pixels)
    expected = out.flatten(1).T if out.ndim == 3 else out[1:]
    assert torch.equal(network.grid(image).flatten(0, 1), expected.half())
    today = backbone(tmp_path).grid(image).flatten(0, 1)
    assert cosine_similarity(today.float(), expected.float()).min() > 0.999


def test_grids_that_were_once_laid_out_wrongly_are_not_reused(tmp_path):
    save_timm(tmp_path, "vit_small_patch16_dinov3", **SMALL)
    old = weights_digest(backbone(tmp_path).encoder.module)
    with pytest.raises(InputError, match="train again"):
        Backbone(BackboneSpec(str(tmp_path), WIDTH, old), "cpu")


def test_the_default_agrees_with_metas_own_release(hub_model):
    image = picture(0, (WIDTH, HEIGHT))
    ours, metas = (
        backbone(hub_model(name)).grid(image) for name in (DEFAULT_BACKBONE, "facebook/dinov2-small")
    )
    assert cosine_similarity(ours.float(), metas.float(), dim=2).mean() > 0.99


def test_only_the_backbone_touches_its_device(tmp_path, monkeypatch):
    network, image = backbone(tiny_backbone(tmp_path / "backbone", 0)), picture(0, (WIDTH, HEIGHT))
    image.save(tmp_path / "1.png")
    grid, detections = network.grid(image), Detections.of([0], [0], [[10, 20, 90, 60]], [0.5])
    expected = Pixels.of_picture(network, image, detections, False).regions
    monkeypatch.setattr(network, "grid", lambda picture: grid)
    network.device = torch.device("meta")  # nothing that goes there can come back
    images = Images((1,), ("1.png",), np.full((1, 2), np.nan))
    assert np.array_equal(Pixels.of_picture(network, image, detections, False).regions, expected)
    assert np.array_equal(Pixels.of_files(network, tmp_path, images, detections, False).regions, expected)
