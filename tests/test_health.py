"""A net's picture, and its health figures."""

import chess
import numpy as np
import pytest
import torch
from helpers import nnue, refusal, samples_of
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nnue_forge.architecture.shapes import named
from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.backends.step import Step
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.features.sets import HALFKA_V2_HM
from nnue_forge.formats.net import Net
from nnue_forge.nets import files
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.nets.health import health
from nnue_forge.plot.listed import sizes_by_pieces
from nnue_forge.plot.net import mosaic
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings.loss import LossSettings


def test_planted_faults_are_counted():
    model = fresh_model(named("sf17,l1=32"), True, 0)
    weights = model.tensors()
    weights["ft_bias"][0] = 0.5
    weights["ft_bias"][0, :3] = -9
    weights["ft_bias"][0, [5, 16 + 5, 6]] = 9  # only one of these products is stuck
    weights["fc1_bias"][:] = 0.5
    weights["fc1_bias"][2, :4] = -50
    weights["fc1"][:] = 0
    weights["fc2"][:2] = 127 * 127 / 9600
    found = health(model)
    assert (found.layers["transformer"].dead, found.layers["transformer"].stuck) == (3, 1)
    assert (found.layers["fc1"].dead, found.layers["fc1"].stuck) == (4, 0)
    assert found.at_limit == {"fc0": 0, "fc1": 0, "fc2": 0.25}


def test_the_first_layer_of_a_net_without_the_product_lives_through_the_first_steps():
    model = fresh_model(named("sf14.1,l1=256"), True, 1)
    backend = CpuBackend(model, Loss(LossSettings(), model.device))
    for taken, samples in enumerate(sample_positions(20480).reshape(40, -1)):
        backend.step(Batch.of(samples, model.arch.features), Step.adamw(taken, 1e-3))
    assert health(model).figures()["dead_fc0"] < 0.1


def test_the_official_net_has_the_known_gap_between_float_and_integers(official):
    figures = health(files.load(official).model).figures()
    assert 4 < figures["float_gap_mean"] < 19 and figures["dead_transformer"] < 0.05


def test_a_run_logs_its_health(small_run):
    events = EventAccumulator(str(small_run.parent)).Reload()
    expected = health(files.load(small_run / "last.ckpt").model).figures()
    for name, value in expected.items():
        latest = events.Scalars(f"health/{name}")[-1]
        assert (latest.step, latest.value) == (30, pytest.approx(value, rel=1e-4))


def test_a_weight_lies_on_its_square_of_its_kings_board():
    values = np.zeros((32, 704), np.float32)
    values[31, 64 * 2 + chess.B3] = 1  # the king on e1, an own knight
    assert np.argwhere(mosaic(HALFKA_V2_HM.pieces, values, 2)).tolist() == [[2, 1]]


def test_threats_and_pawn_pairs_lie_on_the_squares_of_their_pieces():
    net = Net.blank(named("sf19,l1=16"), "")
    # A knight on c3 attacks a pawn on d5, and a pawn on e3 is that one's neighbour.
    batch = Batch.of(samples_of(["7k/8/8/3p4/8/2N1P3/8/K7 w - -"]), net.arch.features)
    rows, starts = batch.listed_rows()
    net.arrays["listed"][:] = 0  # a blank net's arrays are uninitialized
    net.arrays["listed"][rows[: starts[1]]] = 5
    sizes = sizes_by_pieces(net)
    knight, pawn, enemy_pawn = chess.KNIGHT, chess.PAWN, 8 + chess.PAWN
    assert np.argwhere(sizes["threats"] == 5).tolist() == [[knight, chess.C3, enemy_pawn, chess.D5]]
    assert np.argwhere(sizes["pairs"] == 5).tolist() == [[pawn, chess.E3, enemy_pawn, chess.D5]]


@pytest.mark.parametrize("arch", ["sf12,l1=16", "sf19,l1=16", "sf18,l1=16,features=PP_3Wide"])
def test_every_kind_of_net_is_drawn(tmp_path, arch):
    with torch.no_grad():
        files.save(files.Stored(fresh_model(named(arch), True, 0), ""), tmp_path / "$a.pt")
    nnue("plot", tmp_path / "$a.pt", "-o", tmp_path / "a.png")
    assert imread(tmp_path / "a.png").std() > 0.05
    assert "of its own" in refusal(nnue, "plot", tmp_path / "$a.pt", tmp_path)
