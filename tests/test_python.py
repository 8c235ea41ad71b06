"""nnue_forge.load, against a real engine's recorded outputs."""

import chess
import pytest
from helpers import VECTORS

import nnue_forge


def test_fens_and_boards_are_evaluated_in_the_order_given(official):
    lines = (VECTORS / "sf15.1-official.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines if line[0] != "#"]
    expected = [int((int(psqt) + int(positional)) / 16) for _, psqt, positional in rows]
    net = nnue_forge.load(str(official))
    assert net.evaluate(row[0] for row in rows) == expected
    assert net.evaluate([chess.Board(row[0]) for row in rows]) == expected
    assert (net.evaluate(rows[5][0]), net.evaluate([])) == (expected[5], [])
    with pytest.raises(nnue_forge.InputError, match="position 1"):
        net.evaluate([rows[0][0], "rubbish"])


def test_changes_to_the_module_are_evaluated_and_saved(small_run, tmp_path):
    net, board = nnue_forge.load(small_run / "last.ckpt"), chess.Board()
    before = net.evaluate(board)
    net.module.weights["fc2_bias"].data += 1
    assert net.evaluate(board) == pytest.approx(before + 600, abs=1)
    assert nnue_forge.load(net.save(str(tmp_path / "a.nnue"))).evaluate(board) == net.evaluate(
        board
    )
    with pytest.raises(nnue_forge.InputError, match="force"):
        net.save(small_run / "last.ckpt")
