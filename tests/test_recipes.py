"""Recipes, stages, weight averaging, several ranks, and commands brought from nnue-pytorch."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, SAMPLE, SMALL_RUN, last, refusal, serialize, train, train_command

from nnue_forge.nets.files import load

TWO_STAGES = """
lambda = 0.9
gamma = 0.5

[[stage]]
data = 'a.binpack'
max-epochs = 1
optimizer_name = "Ranger"

[[stage]]
data = ['b.binpack']
max_epochs = 2
lr = 1e-3
filtered = false
jitter_lambda_batch = 0.1
jitter_decay_lambda_batch = 0.9
jitter_lambda_sample = 0.1
swa_start_epoch = 0
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.binpack", "b.binpack", "data/selfplay/a.binpack", "data/leela/a.binpack":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE, name)


def net(root):
    return last(root, "last.nnue").read_bytes()


def test_stages_resume_exactly_from_every_step(tmp_path):
    (tmp_path / "r.toml").write_bytes(("\ufeff" + TWO_STAGES.replace("\n", "\r\n")).encode())
    flags = "--config", "r.toml", *SMALL_RUN, "--epoch-size", 4096, "--lookahead-steps", 3
    output = train(*flags, "--default-root-dir", "whole")
    assert "Stage:      2 of 2" in output and "b.binpack" in output and "12 steps in all" in output
    assert (
        last("whole", "stage=1.nnue").exists() and (tmp_path / "whole/training_finished").exists()
    )

    train(*flags, "--default-root-dir", "cut", "--max-time", 0)
    for turn in range(11):
        assert not (tmp_path / "cut/training_finished").exists()
        again = (*flags, "--resume-from-checkpoint", "auto", "--default-root-dir", "cut")
        output = train(
            *(again if turn % 2 else ("--resume-from-checkpoint", last("cut"))), "--max-time", 0
        )
        assert "Changed" not in output
    assert "Finished" in output and net("cut") == net("whole")

    train("--config", last("whole").parents[1] / "settings.toml", "--default-root-dir", "copy")
    assert net("copy") == net("whole")


def test_the_average_is_the_mean_of_the_epochs_weights(tmp_path):
    flags = SAMPLE, *SMALL_RUN, "--max-epochs", 3, "--network-save-period", 1, "--lr", 2e-3
    train(*flags, "--default-root-dir", "plain")
    assert "mean of 2 epochs" in train(*flags, "--swa-start-epoch", 1, "--default-root-dir", "mean")
    epochs = [
        load(last("plain", f"epoch={e}-step={10 * e + 10}.ckpt")).model.tensors() for e in (1, 2)
    ]
    stored = load(last("mean"))
    for name, weight in stored.model.tensors().items():
        torch.testing.assert_close(weight, (epochs[0][name] + epochs[1][name]) / 2)
        assert torch.equal(stored.training["weights"][name], epochs[1][name])
    serialize(last("mean"), "a.nnue")
    assert net("mean") == (tmp_path / "a.nnue").read_bytes()


@pytest.mark.parametrize("name", ["quick", "retrain", "two-stage"])
def test_the_shipped_recipes_run(name, small_run):
    given = {"quick": [SAMPLE], "retrain": [SAMPLE, "--resume-from-model", small_run / "last.nnue"]}
    flags = "--config", ROOT / "recipes" / f"{name}.toml", *SMALL_RUN, "--max-epochs", 2
    assert "Finished after 2" in train(*given.get(name, []), *flags)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_epoch = 3", "did you mean 'max_epochs'"),
        ("lr = '0.1'", "has to be a valid number"),
        ("lr = 5", "not within"),
        ("max_epochs = true", "has to be a valid integer"),
        ("data_weights = [1, 0]", "not within"),
        ("[logger]\nclass = 'a.B'", "'class_path' is missing"),
        ("[[callbacks]]\nclass_path = 'os.getcwd'", "os.getcwd: it is no Callback"),
        ("[logger]\nclass_path = 'no_such.Logger'", "No module named"),
        ("lr 5", "line 1"),
        ("[stage]\nlr = 0.1", "[[stage]]"),
        ("[[stage]]\narch = 'sf16'", "before the first"),
        ("[[stage]]\n[[stage]]", "stage 1 needs max_epochs"),
        ("[[stage]]\nmax_epochs = 1\n[[stage]]\nvalidation_data = 'gone'", "gone: no such file"),
    ],
)
def test_bad_recipes_fail_before_training(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text)
    assert cause in refusal(train, SAMPLE, "--config", "r.toml", *SMALL_RUN)
    assert not (tmp_path / "logs").exists()


def test_a_command_from_nnue_pytorch():
    theirs = (
        "--no-filtered --no-wld-filtered --validation-datasets b.binpack --pin-memory --pc-y4 0.5"
    )
    theirs += " --compile-backend inductor --batch-size -1 --check_val_every_n_epoch 2 --ply-y1 0.2"
    output = train(SAMPLE, *theirs.split(), "--l1", 128, "--epoch-size", 1, "--max_epochs", 2)
    assert output.count("has no effect here") == 2 and "of 16,384" in output
    assert output.count("val_loss") == 1 and "Epoch 1: val_loss" in output
    assert "--arch" in refusal(train, SAMPLE, "--nnue2score", 32)


def test_the_rate_follows_the_batch_size_unless_it_is_given():
    def rate(*flags):
        train(*flags, "--max-epochs", 0)
        return load(last("logs")).training["settings"]["lr"]

    first = rate(SAMPLE, "--l1", 128, "--batch-size", 4096)
    assert rate("--resume-from-checkpoint", "auto", "--batch-size", 16384) > 1.3 * first
    assert rate("--resume-from-checkpoint", "auto", "--lr", 0.01) == 0.01
    assert rate("--resume-from-checkpoint", "auto", "--batch-size", 1024) == 0.01


RANKS = SAMPLE, *SMALL_RUN, "--threads", 1, "--optimizer-name", "ranger"
RANKS += "--num-workers", 1, "--epoch-size", 2048, "--validation-size", 1000
HUNG = 900  # seconds; several processes that import torch on a busy machine take minutes


def test_two_ranks_stop_together_and_resume_exactly_under_each_launcher():
    command = train_command(*RANKS, "--devices", 2, "--default-root-dir", "cut")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert any(line.startswith("Epoch 0") for line in iter(process.stdout.readline, ""))
    process.send_signal(signal.SIGTERM)  # to rank 0 alone
    output = process.communicate(timeout=HUNG)[0]
    assert process.returncode == 0 and output.count("Stopped by SIGTERM") == 1
    place = load(last("cut")).training["place"]
    assert len(place["cursors"]) == 2 and f"{place['step']:,} steps in all" in output

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    length = "--max-epochs", place["epoch"] + 2
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    resume = train_command("--resume-from-checkpoint", "auto", "--default-root-dir", "cut", *length)
    subprocess.run([sys.executable, *torchrun, *resume[1:]], check=True, timeout=HUNG)

    # What srun would set for two machines with one task each.
    slurm = dict(SLURM_NTASKS="2", SLURM_STEP_NUM_TASKS="2", SLURM_NNODES="2", SLURM_LOCALID="0")
    slurm |= dict(SLURM_NTASKS_PER_NODE="1")
    slurm |= dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    tasks = [
        subprocess.Popen(
            train_command(*RANKS, *length, "--default-root-dir", "whole"),
            env=os.environ | slurm | dict(SLURM_PROCID=rank, SLURM_NODEID=rank),
        )
        for rank in "01"
    ]
    assert [task.wait(timeout=HUNG) for task in tasks] == [0, 0]
    assert net("cut") == net("whole")
    alone = train(
        "--resume-from-checkpoint", last("cut"), "--devices", 1, "--max-epochs", length[1] + 1
    )
    assert "Finished" in alone


def test_a_non_finite_loss_on_one_rank_stops_all(tmp_path):
    (tmp_path / "poisoned.py").write_text(
        "import os\n"
        "from nnue_forge.cli import train\n"
        "from nnue_forge.backends.cpu import CpuBackend as B\n"
        "step = B.step\n"
        "def poisoned(self, *arguments):\n"
        "    step(self, *arguments)\n"
        "    if self.exchange and os.environ['LOCAL_RANK'] == '1':\n"
        "        self.loss_sum += float('nan')\n"
        "B.step = poisoned\n"
        "train.main()\n"
    )
    command = [
        sys.executable,
        "poisoned.py",
        *map(str, RANKS),
        "--devices",
        "2",
        "--max-epochs",
        "2",
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=HUNG, env=environment)
    assert (
        done.returncode == 1
        and done.stderr == "error: the loss is not finite at step 1; nothing was saved\n"
    )


def test_a_callback_on_the_first_rank_stops_all(tmp_path):
    (tmp_path / "r.toml").write_text(
        "[[callbacks]]\nclass_path = 'pytorch_lightning.callbacks.EarlyStopping'\n"
        "init_args = {monitor = 'val_loss', patience = 1, min_delta = 1.0}\n"
    )
    command = train_command(*RANKS, "--devices", 2, "--config", "r.toml")
    output = subprocess.check_output(command, text=True, timeout=HUNG, stderr=subprocess.STDOUT)
    assert "Stopped by a callback after 2 epochs and 5 steps" in output and "rror" not in output
    assert (tmp_path / "logs/training_finished").exists()


def test_weights_changed_by_callback_reach_all_ranks(tmp_path):
    (tmp_path / "changed.py").write_text(
        "import os, torch, nnue_forge, pytorch_lightning as pl\n"
        "from nnue_forge.backends.cpu import CpuBackend\n"
        "class Scale(pl.Callback):\n"
        "    def on_train_start(self, trainer, module):\n"
        "        module.model.weights['ft'].data *= 3\n"
        "    def on_train_batch_end(self, trainer, module, *_):\n"
        "        module.model.weights['fc0'].requires_grad_(False)\n"
        "def save_weights(backend):\n"
        "    torch.save(backend.model.tensors(), os.environ['LOCAL_RANK'] + '.pt')\n"
        "CpuBackend.close = save_weights\n"
        "nnue_forge.train('a.binpack', arch='single,l1=16', batch_size=256, epoch_size=1024,\n"
        "    max_epochs=1, accelerator='cpu', devices=2, threads=1, callbacks=Scale())\n"
    )
    subprocess.run([sys.executable, "changed.py"], check=True, timeout=HUNG)
    torch.testing.assert_close(torch.load("0.pt"), torch.load("1.pt"), rtol=0, atol=0)
