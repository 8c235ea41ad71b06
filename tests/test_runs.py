"""Training from the outside: flags, files, resuming and stopping."""

import csv
import math
import os
import random
import re
import resource
import select
import shutil
import signal
import subprocess
import time

import chess
import chess.engine
import pytest
import torch
from helpers import (
    SAMPLE,
    SMALL_RUN,
    VECTORS,
    fork_trainer,
    last,
    nnue,
    refusal,
    serialize,
    train,
    train_command,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.nets.files import load
from nnue_forge.training import backend_choice
from nnue_forge.training.folder import RunFolder


def column(root, name):
    with (last(root).parents[1] / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def net(root):
    return last(root, "last.nnue").read_bytes()


def test_the_guides_command_trains_a_net_that_stockfish_plays_with(shared, stockfish, tmp_path):
    data = shared / "small.binpack"
    flags = "--threads 4 --num-workers 4 --batch-size 16384 --progress_bar_refresh_rate 20"
    flags += " --random-fen-skipping 3 --features=HalfKAv2_hm^ --lambda=1.0 --max_epochs=4"
    short = "--engine", stockfish, "--epoch-size", 80000, "--seed", 1
    output = train(data, data, *flags.split(), "--default_root_dir", tmp_path, *short)
    assert (
        "sf15.1 (HalfKAv2_hm^, 1024 -> 15+1 -> 32 -> 1), for Stockfish 15.1" in output
        and "stands in for random skipping" in output
    )
    losses = column(tmp_path, "val_loss")
    assert len(losses) == 4 and losses[-1] < 0.9 * losses[0]
    events = EventAccumulator(str(last(tmp_path).parents[1])).Reload()
    assert [event.value for event in events.Scalars("val_loss")] == pytest.approx(losses)
    assert {"train_loss", "data_wait", "positions_per_second"} <= set(events.Tags()["scalars"])

    path = last(tmp_path, "last.nnue")
    assert "all 600" in nnue(
        "verify", path, "--engine", stockfish, "--fens", VECTORS / "positions.fen"
    )
    board = chess.Board()
    with chess.engine.SimpleEngine.popen_uci(stockfish) as engine:
        engine.configure({"EvalFile": str(path)})
        while not board.is_game_over(claim_draw=True):
            board.push(engine.play(board, chess.engine.Limit(nodes=500)).move)
    assert board.ply() > 8


def test_every_snapshot_keeps_its_net_and_the_newest_three_their_checkpoint(tmp_path):
    train(
        SAMPLE,
        *SMALL_RUN,
        "--max-epochs",
        10,
        "--network-save-period",
        2,
        "--default-root-dir",
        tmp_path,
    )
    names = [f"epoch={epoch}-step={10 * epoch + 10}" for epoch in (1, 3, 5, 7, 9)] + ["last"]
    expected = {f"{name}.nnue" for name in names} | {f"{name}.ckpt" for name in names[2:]}
    expected.add("best.nnue")
    assert {path.name for path in last(tmp_path).parent.iterdir()} == expected


def test_without_a_seed_one_is_drawn_printed_and_stored(tmp_path):
    nets = set()
    for _ in range(2):
        output = train(SAMPLE, "--l1", 128, "--max-epochs", 0, "--default-root-dir", tmp_path)
        assert f"Seed:       {load(last(tmp_path)).training['settings']['seed']}\n" in output
        nets.add(net(tmp_path))
    assert len(nets) == 2 and "version_1" in str(last(tmp_path))


def test_weights_alone_may_gain_virtual_rows(small_run, tmp_path):
    flags = SAMPLE, "--max-epochs", 0, "--default-root-dir", tmp_path
    serialize(small_run / "last.nnue", tmp_path / "plain.pt")
    assert "(HalfKAv2_hm, " in train(*flags, "--resume-from-model", tmp_path / "plain.pt")
    train(*flags, "--resume-from-model", tmp_path / "plain.pt", "--features", "HalfKAv2_hm^")
    assert load(last(tmp_path)).model.virtual
    assert net(tmp_path) == (small_run / "last.nnue").read_bytes()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_run_that_is_stopped_mid_epoch_resumes_exactly(tmp_path, backend, monkeypatch):
    flags = (
        SAMPLE,
        *SMALL_RUN,
        "--backend",
        backend,
        "--gamma",
        0.5,
        "--lambda",
        0.7,
        "--max-epochs",
        2,
    )
    train(*flags, "--default-root-dir", tmp_path / "whole")
    output = train(*flags, "--default-root-dir", tmp_path / "cut", "--max-time", "00:00:00:00")
    assert "Stopped by --max-time after 0 epochs and 1 steps" in output
    monkeypatch.chdir(tmp_path)
    output = train(*output.split()[-2:], "--num-workers", 5)
    assert "Changed --num-workers from -1 to 5" in output and output.count("Changed") == 1
    assert net(tmp_path / "cut") == net(tmp_path / "whole")


def test_flags_given_again_override_or_are_refused(small_run, tmp_path):
    resume = "--resume-from-checkpoint", small_run / "last.ckpt", "--default-root-dir", tmp_path
    output = train(
        *resume, "--max-epochs", 4, "--lr", 0, "--backend", "reference", "--batch-size", 2048
    )
    assert "Changed --lr from 0.002 to 0.0" in output and "35 steps in all" in output
    assert net(tmp_path) == (small_run / "last.nnue").read_bytes()
    for flag, value in (
        ("--seed", 2),
        ("--arch", "sf16"),
        ("--l1", 1024),
        ("--features", "HalfKAv2_hm"),
    ):
        assert "last.ckpt" in refusal(train, *resume, flag, value)


def test_a_gpus_checkpoint_goes_on_where_there_is_none(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    content = torch.load(small_run / "last.ckpt", weights_only=True)
    content["training"]["settings"] |= {"gpus": "0,", "accelerator": "auto", "backend": "triton"}
    torch.save(content, tmp_path / "a.ckpt")
    output = train(
        "--resume-from-checkpoint",
        tmp_path / "a.ckpt",
        "--max-epochs",
        4,
        "--default-root-dir",
        tmp_path,
    )
    assert "Changed --gpus from 0, to None" in output and "Backend:    cpu" in output


def test_auto_refuses_a_run_that_is_going_on(tmp_path):
    held = RunFolder.create(tmp_path)
    flags = SAMPLE, *SMALL_RUN, "--max-epochs", 0, "--default-root-dir", tmp_path
    assert "still going on" in refusal(train, *flags, "--resume-from-checkpoint", "auto")
    assert "version_1" in train(*flags)
    held.close()


def started(command):
    """A process that has begun to train."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    lines = iter(process.stdout.readline, "")
    assert any(line.startswith("Output:") for line in lines)
    return process


def test_twenty_kills_at_random_moments_change_no_byte(tmp_path):
    rng = random.Random(5)
    flags = SAMPLE, *SMALL_RUN, "--epoch-size", 7000, "--gamma", 0.98, "--network-save-period", 3
    flags += "--checkpoint-interval", 0.01, "--resume-from-checkpoint", "auto"
    cut, steps = ("--default-root-dir", tmp_path / "cut"), set()
    for _ in range(20):
        process, output = fork_trainer(*flags, *cut, "--num-workers", rng.randint(1, 4))
        with output:
            assert any(line.startswith("Output:") for line in output)
            time.sleep(rng.uniform(0.05, 0.8))
            os.kill(process.pid, rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]))
            process.join(timeout=60)
            assert not process.is_alive() and "Traceback" not in output.read()
        if last(tmp_path / "cut").exists():
            steps.add(load(last(tmp_path / "cut")).training["place"]["step"])
    assert len(steps) >= 4 and any(step % 7 for step in steps)

    length = "--max-epochs", max(steps) // 7 + 2
    train(*flags, *cut, *length)
    train(*flags, *length, "--default-root-dir", tmp_path / "whole", "--checkpoint-interval", 100)

    def nets(root):
        return {path.name: hash(path.read_bytes()) for path in root.rglob("*.nnue")}

    assert nets(tmp_path / "cut") == nets(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.partial"))
    logged = column(tmp_path / "cut", "step")
    assert logged == sorted(logged)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_says_how_to_go_on(tmp_path, number):
    flags = "--epoch-size", 10**9, "--default-root-dir", tmp_path
    process = started(train_command(SAMPLE, *SMALL_RUN, *flags))
    assert "positions/s" in process.stdout.readline()
    process.send_signal(number)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 0 and f"--resume-from-checkpoint {last(tmp_path)}" in output
    assert f"{load(last(tmp_path)).training['place']['step']:,} steps in all" in output


def test_a_second_ctrl_c_leaves_at_once(tmp_path):
    flags = "--arch", "sf16", "--epoch-size", 10**9, "--default-root-dir", tmp_path
    process = started(train_command(SAMPLE, *SMALL_RUN, *flags))
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert any("second Ctrl-C" in line for line in iter(process.stdout.readline, ""))
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=10) == 130


def test_a_full_disk_leaves_the_previous_files_intact(small_run, tmp_path):
    shutil.copytree(small_run.parents[2], tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in last(tmp_path).parent.iterdir()}
    flags = "--resume-from-checkpoint", "auto", "--default-root-dir", tmp_path, "--max-epochs", 6
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(SystemExit) as caught:
            train(*flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "not saved" in caught.value.code and "Epoch 5:" in caught.value.printed
    assert f"last.ckpt: cannot write: {os.strerror(27)}" in caught.value.printed
    assert {path: path.read_bytes() for path in last(tmp_path).parent.iterdir()} == before


@pytest.mark.parametrize("poisoned", ["fc2_bias", "ft"])
def test_a_run_that_diverges_stops_and_keeps_the_last_good_checkpoint(
    tmp_path, monkeypatch, poisoned
):
    class Diverges(CpuBackend):
        steps = 0

        def step(self, batch, adam):
            self.steps += 1
            if self.steps == 15:
                self.model.tensors()[poisoned][0] = math.nan
            super().step(batch, adam)

    monkeypatch.setattr(backend_choice, "CpuBackend", Diverges)
    message = refusal(
        train, SAMPLE, *SMALL_RUN, "--network-save-period", 1, "--default-root-dir", tmp_path
    )
    assert "not finite at step" in message and "last good checkpoint" in message
    stored = load(last(tmp_path))
    assert stored.training["place"]["step"] == 10
    assert all(weight.isfinite().all() for weight in stored.model.parameters())


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = os.openpty()
    flags = "--epoch-size", 10**9, "--default-root-dir", tmp_path
    process, shown = (
        subprocess.Popen(train_command(SAMPLE, *SMALL_RUN, *flags), stdout=terminal),
        b"",
    )
    os.close(terminal)
    deadline = time.monotonic() + 60
    while b" left" not in shown and time.monotonic() < deadline:
        shown += os.read(screen, 4096) if select.select([screen], [], [], 1)[0] else b""
    process.kill()
    process.wait()
    os.close(screen)
    assert re.search(rb"\rEpoch 0 +0%\|.*loss 0\.\d+, [\d,]+ positions/s, [\d:]+ left", shown)


def test_a_starved_run_says_so_once(tmp_path, monkeypatch):
    monkeypatch.setattr("nnue_forge.training.progress.LOG_SECONDS", 0)
    flags = (
        "--early-fen-skipping",
        270,
        "--simple-eval-skipping",
        1500,
        "--num-workers",
        1,
        "--max-epochs",
        3,
    )
    output = train(SAMPLE, *SMALL_RUN, *flags, "--default-root-dir", tmp_path)
    assert output.count("the loader is the limit") == 1
