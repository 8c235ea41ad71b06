"""nnue-pytorch's .ckpt and .pt: real ones, and the layouts of the eras between and before them."""

import collections
import lzma
import shutil
import subprocess

import pytest
import torch
from helpers import SAMPLE, last, nnue, refusal, serialize, train

from nnue_forge.architecture.shapes import named
from nnue_forge.features.sets import parse_features
from nnue_forge.formats.files import read_net
from nnue_forge.nets.files import load

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def after_the_description(data):
    return data[:8] + data[12 + int.from_bytes(data[8:12], "little") :]


@pytest.mark.parametrize("kind", ["ckpt", "pt"])
@pytest.mark.parametrize(("commit", "arch"), [("ba499f2", "sf17"), ("9f72946", "sf19")])
def test_real_files_give_the_peers_own_net(shared, tmp_path, commit, arch, kind):
    def unpacked(suffix):
        return lzma.decompress((shared / "peer-checkpoints" / f"{commit}.{suffix}.xz").read_bytes())

    source = tmp_path / f"a.{kind}"
    source.write_bytes(unpacked(kind))
    for flags in (), ("--arch", arch):
        serialize(source, "a.nnue", *flags)
        written = (tmp_path / "a.nnue").read_bytes()
        assert after_the_description(written) == after_the_description(unpacked("nnue"))
    assert "not those of --arch sf18" in refusal(serialize, source, "b.nnue", "--arch", "sf18")
    assert "nnue-pytorch" in nnue("info", source) and "l1=16" in nnue("info", "a.nnue")

    assert "--resume-from-model" in refusal(train, SAMPLE, "--resume-from-checkpoint", source)
    flags = "--batch-size 256 --epoch-size 256 --max-epochs 1 --lr 1e-7 --validation-size 0"
    train(SAMPLE, "--resume-from-model", source, "--arch", arch, *flags.split())
    ours, theirs = read_net(last("logs", "last.nnue")), read_net(tmp_path / "a.nnue")
    assert abs(ours.arrays["ft"] - theirs.arrays["ft"]).max() <= 1


def theirs(inputs, first, middle, newer=False):
    """A state_dict with L1 16. `inputs` has the rows of each input tensor."""
    linear, fact = (".linear", "l1.factorized_linear") if newer else ("", "l1_fact")
    shapes = {f"input.{key}": (rows, 24) for key, rows in inputs.items()} | {"input.bias": (24,)}
    for name, (outputs, width) in {"l1": first, "l2": (32, middle), "output": (1, 32)}.items():
        shapes[f"layer_stacks.{name}{linear}.weight"] = 8 * outputs, width
        shapes[f"layer_stacks.{name}{linear}.bias"] = (8 * outputs,)
    shapes[f"layer_stacks.{fact}.weight"] = first
    generator = torch.Generator().manual_seed(0)
    return {
        "model._orig_mod." * newer + key: 0.1 * torch.randn(shape, generator=generator)
        for key, shape in shapes.items()
    }


@pytest.mark.parametrize(
    ("inputs", "first", "middle", "given", "expected"),
    [
        ({"weight": 23296}, (8, 32), 8, None, "sf14.1,l1=16"),
        ({"weight": 45824}, (16, 32), 16, None, "sf14,l1=16"),
        ({"weight": 49984}, (16, 32), 16, None, "sf14.1,features=HalfKA,l1=16,l2=16"),
        ({"weight": 41728}, (16, 32), 16, None, "sf14.1,features=HalfKP,l1=16,l2=16"),
        ({"weight": 22528}, (16, 16), 15, None, "sf15,l1=16"),
        ({"weight": 23296}, (16, 16), 30, "sf17", "sf17,l1=16"),
        ({"weight": 79856 + 23296}, (16, 16), 30, "sf18", "sf18,l1=16"),
        (
            {"weight": 24576, "virtual_weight": 768},
            *((32, 16), 62, "sf18", "sf18,features=HalfKAv2_hm,l1=16,l2=31"),
        ),
        (
            {"features.0.weight": 4560, "features.1.weight": 24576},
            *((32, 16), 62, "sf19"),
            "sf19,features=PP_3Wide+HalfKAv2_hm,l1=16,l2=31,layers=squared",
        ),
    ],
)
def test_every_era_is_read_and_scales_are_never_guessed(
    tmp_path, inputs, first, middle, given, expected
):
    state = theirs(inputs, first, middle, newer=bool(given))
    callbacks = collections.defaultdict(list, {shutil.Error: {"best": tmp_path}})
    torch.save({"state_dict": state, "callbacks": callbacks}, "a.ckpt")
    if given:
        for command in (serialize, "a.ckpt", "a.nnue"), (nnue, "info", "a.ckpt"):
            assert "give --arch" in refusal(*command)
    serialize("a.ckpt", "a.nnue", *(("--arch", given) if given else ()))
    assert read_net(tmp_path / "a.nnue").arch == named(expected)


@pytest.mark.parametrize("name", ["HalfKP", "HalfKA", "HalfKAv2"])
def test_virtual_rows_are_folded_by_the_rule_of_their_set(tmp_path, name):
    pieces = parse_features(name)[0].pieces
    state = theirs({"weight": pieces.rows + (704 if name == "HalfKP" else 768)}, (16, 32), 16)
    torch.save({"state_dict": state}, "a.ckpt")
    real, virtual = state["input.weight"].split(pieces.rows)
    model = load(tmp_path / "a.ckpt").model
    folded = torch.cat([model.weights[k] + model.shared(k) for k in ("ft", "psqt")], dim=-1)
    for king, row in (0, 9), (5, pieces.group_rows - 59), (5, pieces.group_rows - 1), (63, 600):
        expected = real[king * pieces.rows // 64 + pieces.spare_row + row]
        if name == "HalfKP":
            expected = expected + virtual[king] + virtual[64 + row]
        else:
            enemy_king = name == "HalfKAv2" and row >= 640 and row - 640 != king
            expected = expected + virtual[row + 64 * enemy_king]
        torch.testing.assert_close(folded[king, row], expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s.pop("input.bias"), "missing"),
        (lambda s: s.update({"input.weight": torch.zeros(60144, 24)}), "60,144 rows"),
        (lambda s: s.update({"input.weight": torch.zeros(22528, 25)}), "do not fit"),
        (lambda s: s.update({"input.weight": torch.zeros(1).expand(22528, 10**6)}), "larger"),
        (lambda s: s.update({"layer_stacks.l2.weight": torch.zeros(256, 9)}), "no known design"),
    ],
)
def test_misshapen_files_get_one_line(change, cause):
    state = theirs({"weight": 22528}, (16, 16), 30)
    change(state)
    torch.save({"state_dict": state}, "a.ckpt")
    message = refusal(serialize, "a.ckpt", "a.nnue")
    assert "a.ckpt" in message and cause in message


@pytest.mark.parametrize(
    "call",
    [(open, ("ran", "w")), (exec, ("open('ran', 'w')",)), (subprocess.run, (["touch", "ran"],))],
)
def test_a_pickle_that_names_a_callable_is_read_inertly(tmp_path, call):
    class Runs:
        def __reduce__(self):
            return call

    torch.save({"state_dict": theirs({"weight": 22528}, (16, 16), 30), "x": Runs()}, "a.ckpt")
    assert "sf17,l1=16" in serialize("a.ckpt", "a.nnue")
    assert not (tmp_path / "ran").exists()
