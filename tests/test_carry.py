"""Weights are carried into another description, and SFNNv20's stack table is chosen."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, ROOT, SAMPLE, VECTORS, last, refusal, rough_model, serialize, train

import nnue_forge
from nnue_forge.architecture.shapes import named
from nnue_forge.features.stacks import SITUATIONS, number_of, owners_by_counts
from nnue_forge.nets import files

FENS = (VECTORS / "positions.fen").read_text().splitlines()
SHORT = [
    "--batch-size",
    "2048",
    "--epoch-size",
    "8192",
    "--max-epochs",
    "1",
    "--validation-size",
    "2000",
    "--seed",
    "1",
]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def saved(tmp_path, arch, plain=False):
    """With `plain`, the net has no PSQT, and its piece weights fit int8."""
    model = rough_model(named(arch))
    for name, weight in model.tensors().items() if plain else ():
        if "psqt" in name:
            weight.zero_()
        elif name.startswith("ft"):
            weight.clamp_(-0.24, 0.24)
    return files.save(files.Stored(model, ""), tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sf19,l1=32", "sfnnv20,l1=32"),
        ("sfnnv19,l1=16,features=K32H3", "sfnnv20,l1=16,features=K32H3"),
        ("sf17,l1=32", "sf17,l1=80,l2=20,l3=40"),
        ("sf19,l1=16,features=HalfKAv2_hm", "sf19,l1=16"),
        ("sf14.1,l1=16", "sf14.1,l1=16,features=HalfKA"),
        ("single,l1=16", f"{ROOT}/examples/nets/elixir.toml,l1=48"),
        ("single,l1=16", "single,l1=16,features=HalfKA"),
    ],
)
def test_a_carried_net_evaluates_the_same(tmp_path, old, new):
    source = saved(tmp_path, old, plain="sfnn" in new)
    assert "Carried" in serialize(source, "b.nnue", "--arch", new)
    carried = nnue_forge.load("b.nnue", new)
    assert carried.arch.form == named(new).form
    assert carried.evaluate(FENS) == nnue_forge.load(source).evaluate(FENS)


def test_what_has_no_place_is_refused_in_conversion_and_reported_in_training(tmp_path):
    source, new = saved(tmp_path, "sf19,l1=16"), ("--arch", "sfnnv20,l1=16")
    assert re.search("its PSQT.*beyond ±127", refusal(serialize, source, "b.pt", *new))
    output = train(SAMPLE, "--resume-from-model", source, *new, *SHORT)
    assert re.search(
        "no place for its PSQT.*was carried.*val_loss.*first step: val_loss", output, re.S
    )
    assert "no place" in refusal(serialize, source, "b.pt", "--arch", "sf19,l1=16,l2=8")


def test_the_new_weights_learn(small_run):
    source = small_run / "last.ckpt"
    wider = "--l1", 160, "--features", "PP_3Wide+HalfKAv2_hm^", "--lr", 1e-3, "--max-epochs", 3
    assert "evaluate as before" in train(SAMPLE, "--resume-from-model", source, *SHORT, *wider)
    weights = files.load(last("logs")).model.tensors()
    assert weights["fc0"].unflatten(-1, (2, 80))[..., 64:].abs().mean() > 1e-3
    assert weights["listed"].unflatten(-1, (2, 80))[..., :64].abs().max() > 1e-3


def test_a_rare_key_gets_the_nearest_stored_stack():
    key, counts = named("sfnnv20").stacks.key, np.zeros(SITUATIONS, np.int64)
    # key = 24 * band + 6 * queens + 2 * layout + many
    for stored, count in {24: 50, 27: 60, 28: 70, 79: 99, 25: 49}.items():
        counts[number_of(key).tolist().index(stored)] = count
    owners = owners_by_counts(key, counts, 50)
    assert [owners[own] for own in (24, 25, 26, 29, 30, 0, 191)] == [24, 27, 28, 28, 79, 24, 79]


def test_the_stack_table_is_counted_given_or_kept():
    flags = SAMPLE, "--arch", "sfnnv20,l1=16,features=K32H3", *SHORT
    output = train(*flags, "--ls-remap-data", SAMPLE, "--ls-remap-min", 5000)
    counted = nnue_forge.load(last("logs", "last.nnue")).arch.stacks
    assert 8 < counted.count < 60 and f"{counted.count} stacks" in output
    train(*flags, "--resume-from-model", last("logs", "last.nnue"), "--ls-remap-data", SAMPLE)
    assert nnue_forge.load(last("logs")).arch.stacks == counted
    train(*flags, "--ls-remap-table", "1:0, 7:6", "--ls-factors", "queen:pawnhalf+manyoffi")
    model = files.load(last("logs")).model
    assert model.arch.stacks.count == 190 and len(model.weights["fc1_terms"]) == 4 + 6
    assert "owns itself" in refusal(train, *flags, "--ls-remap-table", "1:0,2:1")
    assert "has none" in refusal(train, SAMPLE, "--arch", "sf17", "--ls-keys", "queen")


LARGE_BIASES = DATA / "cases" / "large-biases.bin"
LARGE_BIASES_ARCH = LARGE_BIASES.with_suffix(".toml")


def write_variant(text):
    """Write the architecture of LARGE_BIASES with `text` appended to its [head] table."""
    Path("variant.toml").write_text(f"{LARGE_BIASES_ARCH.read_text()}\n{text}\n")
    return "variant.toml"


def test_training_keeps_biases_beyond_the_limit():
    flags = SAMPLE, "--resume-from-model", LARGE_BIASES, "--arch", LARGE_BIASES_ARCH, *SHORT
    train(*flags, "--lr", 1e-9)
    train(SAMPLE, "--resume-from-checkpoint", last("logs"), "--max-epochs", 2)
    assert last("logs", "last.nnue").read_bytes().startswith(LARGE_BIASES.read_bytes())
    trained = nnue_forge.load(last("logs"))
    assert trained.evaluate(FENS) == nnue_forge.load(LARGE_BIASES, LARGE_BIASES_ARCH).evaluate(FENS)
    assert trained.arch.arrays["ft"].limit == 505 < trained.arch.arrays["ft_bias"].limit


def test_lower_limit_clips_and_reports_the_original_loss():
    serialize(LARGE_BIASES, "a.pt", "--arch", LARGE_BIASES_ARCH)
    arch = write_variant("limit = 1.0")
    output = train(SAMPLE, "--resume-from-model", "a.pt", "--arch", arch, *SHORT, "--lr", 1e-9)
    assert re.search("'ft_bias' has weights up to .* clipped to ±1,.*had val_loss", output, re.S)
    assert nnue_forge.load(last("logs")).quantised().arrays["ft_bias"].min() == -255


def test_raw_net_of_a_run_is_read_with_the_runs_architecture():
    flags = SAMPLE, *SHORT, "--lr", 1e-9
    train(*flags, "--resume-from-model", LARGE_BIASES, "--arch", LARGE_BIASES_ARCH)
    raw_net, expected = last("logs", "last.nnue"), nnue_forge.load(last("logs")).evaluate(FENS)
    assert nnue_forge.load(raw_net).evaluate(FENS) == expected
    arch = write_variant('[pieces]\nplane_order = "by_kind"')
    train(*flags, "--resume-from-model", raw_net, "--arch", arch)
    serialize(raw_net, "a.bin", "--arch", arch)
    assert nnue_forge.load("a.bin", arch).evaluate(FENS) == expected
    assert last("logs", "last.nnue").read_bytes() == Path("a.bin").read_bytes()
    assert Path("a.bin").read_bytes() != raw_net.read_bytes()


def test_transfer_to_other_raw_units_compares_evaluations():
    serialize(LARGE_BIASES, "a.pt", "--arch", LARGE_BIASES_ARCH)
    expected = nnue_forge.load("a.pt").evaluate(FENS)
    halving = write_variant("raw_units = 2\neval_scale = 200")
    assert "change evaluations by up to" in refusal(serialize, "a.pt", "b.pt", "--arch", halving)
    serialize("a.pt", "b.pt", "--arch", write_variant("raw_units = 2"))
    assert nnue_forge.load("b.pt").evaluate(FENS) == expected
