"""The part of a net's picture that shows its threats and pawn pairs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from numpy.typing import NDArray

from nnue_forge.features.pair_tables import pair_tables
from nnue_forge.formats.net import Net

Sizes = NDArray[np.float32]
_ENEMY, _PAWN = 8, 1  # as in the codes of pair_tables.py
_CODES = [side + kind for side in (0, _ENEMY) for kind in range(1, 7)]
_LETTERS = "PNBRQKpnbrqk"


def row_sizes(rows: NDArray[np.integer]) -> Sizes:
    """The root mean square of each row's weights."""
    return np.sqrt((rows.astype(np.float32) ** 2).mean(-1))


def sizes_by_pieces(net: Net) -> dict[str, Sizes]:
    """For "threats" and "pairs", as [piece, square, other piece, its square]: the root mean square
    of the row that the two activate. It is NaN where no position has such a row."""
    features, weights = net.arch.features, net.arrays["listed"]
    stretches = net.arch.arrays["listed"].stretches()
    sizes = np.concatenate([row_sizes(weights[rows]) for rows in stretches])
    sizes[features.native.live() == 0] = np.nan
    return {
        part.kind: np.where(rows < 0, np.nan, sizes[rows]).reshape(16, 64, 16, 64)
        for part, rows in zip(features.listed, pair_tables(features).rows, strict=True)
    }


def _mean(sizes: Sizes, axes: tuple[int, ...]) -> np.ma.MaskedArray:
    return np.ma.masked_invalid(sizes).mean(axes)


def _show(axes: Axes, image: np.ma.MaskedArray, title: str, columns: str, rows: str) -> None:
    """`columns` and `rows` have a letter for each."""
    shown = axes.imshow(image, "viridis", origin="lower", aspect="auto")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0, labelsize=8)
    axes.set_title(title, fontsize=10)
    axes.figure.colorbar(shown, ax=axes, shrink=0.8)


def _board(axes: Axes, by_square: np.ma.MaskedArray, title: str) -> None:
    _show(axes, by_square.reshape(8, 8), title, "abcdefgh", "12345678")


def draw_threats(figure: SubFigure, sizes: Sizes) -> None:
    figure.suptitle(
        "Threats: root mean square of a row's integer weights. Own pieces are capitals."
    )
    by_pieces, *boards = figure.subplots(1, 5)
    kinds = _mean(sizes, (1, 3))[np.ix_(_CODES, _CODES)]
    _show(by_pieces, kinds, "attacker (row) and its target (column)", _LETTERS, _LETTERS)
    own, enemy = slice(_ENEMY), slice(_ENEMY, None)
    for axes, (title, attacker, target) in zip(
        boards,
        (
            ("own piece attacks an enemy on", own, enemy),
            ("enemy attacks an own piece on", enemy, own),
            ("own piece defends one on", own, own),
            ("enemy defends one on", enemy, enemy),
        ),
        strict=True,
    ):
        _board(axes, _mean(sizes[attacker, :, target], (0, 1, 2)), title)


def draw_pairs(figure: SubFigure, sizes: Sizes) -> None:
    figure.suptitle("Pawn pairs: root mean square of a row's integer weights.")
    sizes = np.fmax(sizes, sizes.transpose(2, 3, 0, 1))  # a pair is listed from its lower square
    own, enemy = _PAWN, _ENEMY + _PAWN
    files, ranks = np.arange(64) % 8, np.arange(64) // 8
    pairs = ("own", own, "own", own), ("own", own, "enemy", enemy), ("enemy", enemy, "enemy", enemy)
    for (board, offsets), (name, pawn, other_name, other) in zip(
        figure.subplots(1, 6).reshape(3, 2), pairs, strict=True
    ):
        pair = sizes[pawn, :, other]
        _board(board, _mean(pair, (1,)), f"{name} pawn, with any {other_name} one")
        right, ahead = files - files[:, None], ranks - ranks[:, None]
        image = np.ma.zeros((11, 3))
        for rank, file in np.ndindex(image.shape):
            image[rank, file] = _mean(pair[(ahead == rank - 5) & (right == file - 1)], (0,))
        _show(offsets, image, "the same, by where the other stands", "←·→", "54321012345")
        offsets.set_ylabel("ranks behind, ranks ahead", fontsize=8)


PANELS = {"threats": draw_threats, "pairs": draw_pairs}
