"""Under default settings a run loses nothing, and does not mislead."""

import csv
import json
import os
import shutil
import signal
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import pytorch_lightning as pl
import torch
from helpers import SAMPLE, SMALL_RUN, last, refusal, train, train_command

from nnue_forge.data_loader.stream import BatchStream
from nnue_forge.nets.files import load
from nnue_forge.training import history, run

SMALL = dict(arch="sf17-small", batch_size=1024, epoch_size=2048, seed=1, threads=1)
SHORT = *SMALL_RUN, "--epoch-size", 2048, "--threads", 1
AUTO = "--resume-from-checkpoint", "auto"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def settings_of(root):
    return tomllib.loads((last(root).parents[1] / "settings.toml").read_text())


class AtStep(pl.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == self.step:
            self.action(module)


def test_a_closed_terminal_saves_and_ends_well():
    screen, terminal = os.openpty()
    command = train_command(SAMPLE, *SHORT, "--epoch-size", 10**9)
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"Epoch 0" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    process.send_signal(signal.SIGHUP)
    assert process.wait(timeout=600) == 0 and load(last("logs")).training["place"]["step"]


def test_handlers_come_back_and_nohup_holds():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        handlers = [signal.getsignal(number) for number in (1, 2, 15)]
        hang_up = AtStep(1, lambda _: signal.raise_signal(signal.SIGHUP))
        assert run.train(SAMPLE, max_epochs=1, callbacks=hang_up, **SMALL).finished
        assert [signal.getsignal(number) for number in (1, 2, 15)] == handlers
    finally:
        signal.signal(signal.SIGHUP, before)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(run.train, SAMPLE, max_epochs=1, **SMALL).result().finished


def test_the_first_epoch_is_on_disk_before_the_second_begins():
    saved = []
    look = AtStep(3, lambda _: saved.append(load(last("logs")).training["place"]["epoch"]))
    run.train(SAMPLE, max_epochs=2, callbacks=look, **SMALL)
    assert saved == [1]


def test_the_best_net_is_kept_across_resumes_and_named(small_run):
    start = SAMPLE, *SHORT, "--resume-from-model", small_run / "last.nnue"
    output = train(*start, "--lr", 0.02, "--max-epochs", 1)
    losses = history.losses_in(last("logs").parents[1])["val_loss"]
    assert f"Before the first step: val_loss {losses[0]:.6f}" in output and losses[2] > losses[0]
    assert f"value {last('logs', 'best.nnue').absolute()}" in output

    output = train("--resume-from-checkpoint", last("logs"), "--max-epochs", 2)
    assert "version_1/checkpoints/best.nnue" in output
    assert last("logs", "best.nnue").read_bytes() == (small_run / "last.nnue").read_bytes()
    assert settings_of("logs")["resume_from_model"] == str(small_run / "last.nnue")

    train(*AUTO, "--max-epochs", 3, "--validation-size", 100)  # these losses do not compare
    assert last("logs", "best-step=0.nnue").read_bytes() == (small_run / "last.nnue").read_bytes()
    assert last("logs", "best.nnue").read_bytes() == last("logs", "last.nnue").read_bytes()


def test_under_a_ramp_the_best_net_is_judged_at_the_last_lambda(small_run):
    same = SMALL | dict(resume_from_model=small_run / "last.nnue", lr=0, max_epochs=2)
    done = run.train(SAMPLE, start_lambda=1, end_lambda=0.5, **same)
    losses = done.losses["val_loss"]
    best = json.loads((done.folder / "best.json").read_text())
    assert losses[0] < 0.9 * losses[4] and best["loss"] == pytest.approx(losses[4], rel=1e-5)


def test_the_default_epoch_follows_the_data_and_then_stays():
    train(SAMPLE, "--arch", "sf17-small", "--batch-size", 256, "--max-epochs", 0)
    first = settings_of("logs")
    assert 16 * 256 < first["epoch_size"] < 10**6
    assert first["epoch_size"] * first["network_save_period"] > 9e7
    train(*AUTO, "--batch-size", 65536)
    assert settings_of("logs")["epoch_size"] == first["epoch_size"]


def test_fine_tuning_improves_the_official_net(official, shared):
    flags = dict(resume_from_model=official, epoch_size=100_000, max_epochs=1, seed=1)
    before, after = run.train(shared / "small.binpack", **flags).losses["val_loss"].values()
    shutil.rmtree("logs")
    assert after < before


def test_a_dead_run_fails_and_keeps_what_was_good():
    def kill(module):
        for name, weight in module.model.tensors().items():
            weight.fill_(-1 if "bias" in name else 0)
        module.backend.refresh(module.model.arch.arrays)

    with pytest.raises(ValueError, match=r"has died by step 4.*last good checkpoint.*best net"):
        run.train(SAMPLE, network_save_period=1, max_epochs=9, callbacks=AtStep(3, kill), **SMALL)
    assert load(last("logs")).training["place"]["step"] == 2
    assert not history.runs_in(last("logs").parent)[0].finished


def test_auto_goes_on_with_the_run_that_the_command_means(small_run):
    command = SAMPLE, *SHORT, *AUTO, "--max-epochs", 1
    train(*command, "--max-time", 0)
    tuned = *command, "--resume-from-model", small_run / "last.nnue"
    assert "Starting from the weights" in train(*tuned)
    assert [each.finished for each in history.runs_in(last("logs").parents[2])] == [False, True]
    assert "Continuing logs/lightning_logs/version_1" in train(*tuned)
    assert "Continuing logs/lightning_logs/version_0" in train(*command)

    (last("logs").parents[2] / "version_0" / "status.txt").unlink()  # as 0.2.0 left it
    assert "does not record" in refusal(train, *tuned)


def test_a_glob_resumes_from_a_folder_with_brackets(tmp_path, monkeypatch):
    (tmp_path / "run [1]").mkdir()
    monkeypatch.chdir(tmp_path / "run [1]")
    shutil.copy(SAMPLE, "a.binpack")
    train("*.binpack", *SHORT, "--max-epochs", 0)
    assert "Changed" not in train("*.binpack", *AUTO) + train(*AUTO)


def test_a_slow_first_batch_does_not_blame_the_loader(monkeypatch):
    monkeypatch.setattr("nnue_forge.training.progress.LOG_SECONDS", 0)
    next_batch = BatchStream.next_batch

    def only_the_first_waits(stream):
        batch, stream.waited = next_batch(stream), 100.0
        return batch

    monkeypatch.setattr(BatchStream, "next_batch", only_the_first_waits)
    assert "the limit" not in train(SAMPLE, *SHORT, "--max-epochs", 4)


def test_callbacks_and_loggers_see_the_run_also_after_a_resume():
    seen = []

    class Look(pl.Callback):
        def on_train_epoch_end(self, trainer, module):
            seen.append((trainer.current_epoch, trainer.global_step))
            assert {"val_loss", "train_loss", "lr"} <= trainer.callback_metrics.keys()
            module.log("mine", 1.0)

    def stop_early():
        return pl.callbacks.EarlyStopping("val_loss", min_delta=1, patience=1)

    cut = run.train([SAMPLE], max_time=0, callbacks=[stop_early(), Look()], **SMALL)
    assert (cut.steps, cut.stopped_by, seen) == (1, "--max-time", [])
    logger = pl.loggers.CSVLogger("theirs")
    done = run.train(
        resume_from_checkpoint=cut.last_checkpoint, callbacks=[stop_early(), Look()], logger=logger
    )
    assert (done.finished, done.stopped_by, seen) == (True, "a callback", [(0, 2), (1, 4)])
    assert load(done.last_checkpoint).training["place"]["step"] == 4


def test_a_recipes_classes_stay_out_of_the_checkpoint(tmp_path):
    (tmp_path / "r.toml").write_text(
        "[logger]\nclass_path = 'pytorch_lightning.loggers.CSVLogger'\ninit_args.save_dir = 'x'\n"
    )
    done = run.train(SAMPLE, config="r.toml", max_epochs=1, lambda_=0.5, **SMALL)
    theirs = tmp_path / "x" / "lightning_logs" / "version_0"
    assert "lambda_: 0.5" in (theirs / "hparams.yaml").read_text()
    rows = csv.DictReader((theirs / "metrics.csv").read_text().splitlines())
    logged = {int(row["step"]): float(row["val_loss"]) for row in rows if row["val_loss"]}
    assert logged == pytest.approx(done.losses["val_loss"]) and logged.keys() == {2}
    assert b"CSVLogger" not in done.last_checkpoint.read_bytes()

    content = torch.load(done.last_checkpoint, weights_only=True)
    content["training"]["stages"][0]["logger"] = {"class_path": "this.Logger"}
    torch.save(content, "a.ckpt")
    assert "damaged" in refusal(train, "--resume-from-checkpoint", "a.ckpt")
