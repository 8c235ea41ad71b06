"""A resumed run or a later stage never validates on games that the run has trained on."""

import re

import pytest
import torch
from helpers import SAMPLE, SMALL_RUN, last, nnue, refusal, train

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

ONE_STEP = *SMALL_RUN, "--epoch-size", 1024, "--threads", 1, "--max-epochs", 1
NO_GAMES_LEFT = "Validation: none, since too few games are left that this run has not trained on"


def save_with_history(history):
    """Copy the last checkpoint. Without `history`, the copy has the keys of version 0.4.0."""
    content = torch.load(last("logs"), weights_only=True)
    del content["training"]["holdout_history"]
    if history:
        content["training"]["holdout_history"] = history
    torch.save(content, "edited.ckpt")
    return "--resume-from-checkpoint", "edited.ckpt", "--max-epochs", 2


def test_a_later_stage_and_a_resume_do_not_raise_the_held_out_fraction(tmp_path):
    nnue("data", "head", SAMPLE, "--positions", 100_000, "-o", "head.binpack")
    (tmp_path / "r.toml").write_text(
        f"[[stage]]\ndata = '{SAMPLE}'\n[[stage]]\ndata = 'head.binpack'"
    )
    output = train("--config", "r.toml", *ONE_STEP)
    output += train("--resume-from-checkpoint", last("logs"), "--max-epochs", 2)
    assert re.findall(r"\((\d+)% of the games\)", output) == ["5", "5", "5"]


def test_data_that_was_trained_on_in_full_does_not_validate_after_a_resume():
    train(SAMPLE, *ONE_STEP, "--validation-size", 0)
    current = "--resume-from-checkpoint", last("logs"), "--max-epochs", 2
    for resume in save_with_history(None), current:
        assert NO_GAMES_LEFT in train(*resume, "--validation-size", 1000)


@pytest.mark.parametrize(
    ("paths", "expected"), [((SAMPLE, SAMPLE), "(1% of the games)"), (("a.bullet",), NO_GAMES_LEFT)]
)
def test_a_checkpoint_of_version_0_4_0_keeps_its_split(paths, expected):
    nnue("data", "convert", SAMPLE, "a.bullet")
    train(*paths, *ONE_STEP)
    assert expected in train(*save_with_history(None))
    assert expected in train("--resume-from-checkpoint", last("logs"), "--max-epochs", 3)


def test_a_corrupt_history_is_rejected():
    train(SAMPLE, *ONE_STEP)
    assert "max_fraction" in refusal(train, *save_with_history({"max_fraction": 1.5}))
