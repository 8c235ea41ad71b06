"""Measures an engine's centipawn scale, where `eval` prints one value in both units."""

import re
from dataclasses import dataclass

import chess
import numpy as np

from nnue_forge.support.errors import InputError
from nnue_forge.uci.options import Options
from nnue_forge.uci.process import Engine
from nnue_forge.uci.units import KNOWN_UNITS, Units, count_material

MAX_MATERIAL = 78
MIN_CENTIPAWNS = 100  # rounding changes a smaller value by more than 0.5%
_BOTH_UNITS = re.compile(
    r"NNUE evaluation\s+([-+]?\d+) \(side to move, internal units\)\s+"
    r".*NNUE evaluation\s+([-+]?\d+\.\d\d) \(white side\)"
)
# From these squares no piece attacks a king on h1 or h8.
_WHITE_QUEEN_SQUARES = ("b1", "c1", "d1", "e1", "a2", "c2", "d2", "e2")
_BLACK_PIECES = (("r", 5, "a8"), ("n", 3, "b8"), ("p", 1, "a7"), ("p", 1, "b7"))


@dataclass(frozen=True)
class MeasuredUnits(Units):
    """A scale that no row of the table has, interpolated between the measured material counts."""

    materials: tuple[int, ...] = ()  # ascending
    pawns: tuple[float, ...] = ()  # the internal units of 100 centipawns at each of them

    @property
    def note(self) -> str:
        return "centipawns are converted at the scale that the engine's `eval` shows (--units)"

    def get_pawn_value(self, board: chess.Board) -> float:
        return float(np.interp(count_material(board), self.materials, self.pawns))


@dataclass(frozen=True)
class _Sample:
    board: chess.Board
    internal: int  # both are absolute values
    centipawns: int

    def matches(self, units: Units) -> bool:
        return abs(100 * self.internal / units.get_pawn_value(self.board) - self.centipawns) < 0.51


def _build_board(material: int) -> chess.Board:
    """Return an unbalanced position with this `material`, so that its evaluation is large."""
    board = chess.Board("7k/8/8/8/8/8/8/7K w - - 0 1")
    queen_count, remainder = divmod(material, 9)
    for square in _WHITE_QUEEN_SQUARES[:queen_count]:
        board.set_piece_at(chess.parse_square(square), chess.Piece.from_symbol("Q"))
    for symbol, points, square in _BLACK_PIECES:
        if remainder >= points:
            board.set_piece_at(chess.parse_square(square), chess.Piece.from_symbol(symbol))
            remainder -= points
    return board


def _collect_samples(engine: Engine, options: Options) -> list[_Sample]:
    boards = [_build_board(material) for material in range(1, MAX_MATERIAL + 1)]
    try:
        *answers, _ = engine.run_eval(options, boards).stdout.split("readyok")
    except InputError:  # `eval` is not part of UCI, and an engine may hang on it
        return []
    samples = [
        _Sample(board, abs(int(values[1])), abs(round(100 * float(values[2]))))
        for board, answer in zip(boards, answers, strict=False)
        if (values := _BOTH_UNITS.search(answer))
    ]
    return [sample for sample in samples if sample.centipawns >= MIN_CENTIPAWNS]


def measure_units(engine: Engine, options: Options) -> Units:
    """Return the units that `eval` shows, or those of the engine's name if it shows none.

    A row of the table that reproduces every sample is preferred, since it has no rounding error.
    """
    samples = _collect_samples(engine, options)
    for units in Units.of_engine(engine.name), *KNOWN_UNITS:
        if all(sample.matches(units) for sample in samples):
            return units
    return MeasuredUnits(
        materials=tuple(count_material(sample.board) for sample in samples),
        pawns=tuple(round(100 * sample.internal / sample.centipawns, 1) for sample in samples),
    )
