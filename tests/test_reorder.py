"""--ft-optimize and --ft-perm."""

import itertools
import re

import numpy as np
import pytest
import torch
from helpers import SAMPLE, VECTORS, nnue, refusal, serialize

from nnue_forge import native
from nnue_forge.architecture.shapes import named
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.formats.files import read_net
from nnue_forge.nets import files
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.nets.reorder import zero_bits, zero_share

FENS = VECTORS / "positions.fen"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_the_search_finds_planted_groups_with_any_number_of_threads():
    rng = np.random.default_rng(0)
    group_of = rng.permutation(np.arange(64) // 4)
    zeros = (rng.random((16, 4096)) < 0.5)[group_of] | (rng.random((64, 4096)) < 0.3)
    bits = np.packbits(zeros, axis=1).view(np.uint64)
    order = native.group_neurons(bits, 200, 1)
    assert order == native.group_neurons(bits, 200, 3) and sorted(order) == list(range(64))
    assert (np.ptp(group_of[order].reshape(-1, 4), axis=1) == 0).all()


def test_the_search_reaches_the_best_of_all_groupings_of_eight():
    bits = np.packbits(np.random.default_rng(1).random((8, 640)) < 0.7, axis=1).view(np.uint64)
    halves = [[*four, *set(range(8)) - set(four)] for four in itertools.combinations(range(8), 4)]
    found = zero_share(bits[native.group_neurons(bits, 400, 1)])
    assert found == max(zero_share(bits[order]) for order in halves)


def test_the_official_net_gets_sparser_and_its_engine_sees_no_change(official, stockfish, tmp_path):
    flags = "--ft_optimize", "--ft_optimize_data", SAMPLE, "--ft_optimize_count", 5000
    before, after = map(float, re.findall(r"([\d.]+)%", serialize(official, "a.nnue", *flags)))
    assert after > before + 3
    raw = [nnue("eval", net, "--fens", FENS, "--raw") for net in (official, "a.nnue")]
    assert raw[0] == raw[1] and "OK" in nnue("verify", "a.nnue", "--engine", stockfish)

    samples, model = sample_positions(512), files.load(tmp_path / "a.nnue").model
    with torch.no_grad():
        x = model.inputs(model.transform(Batch.of(samples, model.arch.features))[0])
    share = zero_share(zero_bits(read_net(tmp_path / "a.nnue"), samples))
    assert share == pytest.approx((x.reshape(-1, 4) == 0).all(1).float().mean().item())


@pytest.mark.parametrize("arch", ["sf12,l1=32", "sf19,l1=32"])
def test_a_given_order_moves_every_wide_array(tmp_path, arch):
    model = fresh_model(named(arch), True, 0)
    for weight in model.tensors().values():
        weight += 0.05 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    files.save(files.Stored(model, ""), tmp_path / "a.pt")
    order = np.random.default_rng(0).permutation(model.arch.neurons)
    np.save("order.npy", order)
    serialize("a.pt", "a.nnue")
    serialize("a.pt", "b.nnue", "--ft-perm", "order.npy")
    old, new = (read_net(tmp_path / name).arrays["ft"] for name in ("a.nnue", "b.nnue"))
    assert np.array_equal(new[..., : len(order)], old[..., order])
    assert nnue("eval", "a.nnue", "--fens", FENS) == nnue("eval", "b.nnue", "--fens", FENS)


def test_bad_requests(small_run, tmp_path):
    np.save("twice.npy", np.zeros(64, int))
    np.save("objects.npy", np.array([print], object))
    np.save("good.npy", np.arange(64))
    for flags, cause in {
        "a.nnue --ft-optimize": "go together",
        "a.nnue --ft-optimize --ft-optimize-data none.binpack": "none.binpack",
        f"a.nnue --ft-optimize --ft-optimize-data {SAMPLE} --ft-optimize-count 0": "within",
        "a.nnue --ft-perm twice.npy": "0 to 63 once",
        "a.nnue --ft-perm objects.npy": "objects.npy: not a NumPy",
        "a.ckpt --ft-perm good.npy": "a run cannot change",
    }.items():
        assert cause in refusal(serialize, small_run / "last.ckpt", *flags.split())
    assert not list(tmp_path.glob("a.*"))
