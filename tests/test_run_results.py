"""What a run prints, records and exports is true of the steps that it took."""

import importlib.metadata
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from helpers import ROOT, SAMPLE, SMALL_RUN, last, refusal, serialize, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nnue_forge
from nnue_forge.architecture.shapes import named
from nnue_forge.architecture.tables import presets
from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.nets.files import load
from nnue_forge.training import history
from nnue_forge.training.embedded_architecture import (
    encode_custom_architecture,
    extract_architecture,
)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

SETTINGS = dict(arch="single,l1=16", batch_size=1024, epoch_size=2048, validation_size=512, seed=1)
SETTINGS |= dict(accelerator="cpu", threads=1)
FLAGS = *SMALL_RUN, "--arch", "single,l1=16", "--epoch-size", 2048, "--validation-size", 512
AUTO = "--resume-from-checkpoint", "auto"
EARLY_STOPPING = """
[[callbacks]]
class_path = "pytorch_lightning.callbacks.EarlyStopping"
init_args = { monitor = "val_loss", patience = 1, min_delta = 1.0 }
"""


def parse_resume_arguments(output):
    """Split the printed command with a real shell, and drop the program."""
    command = output.splitlines()[-1]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"]).split(b"\0")[:-1]
    return list(map(os.fsdecode, words[2 if words[0] == b"python" else 1 :]))


def test_loss_that_selects_best_net_is_printed_and_logged():
    output = train(SAMPLE, *FLAGS, "--start-lambda", 1, "--end-lambda", 0.5, "--max-epochs", 3)
    pattern = r"Epoch \d: val_loss [\d.]+ \(([\d.]+) at lambda 0.5 selects best.nnue\), loss"
    printed = list(map(float, re.findall(pattern, output)))
    directory = last("logs").parents[1]
    losses = history.losses_in(directory)
    assert printed == pytest.approx(list(losses["val_loss_final_lambda"].values()), abs=1e-6)
    assert min(printed) == round(json.loads((directory / "best.json").read_text())["loss"], 6)
    assert len(printed) == 3 and losses["val_loss"][2] < losses["val_loss"][6] < printed[0]


def test_resume_keeps_metrics_of_version_without_final_lambda_column():
    first = nnue_forge.train(SAMPLE, max_epochs=1, **SETTINGS)
    path = first.folder / "metrics.csv"
    path.write_text(re.sub(r"(?m),[^,\n]*$", "", path.read_text()))
    assert path.read_text().splitlines()[0].endswith(",data_wait")
    losses = nnue_forge.train(resume_from_checkpoint="auto", max_epochs=2).losses["val_loss"]
    assert losses.keys() == {2, 4} and losses[2] == first.losses["val_loss"][2]


def test_shortened_stockfish_recipe_validates_and_reports_its_schedules():
    flags = "--config", ROOT / "recipes/stockfish.toml", *FLAGS, "--max-epochs", 6
    output = train(SAMPLE, *flags, "--lambda-schedule-steps", 96)
    assert re.findall(r"Epoch (\d): val_loss", output) == ["5"]
    assert last("logs", "best.nnue").exists() and "; only after the last epoch\n" in output
    assert (
        "255,400 steps; training ends within the warm-up, after 12 steps, at rate 1.6e-05" in output
    )
    assert "Target:     1 to 0.85 of the score (lambda), 0 to 0.15 of the result" in output

    flags += "--lambda-schedule-steps", 12, "--check-val-every-n-epoch", 4, "--one-cycle-steps", 12
    output = train(SAMPLE, *flags, "--one-cycle-warmup-pct", 0.25)
    assert re.findall(r"Epoch (\d): val_loss", output) == ["3", "5"]
    assert "; every 4 epochs, and after the last\n" in output and "Warm-up:    3 steps\n" in output
    assert "Target:     1 to 0.7 to 1 of the score" in output


def test_settings_repeat_run_after_architecture_file_changes():
    Path("net.toml").write_text("base = 'sf17-small'\nwidth = 64\n")
    train(SAMPLE, *FLAGS, "--arch", "net.toml", "--max-epochs", 1)
    expected = last("logs", "last.nnue").read_bytes()
    text = (last("logs").parents[1] / "settings.toml").read_text()
    assert tomllib.loads(text)["nnue_forge_version"] == importlib.metadata.version("nnue-forge")
    Path("copy.toml").write_text(text)
    Path("net.toml").write_text("base = 'sf15'\nwidth = 64\n")
    train("--config", "copy.toml")
    assert last("logs", "last.nnue").read_bytes() == expected
    assert (last("logs").parents[1] / "settings.toml").read_text() == text
    Path("net.toml").unlink()
    assert "Continuing logs/lightning_logs/version_1" in train("--config", "copy.toml", *AUTO)


def test_every_example_and_preset_survives_embedding():
    for name in presets():
        assert encode_custom_architecture(named(name)) is None
        Path(f"{name}.toml").write_text(f"base = '{name}'")
    for path in *Path().glob("*.toml"), *(ROOT / "examples/nets").glob("*.toml"):
        expected = named(str(path))
        with extract_architecture(encode_custom_architecture(expected), path) as extracted:
            assert named(extracted) == expected


def scale_in_place(weight):
    with torch.no_grad():
        weight.mul_(3)


def scale_through_data(weight):
    weight.data.mul_(3)


def assign_data(weight):
    weight.data = weight.data * 3


def scale_through_numpy(weight):
    weight.detach().numpy()[:] *= 3


def create_callback(hook, step, change):
    def change_at_step(_, trainer, module, *__):
        if trainer.global_step == step:
            change(module.model.weights["ft"])

    return type("ChangeWeights", (pl.Callback,), {hook: change_at_step})()


@pytest.mark.parametrize(
    ("step", "change"),
    [(1, scale_in_place), (1, scale_through_data), (1, assign_data), (2, scale_through_numpy)],
)
def test_steps_and_validation_use_weights_changed_by_callback(step, change):
    class RefreshExplicitly(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            module.backend.refresh(module.model.arch.arrays)

    callbacks = [create_callback("on_train_batch_end", step, scale_in_place), RefreshExplicitly()]
    expected = nnue_forge.train(SAMPLE, max_epochs=1, callbacks=callbacks, **SETTINGS)
    callback = create_callback("on_train_batch_end", step, change)
    actual = nnue_forge.train(SAMPLE, max_epochs=1, callbacks=callback, **SETTINGS)
    assert actual.losses["val_loss"] == expected.losses["val_loss"]
    assert actual.best_net.read_bytes() == expected.best_net.read_bytes()


@pytest.mark.parametrize("hook", ["on_validation_end", "on_train_epoch_end"])
def test_best_net_has_validated_weights_and_last_net_has_latest(hook):
    unchanged = nnue_forge.train(SAMPLE, max_epochs=1, **SETTINGS)
    callback = create_callback(hook, 2, scale_in_place)
    run = nnue_forge.train(SAMPLE, max_epochs=1, callbacks=callback, **SETTINGS)
    assert run.best_net.read_bytes() == unchanged.best_net.read_bytes()
    weights = [load(each.last_checkpoint).model.tensors()["ft"] for each in (run, unchanged)]
    assert torch.equal(weights[0], 3 * weights[1])
    serialize(run.last_checkpoint, "expected.nnue")
    assert run.last_net.read_bytes() == Path("expected.nnue").read_bytes()


def test_passive_callback_changes_no_result_and_adds_no_refresh_per_step(monkeypatch):
    settings = SETTINGS | dict(epoch_size=8192, max_epochs=2, optimizer_name="rangerlite")
    expected = nnue_forge.train(SAMPLE, **settings)
    refresh, refresh_counts = CpuBackend.refresh, []

    class CountRefreshes(pl.Callback):
        def on_train_batch_start(self, *_):
            refresh_counts.append(0)

    def count_refresh(backend, names):
        if refresh_counts:
            refresh_counts[-1] += 1
        refresh(backend, names)

    monkeypatch.setattr(CpuBackend, "refresh", count_refresh)
    actual = nnue_forge.train(SAMPLE, callbacks=CountRefreshes(), **settings)
    assert refresh_counts[:7] == refresh_counts[8:15] == [0] * 7
    assert actual.best_net.read_bytes() == expected.best_net.read_bytes()
    assert actual.last_net.read_bytes() == expected.last_net.read_bytes()


def test_run_without_exported_net_fails(monkeypatch):
    def reject_net(*_):
        raise nnue_forge.InputError("the accumulator overflows")

    monkeypatch.setattr("nnue_forge.nets.files.check_net", reject_net)
    for _ in range(2):
        message = refusal(train, SAMPLE, *FLAGS, *AUTO, "--max-epochs", 2)
        assert "last.nnue: not written: the accumulator overflows" in message
        assert str(last("logs")) in message and load(last("logs")).training["place"]["step"] == 4
        assert not Path("logs/training_finished").exists()
        assert not history.runs_in(Path("logs"))[0].finished


def test_early_stopping_finishes_run():
    Path("recipe.toml").write_text(EARLY_STOPPING)
    command = SAMPLE, *FLAGS, *AUTO, "--config", "recipe.toml", "--max-epochs", 9
    for expected in "Stopped by a callback after 2 epochs", "A callback has finished this run":
        assert expected in train(*command)
        assert history.runs_in(Path("logs"))[0].finished and Path("logs/training_finished").exists()
        assert load(last("logs")).training["place"]["epoch"] == 2
    assert "Epoch 2:" in train(*command, "--max-epochs", 10)


def test_timer_callback_leaves_run_unfinished():
    run = nnue_forge.train(SAMPLE, callbacks=pl.callbacks.Timer({"seconds": 0}), **SETTINGS)
    assert (run.finished, run.stopped_by) == (False, "a Timer")


def test_resume_command_keeps_callbacks_and_overrides_of_recipe():
    initial = nnue_forge.train(SAMPLE, max_epochs=0, default_root_dir="initial", **SETTINGS)
    recipe = f"resume_from_model = '{initial.last_checkpoint}'\nlr = 0.1\nfiltered = true\n"
    Path("my recipe.toml").write_text(recipe + EARLY_STOPPING)
    flags = "--config", "my recipe.toml", "--lr", 1e-5, "--no-smart-fen-skipping", "--max-epochs", 4
    output = train(SAMPLE, *FLAGS, *flags, "--qp-asymmetry=-1e-5", "--max-time", 0)
    output = train(*parse_resume_arguments(output))
    assert "Stopped by a callback after 2 epochs" in output and "Changed" not in output


def test_root_directory_need_not_be_utf8():
    root = os.fsdecode(b"caf\xe9")
    output = train(SAMPLE, *FLAGS, "--max-epochs", 1, "--default-root-dir", root, "--max-time", 0)
    assert parse_resume_arguments(output)[-1] == str(last(root))
    Path("link").symlink_to(last(root).parents[1])
    assert "health/nonzero_inputs" in EventAccumulator("link").Reload().Tags()["scalars"]
    assert "Finished after 1 epochs" in train(*parse_resume_arguments(output))
    assert history.runs_in(Path(root))[0].finished
