"""Files of every released format open whole, and a run's checkpoint is not lost to a conversion."""

import hashlib
import lzma
import shutil

import pytest
import torch
from helpers import DATA, SAMPLE, SMALL_RUN, last, refusal, serialize, train

RELEASED = sorted(path.stem for path in DATA.glob("version-*.xz"))


@pytest.mark.parametrize("name", RELEASED)
def test_a_file_of_a_released_format_still_opens(tmp_path, name):
    (tmp_path / name).write_bytes(lzma.decompress((DATA / f"{name}.xz").read_bytes()))
    serialize(tmp_path / name, tmp_path / "a.nnue")
    expected = (DATA / name).with_suffix(".nnue.sha256").read_text().strip()
    assert hashlib.sha256((tmp_path / "a.nnue").read_bytes()).hexdigest() == expected
    if name.endswith(".ckpt"):
        flags = "--resume-from-checkpoint", tmp_path / name, "--default-root-dir", tmp_path
        output = train(SAMPLE, *flags, "--max-epochs", 2)
        assert "at step 2" in output and "4 steps in all" in output and "Seed:       7" in output
        assert "Finished" in output


def test_a_checkpoint_has_lightnings_counters(small_run, tmp_path):
    content = torch.load(small_run / "last.ckpt")
    assert (content["epoch"], content["global_step"]) == (2, 30)
    train(SAMPLE, *SMALL_RUN, "--max-time", 0, "--default-root-dir", tmp_path)
    content = torch.load(last(tmp_path))  # the epoch under way
    assert (content["epoch"], content["global_step"]) == (0, 1)


def test_only_force_replaces_a_run_or_data(small_run, tmp_path):
    run, data = shutil.copy(small_run / "last.ckpt", tmp_path), tmp_path / "data.bin"
    data.write_bytes(bytes(400))
    assert "--force" in refusal(serialize, small_run / "last.nnue", run)
    assert "--force" in refusal(serialize, small_run / "last.nnue", data)
    assert torch.load(run)["training"] and data.read_bytes() == bytes(400)
    serialize(small_run / "last.nnue", run, "--force")
    serialize(small_run / "last.nnue", run)  # now it has only weights
    assert not torch.load(run)["training"]
