"""The loop: that it learns, and that kills, processes and passes do not change what it learns."""

import json
import signal
import subprocess
import sys
import time

import pytest
import torch

from graphs import bundled_for
from odgcn_cli.detectors.adapters.finetuned import FILE_NAME, is_finetuned, read_finetuned
from odgcn_cli.finetune import run
from odgcn_cli.finetune import trainer as trainer_module
from odgcn_cli.finetune.data import Data
from odgcn_cli.finetune.recipe import Recipe
from odgcn_cli.finetune.start import adapt, from_backbone
from odgcn_cli.finetune.trainer import Trainer
from odgcn_cli.runtime.processes import ALONE
from tests.finetune.conftest import write_shapes

CPU = torch.device("cpu")


def weights(folder):
    return read_finetuned(folder)[1]


def trainer_and_examples(shapes, backbone, pass_size=None, heads_only=False):
    examples, _ = Data(shapes / "train.json", shapes / "images").load(0)
    names = examples.truth.classes.names
    torch.manual_seed(0)
    model, _ = adapt(from_backbone(backbone, 64), names, [bundled_for("attribute", names)], True, None)
    return Trainer(
        model, Recipe("quick", 2, 2, 1e-3, heads_only, 0), CPU, torch.float32, pass_size, ALONE
    ), examples


def test_hkrm_learns_four_images_and_detect_runs_it(cli, arguments, trained, shapes, tmp_path):
    folder, detections, truth = tmp_path / "hkrm", tmp_path / "detections.json", shapes / "train.json"
    outcome = cli(*arguments(folder, "--from", trained, "--steps", 10))
    assert outcome.status == 0
    assert "edges" in outcome.err and "AP" not in outcome.out + outcome.err
    assert weights(folder)["model.roi_heads.box_predictor.cls_context.weight"].any()
    assert not any(name.startswith("optimiser") for name in weights(folder))

    assert cli("detect", folder, shapes / "images", "--gt", truth, "-o", detections).status == 0
    assert cli("eval", detections, "--gt", truth, "--json", tmp_path / "ap.json").status == 0
    assert json.loads((tmp_path / "ap.json").read_text())["before"]["AP50"] >= 0.3


def test_fine_tuning_improves_on_its_start_on_images_that_neither_has_seen(cli, arguments, trained, tmp_path):
    new, report = write_shapes(tmp_path, count=48, seed=1), tmp_path / "report.json"
    data = ("--gt", new / "all.json", "--images", new / "images", "--test-images", 16)
    recipe = ("--from", trained, "--modules", "spatial", "--steps", 30, "--lr", 0.0005, "--val-every", 30)
    assert cli(*arguments(tmp_path / "out", *data, *recipe, "--json", report)).status == 0
    figures = json.loads(report.read_text())
    assert 0 < figures["before"]["AP"] < figures["after"]["AP"] - 0.05


def test_workers_load_the_batches_that_the_process_itself_would(shapes, backbone, monkeypatch):
    trainer, examples = trainer_and_examples(shapes, backbone)
    whole = list(trainer._batches(examples))
    monkeypatch.setitem(trainer_module.WORKERS, "cpu", 2)
    trainer.step = 1
    torch.testing.assert_close(list(trainer._batches(examples)), whole[1:], rtol=0, atol=0)


def test_a_killed_run_resumes_to_the_same_weights(cli, arguments, tmp_path):
    options = ("--steps", 6, "--save-every", 0, "--modules", "spatial")
    command = [sys.executable, "-m", "odgcn_cli", *arguments(tmp_path / "killed", *options)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not is_finetuned(tmp_path / "killed"):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < read_finetuned(tmp_path / "killed")[0].step < 6

    assert "resuming" in cli(*arguments(tmp_path / "killed", *options)).err
    cli(*arguments(tmp_path / "whole", *options))

    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert [path.name for path in (tmp_path / "killed").iterdir()] == [FILE_NAME]


def test_sgd_and_the_float16_scaler_resume_too(cli, arguments, tmp_path, monkeypatch):
    options = (
        "--steps",
        4,
        "--preset",
        "paper",
        "--precision",
        "float16",
        "--modules",
        "none",
        "--batch-size",
        1,
        "--save-every",
        0,
    )
    write = run.write_finetuned

    def full_disk_at_step_3(folder, description, tensors):
        if description.step == 3:
            raise OSError("No space left on device")
        write(folder, description, tensors)

    with monkeypatch.context() as patch:
        patch.setattr(run, "write_finetuned", full_disk_at_step_3)
        assert cli(*arguments(tmp_path / "stopped", *options)).status == 1
    assert "scaler.scale" in weights(tmp_path / "stopped")
    assert "2 of its 4 steps" in cli(*arguments(tmp_path / "stopped", *options)).err
    cli(*arguments(tmp_path / "whole", *options))
    torch.testing.assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_two_processes_have_the_gradients_of_one(cli, arguments, shapes, trained, tmp_path):
    def words(name):
        # One SGD step moves each weight by the learning rate times its gradient.
        recipe = ("--preset", "paper", "--lr", 0.01, "--batch-size", 4, "--precision", "float32")
        report = ("--val-gt", shapes / "val.json", "--json", tmp_path / f"{name}.json")
        return arguments(
            tmp_path / name, "--from", trained, "--modules", "attribute,spatial", *recipe, *report
        )

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    two = subprocess.run(
        [*torchrun, "--nproc-per-node", "2", "-m", "odgcn_cli", *words("two")], capture_output=True, text=True
    )
    assert two.returncode == 0, two.stderr
    assert cli(*words("one")).status == 0

    start, one, both = weights(trained), weights(tmp_path / "one"), weights(tmp_path / "two")
    assert max((one[name] - start[name]).abs().max() for name in start) > 5e-4
    torch.testing.assert_close(both, one, rtol=0, atol=1e-6)
    assert two.stdout.count("The detector is in") == two.stderr.count("Step 1 of 1") == 1
    reports = [json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "two")]
    assert reports[0]["before"] == reports[1]["before"] and reports[0]["before"]["AP"] > 0


def test_separate_passes_have_the_gradients_of_the_joint_batch(shapes, backbone, monkeypatch):
    monkeypatch.setattr(torch, "randperm", lambda n, device: torch.arange(n))  # sample the same regions
    gradients = []
    for pass_size in (1, 2):
        trainer, examples = trainer_and_examples(shapes, backbone, pass_size)
        trainer.model.transform.min_size = (64,)
        # In float32, the two round differently, by an amount that depends on the CPU.
        batch = [(x.double(), y | {"boxes": y["boxes"].double()}) for x, y in map(examples.load, (0, 1))]
        trainer.backward(trainer.model.double(), batch)
        gradients.append({name: parameter.grad for name, parameter in trainer.parameters.items()})
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("heads_only", "trained_stages"), [(False, {"layer2", "layer3", "layer4"}), (True, set())]
)
def test_early_layers_and_batch_norm_stay_frozen(shapes, backbone, heads_only, trained_stages):
    trainer, examples = trainer_and_examples(shapes, backbone, heads_only=heads_only)
    before = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    next(trainer.run(examples))
    changed = [
        name for name, value in trainer.model.state_dict().items() if not torch.equal(value, before[name])
    ]
    assert {name.split(".")[2] for name in changed if name.startswith("backbone.body")} == trained_stages
    assert not [name for name in changed if ".bn" in name or "running" in name]
    assert {name.split(".")[0] for name in changed} == {"backbone", "rpn", "roi_heads"}


@pytest.mark.parametrize("steps", [100, 100_000])
def test_the_papers_schedule_follows_the_steps(steps):
    recipe = Recipe("paper", steps, 2, 0.01, False, 0)
    rates = [recipe.learning_rate(step) for step in range(steps)]
    assert rates[0] <= 0.001 and rates[steps // 10] == 0.01 and rates[-1] == pytest.approx(0.0001)
    assert len(set(rates[steps // 10 :])) == 4
    assert sorted(recipe.scales(600)) == [400, 500, 600, 700, 800] and recipe.scales(600)[-1] == 600


def test_divergence_stops_the_run_and_spares_the_checkpoint(cli, arguments, tmp_path):
    outcome = cli(*arguments(tmp_path, "--lr", 1e20, "--steps", 5, "--save-every", 0, "--modules", "none"))
    assert outcome.status == 2 and "diverged" in outcome.err
    assert all(value.isfinite().all() for value in weights(tmp_path).values())
