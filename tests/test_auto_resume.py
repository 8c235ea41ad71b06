"""`--resume-from-checkpoint auto` continues only the command's own run."""

import shutil
from pathlib import Path

import pytest
from helpers import SAMPLE, SMALL_RUN, last, refusal, train

from nnue_forge.nets.files import load

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

AUTO = "--resume-from-checkpoint", "auto"
FLAGS = *SMALL_RUN, "--arch", "single,l1=16", "--epoch-size", 1024, "--validation-size", 512, *AUTO
FIRST_RUN = Path("logs/lightning_logs/version_0")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def count_runs():
    return len(list(FIRST_RUN.parent.iterdir()))


@pytest.mark.parametrize(
    ("flag", "value"), [("--lr", 0.01), ("--pow-exp", 2.6), ("--seed", 2), ("--l1", 32)]
)
def test_changed_setting_starts_new_run(flag, value):
    command = SAMPLE, *FLAGS, "--max-epochs", 1
    train(*command)
    expected = read_files(FIRST_RUN)
    output = train(*command, flag, value)
    assert f"differs in {flag}\n" in output and "Epoch 0:" in output
    assert read_files(FIRST_RUN) == expected
    assert "Continuing logs/lightning_logs/version_1" in train(*command, flag, value)
    assert "Continuing logs/lightning_logs/version_0" in train(*command)


def test_other_data_starts_new_run_but_copied_data_does_not():
    train(SAMPLE, *FLAGS, "--max-epochs", 1)
    Path("copy").mkdir()
    copy = shutil.copy(SAMPLE, "copy")
    assert "Continuing logs/lightning_logs/version_0" in train(copy, *FLAGS, "--max-epochs", 2)
    expected = read_files(FIRST_RUN)
    other = shutil.copy(SAMPLE.with_name("starts.binpack"), SAMPLE.name)
    output = train(other, *FLAGS, "--max-epochs", 2)
    assert "differs in DATA\n" in output and "Epoch 0:" in output
    assert read_files(FIRST_RUN) == expected


def test_omitted_setting_is_inherited_only_if_steps_are_left():
    train(SAMPLE, *FLAGS, "--max-epochs", 1, "--lambda", 0.5)
    train(SAMPLE, *FLAGS, "--max-epochs", 2)
    assert (count_runs(), load(last("logs")).training["settings"]["lambda_"]) == (1, 0.5)
    assert "differs in --lambda\n" in train(SAMPLE, *FLAGS, "--max-epochs", 2)
    assert (count_runs(), load(last("logs")).training["settings"]["lambda_"]) == (2, 1.0)


def test_override_without_data_continues_in_new_directory():
    train(SAMPLE, *FLAGS, "--max-epochs", 1)
    expected = read_files(FIRST_RUN)
    for checkpoint in "auto", last("logs"):
        message = refusal(train, "--resume-from-checkpoint", checkpoint, "--lr", 0.01)
        assert "no step would use the new --lr" in message
    for epoch_count in 2, 3:
        train(*AUTO, "--lr", 0.01, "--max-epochs", epoch_count)
    assert count_runs() == 2 and load(last("logs")).training["place"]["step"] == 3
    assert read_files(FIRST_RUN) == expected


def test_edited_architecture_file_starts_new_run():
    for width in 16, 32:
        Path("net.toml").write_text(f"base = 'single'\nwidth = {width}\n")
        for _ in range(2):
            train(SAMPLE, *FLAGS, "--arch", "net.toml", "--max-epochs", 1)
    assert (count_runs(), load(last("logs")).model.arch.width) == (2, 32)
