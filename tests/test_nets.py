"""Integer evaluation against real engines, conversion, and the check before a net is written."""

import hashlib

import numpy as np
import pytest
import torch
from helpers import SAMPLE, SMALL_RUN, VECTORS, last, nnue, refusal, serialize, train

from nnue_forge.architecture.shapes import named
from nnue_forge.data_loader.fens import read_fens
from nnue_forge.features.batch import Batch
from nnue_forge.formats.files import read_net
from nnue_forge.nets import files
from nnue_forge.nets.evaluate import Evaluation, evaluate
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.nets.saturation import in_fours, prevent_saturation
from nnue_forge.support.errors import InputError
from nnue_forge.uci import verify as verifying

FENS = VECTORS / "positions.fen"


def recorded(name):
    lines = (VECTORS / f"{name}.tsv").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("#"))


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_official_net_survives_all_formats_and_training_resumes_from_it(official, tmp_path):
    serialize(official, tmp_path / "a.pt", "--features=HalfKAv2_hm^")
    serialize(tmp_path / "a.pt", tmp_path / "a.ckpt")
    serialize(tmp_path / "a.ckpt", tmp_path, "--out_sha")
    assert digest(tmp_path / "nn-ad9b42354671.nnue") == digest(official)
    assert nnue("eval", tmp_path / "a.ckpt", "--fens", FENS, "--raw") == recorded("sf15.1-official")

    flags = "--max-epochs", 1, "--epoch-size", 4096, "--batch-size", 2048, "--lr", 1e-6
    for flag, source in ("--resume-from-model", "a.pt"), ("--resume_from_checkpoint", "a.ckpt"):
        assert "sf15.1" in train(
            SAMPLE, flag, tmp_path / source, *flags, "--default-root-dir", tmp_path
        )
        moved = read_net(last(tmp_path, "last.nnue")).arrays["ft"] - read_net(official).arrays["ft"]
        assert np.abs(moved).max() <= 1


def test_the_training_forward_pass_agrees_with_the_official_net(official):
    ((_, samples),) = read_fens(FENS)
    batch, places = Batch.with_places(samples, named("sf15.1").features)
    with torch.no_grad():
        value = files.load(official).model(batch).value.numpy()[places]
    exact = evaluate(read_net(official), samples)
    assert np.abs(600 * value - (exact.psqt + exact.positional) / 16).max() < 0.2


def test_verify_passes_and_notices_a_wrong_prediction(official, stockfish, small_run, monkeypatch):
    assert "all 600 positions" in nnue("verify", official, "--engine", stockfish, "--fens", FENS)
    assert "not Stockfish 15.1" in refusal(
        nnue, "verify", small_run / "last.nnue", "--engine", stockfish
    )

    def slightly_off(net, samples):
        exact = evaluate(net, samples)
        return Evaluation(exact.psqt, exact.positional + 16)

    monkeypatch.setattr(verifying, "evaluate", slightly_off)
    assert "prints [" in refusal(nnue, "verify", official, "--engine", stockfish)


def test_descriptions_are_kept_or_set(small_run, tmp_path):
    serialize(small_run / "last.ckpt", tmp_path / "a.nnue", "--description", "réseau \udcff")
    serialize(tmp_path / "a.nnue", tmp_path / "a.pt")
    serialize(tmp_path / "a.pt", tmp_path / "b.NNUE")
    assert "réseau ".encode() + b"\xff" in (tmp_path / "b.NNUE").read_bytes()[:40]


def test_folding_virtual_rows_changes_no_byte(small_run, tmp_path):
    assert torch.load(small_run / "last.ckpt", weights_only=True)["state_dict"]["ft_shared"].any()
    serialize(small_run / "last.ckpt", tmp_path / "a.pt", "--features", "HalfKAv2_hm")
    content = torch.load(tmp_path / "a.pt", weights_only=True)
    assert (content["format_version"], content["arch"]) == (2, "sf17-small")
    assert "ft_shared" not in content["state_dict"] and content["training"] is None
    serialize(tmp_path / "a.pt", tmp_path / "a.nnue")
    assert digest(tmp_path / "a.nnue") == digest(small_run / "last.nnue")


@pytest.mark.parametrize(
    ("arch", "changes", "cause"),
    [
        ("sf17-small", {"fc1": 2.1}, "layer 'fc1' has the weight 2.09"),
        ("sf17-small", {"fc0_shared": -3}, "layer 'fc0'"),
        ("sf17-small", {"ft": 130}, "layer 'ft' has the weight"),
        ("sf17-small", {"psqt": 1e6}, "layer 'psqt'"),
        ("sf17-small", {"fc2": float("nan")}, "layer 'fc2'"),
        ("sf17-small", {"ft": 5}, "would wrap round at 16383"),
        ("sf17-small", {"fc0_bias": 28}, "skip output"),
        ("sf15.1", {"fc0_bias": 2, "fc1": 1.9}, "layer 'fc1' saturates"),
    ],
)
def test_a_net_beyond_a_limit_is_not_written(tmp_path, arch, changes, cause):
    model = fresh_model(named(arch), True, 0)
    for name, value in changes.items():
        model.weights[name].data.fill_(value)
    (tmp_path / "a.nnue").write_text("before")
    with pytest.raises(InputError, match=cause):
        files.save(files.Stored(model, ""), tmp_path / "a.nnue")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_a_faulty_writer_is_caught(small_run, tmp_path, monkeypatch):
    write = files.encode_net

    def faulty(net):
        net.arrays["fc0"][:] = net.arrays["fc0"][..., ::-1]
        return write(net)

    monkeypatch.setattr(files, "encode_net", faulty)
    assert "differs from the model" in refusal(
        serialize, small_run / "last.ckpt", tmp_path / "a.nnue"
    )
    assert not list(tmp_path.iterdir())


def test_saturation_is_prevented_and_the_official_net_is_left_alone(official):
    model = files.load(official).model
    before = {name: weight.clone() for name, weight in model.tensors().items()}
    prevent_saturation(model)
    assert all(torch.equal(weight, before[name]) for name, weight in model.tensors().items())
    for name in "fc0", "fc0_shared", "fc1":
        model.weights[name].data.uniform_(-1.9, 1.9, generator=torch.Generator().manual_seed(0))
    prevent_saturation(model)
    for name, stride in model.arch.engine.saturating_strides:
        for sign in 1, -1:
            assert (
                200
                < in_fours(sign * model.quantised(name), stride).relu().sum((-3, -1)).max()
                <= 258
            )


def test_a_run_continues_after_a_refused_export_and_fails_at_its_end(tmp_path):
    model = fresh_model(named("sf17-small"), True, 0)
    model.weights["fc0_bias"].data[:, -1] = 40
    files.save(files.Stored(model, ""), tmp_path / "a.pt")
    flags = "--max-epochs", 2, "--network-save-period", 1, "--default-root-dir", tmp_path
    flags += "--lr", 2e-4
    with pytest.raises(SystemExit, match="the run has no final net") as failure:
        train(SAMPLE, *SMALL_RUN, "--resume-from-model", tmp_path / "a.pt", *flags)
    output = failure.value.printed
    assert output.count("not written: the skip output") >= 2 and "Epoch 1: " in output
    assert "setoption" not in output and not list(tmp_path.rglob("*.nnue"))
    # The loss is flat out here, so only the penalty can have moved it.
    assert files.load(last(tmp_path)).model.weights["fc0_bias"][:, -1].max() < 39.998
