import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision.models import get_model

from graphs import bundled_for
from odgcn_cli.detectors.adapters.finetuned import FILE_NAME, load_finetuned
from odgcn_cli.errors import InputError
from odgcn_cli.finetune.start import adapt, from_backbone, from_detector
from odgcn_cli.structures import Classes

FRUIT = Classes((3, 7, 20), ("apple", "banana", "broccoli"))
MOBILENET = "fasterrcnn_mobilenet_v3_large_320_fpn"


def checkpoint(folder, outputs):
    torch.manual_seed(0)
    model = get_model(MOBILENET, weights=None, weights_backbone=None, num_classes=outputs).eval()
    torch.save(model.state_dict(), folder / "model.pth")
    return model, f"{MOBILENET}:{folder / 'model.pth'}"


def test_a_checkpoint_starts_with_its_old_outputs(tmp_path):
    old, spec = checkpoint(tmp_path, 4)
    new, _ = adapt(
        from_detector(spec, FRUIT), FRUIT.names, [bundled_for("attribute", FRUIT.names)], True, None
    )
    images = [torch.rand(3, 40, 48)]
    with torch.no_grad():
        expected = old(images)
        assert len(expected[0]["scores"])
        torch.testing.assert_close(new.eval()(images), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("outputs", "rows"), [(91, [0, 53, 52, 56]), (21, [0, 3, 7, 20])])
def test_classes_keep_their_weights_by_name_or_by_id(tmp_path, outputs, rows):
    old, spec = checkpoint(tmp_path, outputs)
    new, _ = adapt(from_detector(spec, FRUIT), [*FRUIT.names, "quince"], [], False, None)
    before, after = old.roi_heads.box_predictor, new.roi_heads.box_predictor
    assert torch.equal(after.cls_score.weight[:4], before.cls_score.weight[rows])
    assert torch.equal(after.bbox_pred.bias.view(-1, 4)[:4], before.bbox_pred.bias.view(-1, 4)[rows])


def test_training_from_a_checkpoint_gives_a_folder_that_stands_alone(cli, arguments, tmp_path):
    _, spec = checkpoint(tmp_path, 91)
    assert cli(*arguments(tmp_path / "out", "--from", spec, "--heads-only", "--batch-size", 1)).status == 0
    (tmp_path / "model.pth").unlink()
    model, classes = load_finetuned(tmp_path / "out")
    assert classes == FRUIT and len(model.roi_heads.hkrm.explicit) == 2


def test_modules_are_kept_when_training_goes_on(cli, arguments, tmp_path):
    cli(*arguments(tmp_path / "first", "--modules", "spatial"))
    start = from_detector(str(tmp_path / "first"), FRUIT)
    model, _ = adapt(start, FRUIT.names, [], True, None)
    torch.testing.assert_close(model.state_dict(), start.model.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="--modules spatial"):
        adapt(start, FRUIT.names, [], False, None)


def test_a_thin_first_image_does_not_spoil_the_next(trained):
    (fresh, _), (used, _) = load_finetuned(trained), load_finetuned(trained)
    images = [torch.rand(3, 64, 96)]
    with torch.no_grad():
        used([torch.rand(3, 8, 96)])
        torch.testing.assert_close(used(images), fresh(images), rtol=0, atol=0)
    assert used.roi_heads.box_roi_pool.scales == [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def test_resnet18_has_its_imagenet_weights(hub_model):
    import timm

    hub_model("timm/resnet18.a1_in1k")
    model, _ = adapt(from_backbone("resnet18", 64), FRUIT.names, [], False, None)
    images = torch.rand(1, 3, 64, 64)
    expected = timm.create_model("resnet18", pretrained=True).eval().forward_features(images)
    torch.testing.assert_close(model.eval().backbone.body(images)["3"], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors, notes: notes.update(format_version="2"), "newer"),
        (lambda tensors, notes: notes.clear(), "damaged"),
        (lambda tensors, notes: notes.update(description="{}"), "damaged"),
        (lambda tensors, notes: tensors.popitem(), "do not fit"),
    ],
)
def test_an_altered_file_gives_one_line(trained, tmp_path, change, message):
    tensors, notes = load_file(trained / FILE_NAME), safe_open(trained / FILE_NAME, "pt").metadata()
    change(tensors, notes)
    save_file(tensors, tmp_path / FILE_NAME, notes or None)
    with pytest.raises(InputError, match=message):
        load_finetuned(tmp_path)


def test_a_cut_file_gives_one_line(trained, tmp_path):
    (tmp_path / FILE_NAME).write_bytes((trained / FILE_NAME).read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        load_finetuned(tmp_path)
