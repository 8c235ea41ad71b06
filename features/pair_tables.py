"""The listed sets as tables, with which a device finds their rows.

A piece is 64 * code + square, as a perspective sees it; the code is a Kind, plus 8 for an enemy.
"""

from typing import NamedTuple

import chess
import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.features.sets import Features

PIECES = 16 * 64


class PairTables(NamedTuple):
    """Two pieces activate their row if they have one, and nothing stands between them."""

    partners: NDArray[np.int64]  # [set, piece]: a bit for each square with which it has any row
    between: NDArray[np.int64]  # [set, square, square]: the squares that have to be empty
    rows: NDArray[np.int32]  # [set, piece, piece], or -1


def pair_tables(features: Features) -> PairTables:
    lines = np.array([[chess.between(a, b) for b in range(64)] for a in range(64)], np.uint64)
    rows, between = [], []
    for part, place in features.listed.items():
        own = native.pair_rows(part.name).view(np.int32).reshape(PIECES, PIECES)
        rows.append(np.where(own < 0, own, own + place.start))
        between.append(lines if part.kind == "threats" else np.zeros_like(lines))
    squares = (np.stack(rows) >= 0).reshape(len(rows), PIECES, -1, 64).any(2)
    partners = np.packbits(squares, axis=-1, bitorder="little").view(np.int64)
    return PairTables(partners, np.stack(between).view(np.int64), np.stack(rows))
