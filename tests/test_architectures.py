"""Every row of the table against real engines' outputs, and shapes that no stock engine loads."""

import hashlib
import json
import random

import numpy as np
import pytest
import torch
from helpers import (
    CROWDED,
    ROOT,
    SAMPLE,
    VECTORS,
    last,
    nnue,
    refusal,
    samples_of,
    serialize,
    train,
)
from vectors import make_net, make_newest_net, make_threat_net

from nnue_forge import native
from nnue_forge.architecture.shapes import (
    DESIGNS,
    ShapeFlags,
    changed,
    choose,
    design_of,
    named,
    scales_of,
)
from nnue_forge.architecture.tables import presets, stockfish_presets
from nnue_forge.cli.info import table
from nnue_forge.data_loader.fens import read_fens
from nnue_forge.features.batch import Batch
from nnue_forge.features.stacks import number_of
from nnue_forge.formats.files import encode_net, read_net
from nnue_forge.formats.net import Net
from nnue_forge.formats.recognise import all_sums
from nnue_forge.nets import files
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.nets.fresh import fresh_model

RECORDED = [name for name in presets() if (VECTORS / f"{name}.tsv").exists()]
FENS = VECTORS / "positions.fen"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def assert_stacks_as_recorded(net):
    lines = (VECTORS / "sfnnv20-stacks.tsv").read_text().splitlines()
    fens, *columns = zip(*(line.split("\t") for line in lines if line[0] != "#"), strict=True)
    keys, stacks, values = np.array(columns, int)
    samples = samples_of(fens)
    batch, places = Batch.with_places(samples, net.arch.features)
    situations = native.stack_keys(samples.view(np.uint8)).view(np.uint16)
    assert len(fens) == 254 and (number_of(net.arch.stacks.key)[situations] == keys).all()
    assert (batch.stacks().numpy()[places] == stacks).all()
    assert (evaluate(net, samples).positional == values).all()


@pytest.mark.parametrize("arch", RECORDED)
def test_evaluation_equals_the_engines_and_conversion_keeps_every_byte(tmp_path, arch):
    if arch in make_threat_net.ARCHITECTURES:
        (tmp_path / "a.nnue").write_bytes(make_threat_net.make_net(arch))
    elif arch == "sfnnv20":
        (tmp_path / "a.nnue").write_bytes(make_newest_net.make_net())
    else:
        make_net.write_net(arch, tmp_path / "a.nnue")
    recorded = (VECTORS / f"{arch}.tsv").read_text()
    rows = "".join(line for line in recorded.splitlines(True) if not line.startswith("#"))
    assert nnue("eval", "a.nnue", "--fens", FENS, "--raw") == rows
    if arch == "sfnnv20":
        assert_stacks_as_recorded(read_net(tmp_path / "a.nnue"))
    serialize("a.nnue", "a.pt", "--arch", arch)
    serialize("a.pt", "b.nnue")
    assert hashlib.sha256((tmp_path / "b.nnue").read_bytes()).hexdigest() in recorded
    facts = json.loads(nnue("info", "b.nnue", "--json"))
    assert facts["arch"] == arch and facts["sha256"] in recorded


@pytest.mark.parametrize(
    "flags",
    [
        "--arch sfnnv20",
        *(f"--arch {arch} --l1 64" for arch in presets() if arch not in ("sfnnv20", "float-stack")),
        "--arch float-stack --l1 64 --epoch-size 18432",  # its first six steps change no digit
        "--features HalfKA^ --l1 48",
        "--features pp_3wide+HalfKAv2 --l1 64 --l2 9 --l3 20",
    ],
)
def test_a_short_run_learns_and_exports_what_it_trained(tmp_path, flags):
    length = "--batch-size 2048 --epoch-size 6144 --max-epochs 2 --validation-size 2000 --seed 1"
    output = train(SAMPLE, *f"{length} {flags} --lr 2e-3 --accelerator cpu --backend cpu".split())
    before, after = (float(part[:8]) for part in output.split(": val_loss ")[1:])
    assert after < before
    assert "--l1" in flags or "no stock Stockfish" not in output

    ((_, samples),) = read_fens(FENS)
    model = files.load(last("logs")).model
    given = model.arch if model.arch.file.format == "raw" else None
    net = read_net(last("logs", "last.nnue"), given)
    assert net.arch == model.arch and (net.arch.name in flags or "--l1" in flags)
    batch, places = Batch.with_places(samples, net.arch.features)
    with torch.no_grad():
        value = model(batch).value.numpy()[places]
    exact = evaluate(net, samples)
    units = net.arch.head.raw_units  # the engine rounds to these
    assert np.abs(600 * units * value - exact.psqt - exact.positional).max() < (1.5 if given else 3)
    if flags.split()[1] not in RECORDED:
        serialize(last("logs", "last.nnue"), "a.pt", *(("--arch", given.name) if given else ()))
        serialize("a.pt", "b.nnue")
        assert (tmp_path / "b.nnue").read_bytes() == last("logs", "last.nnue").read_bytes()


def test_a_custom_threat_run_resumes_exactly_on_crowded_positions(tmp_path):
    (tmp_path / "a.plain").write_text(
        f"fen {CROWDED} - - 0 1\nmove e8d7\nscore 9\nply 90\nresult 0\ne\n".replace("e8d7", "f7g8")
        * 3000
    )
    flags = "--arch sf18 --l1 32 --batch-size 512 --epoch-size 1024 --seed 1 --validation-size 0"
    data = "a.plain", "--validation-data", SAMPLE, "--no-smart-fen-skipping"
    train(*data, *flags.split(), "--max-epochs", 2, "--default-root-dir", "whole")
    train(*data, *flags.split(), "--max-epochs", 1)
    train("--resume-from-checkpoint", last("logs"), "--max-epochs", 2, "--num-workers", 3)
    assert last("logs", "last.nnue").read_bytes() == last("whole", "last.nnue").read_bytes()
    assert "a run that can go on" in nnue("info", last("logs"))
    assert "means sf18,l1=32, not sf18,l1=64" in refusal(
        train, "--resume-from-checkpoint", last("logs"), "--l1", 64
    )


@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("arch", ["sf15", "sf15.1"])
def test_sf15_and_its_successor_are_told_apart_in_a_fresh_net(tmp_path, arch, blank):
    model = fresh_model(named(arch), True, 0)
    model.weights["fc1"].data[..., 15 * (arch == "sf15.1") :] *= not blank
    files.save(files.Stored(model, "text"), tmp_path / "a.nnue")
    net = read_net(tmp_path / "a.nnue")
    assert (net.arch.name, net.description) == (arch, "text")
    assert (b"[architecture" in (tmp_path / "a.nnue").read_bytes()[:50]) == blank


def test_random_shapes_are_recognised_from_their_files(tmp_path):
    rng, sums, untagged = random.Random(0), list(all_sums()), 0
    for _ in range(25):
        base = rng.choice([arch for arch in stockfish_presets() if arch.engine.name == "Stockfish"])
        designs = [name for name in DESIGNS if name != "plain" or scales_of(base) == "127"]
        arch = changed(
            base,
            features=rng.choice([base.features, rng.choice(sums)]).name(),
            layers=rng.choice([design_of(base)] * 6 + designs),
            l1=16 * rng.randint(1, 3),
            l2=rng.randint(2, 127),
            l3=rng.randint(1, 128),
            compression=rng.choice([None, None, "none", "leb128"]),
        )
        assert named(arch.name) == arch
        draw = np.random.default_rng(0).integers
        arrays = {k: draw(-99, 99, a.shape, a.dtype) for k, a in arch.arrays.items()}
        (tmp_path / "a.nnue").write_bytes(encode_net(Net(arch, arrays, "")))
        net = read_net(tmp_path / "a.nnue")
        assert net.arch == arch and all(np.array_equal(net.arrays[k], arrays[k]) for k in arrays)
        untagged += (tmp_path / "a.nnue").read_bytes()[8:12] == bytes(4)
    assert untagged > 3


@pytest.mark.parametrize(
    ("arch", "flags", "expected"),
    [
        (None, ShapeFlags(), "sf17"),
        (None, ShapeFlags(l1=1024), "sf15.1"),
        (None, ShapeFlags("halfkp^"), "sf12"),
        (None, ShapeFlags("Full_Threats+HalfKAv2_hm^"), "sf18"),
        (None, ShapeFlags("HalfKAv2_hm^ + Full_Threats + PP_3Wide", 1024, 32, 32), "sf19"),
        (
            None,
            ShapeFlags("Full_Threats_19+HalfKAv2_hm"),
            "sf19,features=Full_Threats_19+HalfKAv2_hm",
        ),
        (None, ShapeFlags("Full_Threats+PP_3Wide+K32Q2^", 1024, 32), "sfnnv18"),
        (None, ShapeFlags("Full_Threats+PP_3Wide+K32H3^"), "sfnnv20"),
        ("sf19", ShapeFlags("^"), "sf19"),
        (None, ShapeFlags(l1=512), "sf17,l1=512"),
        ("SF17", ShapeFlags(l1=1536), "sf16"),
        ("sf18", ShapeFlags("Full_Threats", l2=31), "sf18,features=Full_Threats_18,l2=31"),
    ],
)
def test_flags_choose_a_row_or_change_it(arch, flags, expected):
    assert choose(arch, flags).name == expected


def test_flags_that_leave_the_threats_open_are_refused():
    assert "--arch" in refusal(train, SAMPLE, "--features", "Full_Threats+HalfKAv2_hm^", "--l2", 31)


def test_without_arch_a_file_and_the_flags_have_to_agree(small_run):
    for flags in ("--l3", 8), ("--features", "HalfKP"):
        assert "last.ckpt means" in refusal(serialize, small_run / "last.ckpt", "a.pt", *flags)


def test_compression_can_be_changed_and_the_result_says_who_loads_it(small_run, tmp_path):
    assert "no stock" in serialize(small_run / "last.nnue", "a.nnue", "--ft-compression", "none")
    assert b"LEB128" not in (tmp_path / "a.nnue").read_bytes()
    assert "as the small net" in serialize("a.nnue", "b.nnue", "--ft_compression=leb128")
    assert (tmp_path / "b.nnue").read_bytes() == (small_run / "last.nnue").read_bytes()


def test_a_net_with_the_hash_of_sf18_and_fewer_threats_is_named(tmp_path):
    files.save(files.Stored(fresh_model(named("sf18,l1=16"), True, 0), ""), tmp_path / "a.nnue")
    whole = (tmp_path / "a.nnue").read_bytes()
    (tmp_path / "a.nnue").write_bytes(whole[:1000] + whole[1000 + 16 * (79856 - 60144) :])
    assert "development version" in refusal(nnue, "info", "a.nnue")


@pytest.mark.parametrize("arch", ["sf18,l1=16", "sf18,l1=16,features=HalfKAv2_hm"])
def test_arch_does_not_rescale_a_net_that_reveals_its_scales(tmp_path, arch):
    files.save(files.Stored(fresh_model(named(arch), True, 0), ""), tmp_path / "a.nnue")
    assert "sf17 has no place for" in refusal(serialize, "a.nnue", "a.pt", "--arch", "sf17")


def test_arch_gives_the_scales_of_a_custom_net_without_threats(tmp_path):
    files.save(files.Stored(fresh_model(named("sf17,l1=16"), True, 0), ""), tmp_path / "a.nnue")
    assert "sf17,l1=16,scales=255" in serialize("a.nnue", "a.pt", "--arch", "sf18")


def test_the_manual_has_the_table():
    manual, printed = (ROOT / "docs" / "nets.md").read_text().replace("`", ""), nnue("info")
    for row in table():
        assert f"| {' | '.join(row)} |" in manual and all(cell in printed for cell in row)


@pytest.mark.parametrize("arch", ["sf19,l1=16", "sfnnv17,l1=16", "sfnnv18,l1=16", "sfnnv20,l1=16"])
def test_a_development_build_is_asked_for_its_net(tmp_path, arch):
    own = files.save(files.Stored(fresh_model(named(arch)), ""), tmp_path / "own.nnue")
    (tmp_path / "engine").write_text(
        "#!/bin/sh\nwhile read -r command name; do case $command in\n"
        "uci) echo 'id name Stockfish dev-20261109-26647279'; echo uciok;;\n"
        f"export_net) cp {own} $name;;\nesac; done\n"
    )
    (tmp_path / "engine").chmod(0o755)
    assert b"[architecture" not in own.read_bytes()[:99]
    assert f"Network:    {arch} (" in train(SAMPLE, "--engine", "./engine", "--max-epochs", 0)
