"""The installed commands, the demo, and the measuring tools."""

import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT, SAMPLE, SMALL_RUN, last, nnue, refusal, train

from nnue_forge import native
from nnue_forge.cli import demo
from nnue_forge.support.flags import declared
from nnue_forge.training.settings import Settings


@pytest.mark.parametrize("module", ["train", "serialize", "nnue_forge.cli.main"])
def test_help_does_not_wait_for_torch(module):
    command = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "usage:" in done.stdout and " torch" not in done.stderr


def test_the_demo_ends_with_a_verified_net(stockfish, tmp_path, capsys):
    demo.main(str(tmp_path), stockfish)
    output = capsys.readouterr().out
    assert (
        f"EvalFile value {last(tmp_path, 'last.nnue')}" in output and "OK: Stockfish 15.1" in output
    )


def test_doctor(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    output = nnue("doctor")
    assert f"Instruction set: {native.ISA}" in output and "cpu: OK" in output


def test_bench_reports_as_json():
    quick = "--json", "--seconds", 0.05
    net = "--arch", "sf17-small", "--backend", "cpu", "--batch-size", 1000
    step = json.loads(nnue("bench", "train", *net, *quick))
    assert step["backend"] == "cpu" and step["device"].startswith("cpu")
    assert (step["arch"], step["batch_size"]) == ("sf17-small", 1000)
    assert step["validation_positions_per_second"] > step["positions_per_second"] > 0

    loader = json.loads(
        nnue("bench", "loader", SAMPLE, "--random_fen_skipping=1", "--num-workers=1", *quick)
    )
    assert 0.4 < loader["kept_per_second"] / loader["read_per_second"] < 0.8

    tuned = json.loads(nnue("bench", "tune", *net, *quick))
    assert {row["batch_size"] for row in tuned["rows"]} == {1000, 4096, 16384, 65536}
    assert "--num-workers" in tuned["advice"]


def test_loss_gives_what_validation_gave(shared, official, tmp_path):
    data, flags = shared / "selfplay.binpack", ("--lambda", 0.5, "--early-fen-skipping", 30)
    length = "--max-epochs", 1, "--validation-size", 3000, "--default-root-dir", tmp_path
    output = train(SAMPLE, "--validation-data", data, *SMALL_RUN, *flags, *length)
    nets = last(tmp_path, "last.nnue"), official
    ours, strong = json.loads(
        nnue("loss", *nets, "--data", data, *flags, "--positions", 3000, "--json")
    )
    assert f"val_loss {ours['loss']:.6f}" in output and ours["positions"] == 3000
    assert strong["loss"] < ours["loss"]


def test_loss_takes_wdl_as_one_minus_lambda(small_run):
    command = "loss", small_run / "last.nnue", "--data", SAMPLE, "--positions", 1000
    assert nnue(*command, "--wdl", 0.25) == nnue(*command, "--lambda", 0.75) != nnue(*command)
    assert "not both" in refusal(nnue, *command, "--wdl", 0.25, "--lambda", 0.75)


def test_the_flag_reference_is_current():
    """NNUE_WRITE_DOCS=1 writes it."""
    text, group = "# Flags of `train.py`\n\nIn a flag's name, `_` and `-` are the same.\n", None
    for setting in declared(Settings):
        if setting.group != group:
            group = setting.group
            text += f"\n## {group}\n\n| Flag | Default | Meaning |\n|---|---|---|\n"
        flag = setting.flag.replace("--", "--[no-]") if setting.type is bool else setting.flag
        choices = f": {', '.join(setting.choices)}" if setting.choices else ""
        text += f"| `{flag}` | {setting.shown_default} | {setting.help}{choices} |\n".replace(
            "|  |", "| |"
        )
    page = ROOT / "docs" / "flags.md"
    if os.environ.get("NNUE_WRITE_DOCS"):
        page.write_text(text)
    assert page.read_text() == text
