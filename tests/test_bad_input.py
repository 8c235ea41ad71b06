"""Bad input gets one line with the file and the cause."""

import os
import pickle
import subprocess
import sys

import fuzz_nnue
import pytest
import torch
from helpers import ROOT, SAMPLE, SMALL_RUN, VECTORS, nnue, refusal, serialize, train

from nnue_forge.backends.cpu import CpuBackend

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--batch-size -2", "--batch-size: -2 is not within 1 to 262,144"),
        ("--batch-size lots", "--batch-size"),
        ("--lambda 1.5", "--lambda"),
        ("--lr nan", "--lr"),
        ("--max-time soon", "--max-time"),
        ("--gpus x", "--gpus"),
        ("--gpus 99,", "--accelerator cpu"),
        ("--arch sf11", "supported: sf12"),
        ("--l1 100", "a multiple of 16"),
        ("--l2 500", "1 to 128 outputs"),
        ("--features HalfKB", "HalfKAv2_hm^"),
        ("--features HalfKP+HalfKA", "only one"),
        ("--features Full_Threats^", "virtual rows"),
        ("--data-weights 1 2", "one number for each"),
        ("--engine nowhere", "no such program"),
        ("--engine /bin/true", "UCI"),
        ("--resume-from-checkpoint none.ckpt", "none.ckpt: No such file"),
        ("--l1 128 --default-root-dir /dev/null/x", "/dev/null/x"),
        ("--l1 128 --early-fen-skipping 9999", "next to nothing"),
        ("--no-such-flag", "--no-such-flag"),
    ],
)
def test_bad_flags(flags, cause):
    assert cause in refusal(train, SAMPLE, *flags.split())


def test_an_engine_and_an_architecture_that_conflict(stockfish):
    assert "means sf15.1" in refusal(train, SAMPLE, "--engine", stockfish, "--arch", "sf17")


def test_too_little_device_memory_names_the_flag(monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")

    monkeypatch.setattr(CpuBackend, "step", step)
    assert "--batch-size" in refusal(train, SAMPLE, *SMALL_RUN)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("last.nnue", lambda b: b[:-9], "truncated"),
        ("last.nnue", lambda b: b + b"\0", "follow the end"),
        ("last.nnue", lambda b: b[:4] + b"1234" + b[8:], "shape is unknown"),
        ("last.nnue", lambda b: b"<html>", "HTML"),
        ("last.nnue", lambda b: b"PK\3\4" + b, "not a .nnue"),
        ("last.ckpt", lambda b: b[:-9999], "truncated"),
        ("last.ckpt", lambda b: b[:99999] + bytes([b[99999] ^ 1]) + b[100000:], "checksum"),
        ("last.ckpt", lambda b: b"", "empty"),
    ],
)
def test_damaged_nets(small_run, tmp_path, name, change, cause):
    (tmp_path / name).write_bytes(change((small_run / name).read_bytes()))
    message = refusal(serialize, name, "out.pt")
    assert name in message and cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c.update(format_version=3), "newer"),
        (lambda c: c["architecture"].update(width=64), "shape"),
        (lambda c: c.pop("format"), "not written by nnue-forge"),
        (lambda c: c["state_dict"].pop("fc0"), "lacks"),
        (lambda c: c["training"]["settings"].update(batch_size=-1), "--batch-size"),
        (lambda c: c["training"].pop("exp_avg"), "exp_avg"),
    ],
)
def test_checkpoints_with_wrong_contents(small_run, change, cause):
    content = torch.load(small_run / "last.ckpt", weights_only=True)
    change(content)
    torch.save(content, "a.ckpt")
    message = refusal(train, "--resume-from-checkpoint", "a.ckpt")
    assert "a.ckpt" in message and cause in message


@pytest.mark.parametrize("write", [torch.save, pickle.dump])
def test_loading_runs_no_code(tmp_path, write):
    class Runs:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with open("a.pt", "wb") as out:
        write({"format": "nnue-forge", "state_dict": Runs()}, out)
    refusal(serialize, "a.pt", "a.nnue")
    refusal(train, SAMPLE, "--resume-from-model", "a.pt")
    refusal(train, SAMPLE, "--resume-from-checkpoint", "a.pt")
    assert not (tmp_path / "ran").exists()


def test_no_command_overwrites_its_input(small_run, tmp_path):
    (tmp_path / "a.binpack").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "b.bin").symlink_to("a.binpack")
    assert "source itself" in refusal(nnue, "data", "convert", "a.binpack", "b.bin")
    assert "source itself" in refusal(serialize, small_run / "last.ckpt", small_run / "last.ckpt")


def test_absurd_lengths_are_refused_under_a_memory_cap(small_run, tmp_path):
    net = (small_run / "last.nnue").read_bytes()
    block = net.index(b"COMPRESSED_LEB128") + 17
    (tmp_path / "a.nnue").write_bytes(net[:8] + b"\xff" * 4 + net[12:])
    (tmp_path / "b.nnue").write_bytes(net[:block] + b"\xff" * 4 + net[block + 4 :])
    (tmp_path / "c.binpack").write_bytes(b"BINP\xff\xff\xff\xff" + bytes(99))
    fens = VECTORS / "positions.fen"
    for arguments in (
        f"eval a.nnue --fens {fens}",
        f"eval b.nnue --fens {fens}",
        "data check c.binpack",
    ):
        command = f"ulimit -v 1000000; {sys.executable} -m nnue_forge.cli.main {arguments}"
        environment = os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
        assert (
            done.returncode == 1
            and done.stderr.count("\n") == 1
            and "429" in done.stderr.replace(",", "")
        )


def test_fen_lists_as_people_save_them(small_run, tmp_path):
    fens = (VECTORS / "positions.fen").read_text().splitlines()[:30]
    short = [" ".join(fen.split()[:4]) for fen in fens]

    def numbers(text):
        (tmp_path / "mes positions é.EPD").write_bytes(text.encode())
        output = nnue("eval", small_run / "last.nnue", "--fens", "mes positions é.EPD")
        return [line.split("\t")[1:] for line in output.splitlines()]

    clean = numbers("\n".join(fens))
    assert len(clean) == 30
    assert numbers("\ufeff" + "  \r\n\r\n".join(short)) == clean
    assert numbers("".join(f'{fen} bm Nf3; id "a; b";\n' for fen in short)) == clean
    (tmp_path / "bad.fen").write_text(f"{fens[0]}\n\nrubbish\n")
    assert "bad.fen: line 3" in refusal(nnue, "eval", small_run / "last.nnue", "--fens", "bad.fen")


def test_the_net_reader_survives_fuzzing():
    read, refused = fuzz_nnue.fuzz(seed=0, rounds=150)
    assert read > 5 and refused > 50
