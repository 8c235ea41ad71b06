"""Piece inputs: a row of weights for each group, kind of piece and square.

A perspective is one side's view of the board, moving upward. Its group is the bucket of its own
king, which the material may divide further. In memory a group has these planes of 64 rows: own and
enemy pawns, knights, bishops, rooks and queens, and then any for the kings.
"""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from nnue_forge.support.errors import InputError
from nnue_forge.support.validation import Within

Indices = NDArray[np.int64]

PIECE_VALUES = (126, 781, 825, 1276, 2538)  # pawn to queen, in Stockfish's internal units
KING_PLANE = 10
_SQUARES = np.arange(64)
# The part of its bucket that a perspective gets: with no rook or queen on the board, with some but
# no enemy queen, and with an enemy queen.
_PARTS = {"none": (0, 0, 0), "enemy_queen": (0, 0, 1), "heavy_pieces": (0, 1, 2)}


@dataclass(frozen=True)
class PieceSet:
    # The bucket for each square of the own king, from a1 by ranks; with a mirror, of its wing only.
    king_map: tuple[Annotated[int, Within(0, 63)], ...] = ()
    mirror: Literal["none", "a-d", "e-h"] = "none"  # the files that the own king is brought to
    kings: Literal["apart", "merged", "none"] = "apart"  # they have two planes, one, or none
    divided_by: Literal["none", "enemy_queen", "heavy_pieces"] = "none"
    black: Literal["flipped", "turned"] = "flipped"  # how Black's view comes to move upward
    weights: Literal["int16", "int8"] = "int16"
    # In a file: pawns of both sides first, or all the own pieces first.
    plane_order: Literal["by_side", "by_kind"] = "by_side"
    spare_row: bool = False  # in a file, each group begins with a row that is never active
    hash: Annotated[int, Within(0, 2**32 - 1)] = 0
    # Virtual rows, which all groups share in training: whether a fresh net has them,
    factoriser: bool = field(default=True, compare=False)
    king_rows: bool = field(default=False, compare=False)  # and one more for each group

    def __post_init__(self) -> None:
        squares = 64 if self.mirror == "none" else 32
        if len(self.king_map) not in (0, squares):
            raise InputError(
                f"with mirror = '{self.mirror}', 'king_map' needs {squares} entries,"
                f" not {len(self.king_map)}"
            )

    @property
    def name(self) -> str:
        return next((name for name, known in PIECE_SETS.items() if known == self), "Custom")

    @property
    def planes(self) -> int:
        return KING_PLANE + ("none", "merged", "apart").index(self.kings)

    @property
    def buckets(self) -> int:
        return max(self.king_map, default=0) + 1

    @property
    def groups(self) -> int:
        return self.buckets * (max(_PARTS[self.divided_by]) + 1)

    @property
    def group_rows(self) -> int:
        return 64 * self.planes

    @property
    def rows(self) -> int:
        """As a file has them."""
        return self.groups * (self.group_rows + self.spare_row)

    @property
    def black_flip(self) -> int:
        return 56 if self.black == "flipped" else 63

    def mirror_of_king(self) -> Indices:
        """For each square of the own king: 7 if the files are then reversed, else 0."""
        other_wing = (_SQUARES % 8 < 4) == (self.mirror == "e-h")
        return np.where(other_wing & (self.mirror != "none"), 7, 0)

    def group_of_king(self) -> Indices:
        """[material, square of the own king], with the three kinds of material of _PARTS."""
        square = _SQUARES ^ self.mirror_of_king()
        entry = square if self.mirror == "none" else 4 * (square // 8) + square % 4
        bucket = np.array(self.king_map or [0] * 64)[entry]
        part = np.array(_PARTS[self.divided_by])[:, None]
        return (
            2 * bucket + part if self.divided_by == "enemy_queen" else bucket + self.buckets * part
        )

    def king_squares(self) -> list[list[int]]:
        """For each group, the squares on which it sees the own king."""
        groups, seen = self.group_of_king(), self.mirror_of_king() == 0
        return [_SQUARES[seen & (groups == g).any(0)].tolist() for g in range(self.groups)]

    def unshared_rows(self) -> NDArray[np.int32]:
        """The row of each group that gets no virtual row, or -1.

        Where the kings share a plane and the group fixes the own king's square, that is its row:
        the virtual row for that square belongs to the enemy king.
        """
        rows = [
            64 * KING_PLANE + squares[0] if self.kings == "merged" and len(squares) == 1 else -1
            for squares in self.king_squares()
        ]
        return np.array(rows, np.int32)

    def planes_of_file(self) -> list[int]:
        """The planes in the order of a file."""
        if self.plane_order == "by_kind":
            return list(range(self.planes))
        return [*range(0, self.planes, 2), *range(1, self.planes, 2)]

    def material(self) -> NDArray[np.int32]:
        """The value of each row's piece to the perspective, with which PSQT weights start."""
        planes = [sign * value for value in PIECE_VALUES for sign in (1, -1)] + [0, 0]
        return np.repeat(np.array(planes[: self.planes], dtype=np.int32), 64)


class _NoPieces(PieceSet):
    """Stands in where a net has only listed inputs."""

    planes = 0


NO_PIECES = _NoPieces(kings="none")

_HALF_KA = PieceSet(tuple(range(64)), plane_order="by_kind", spare_row=True, hash=0x5F134CB8)
_HALF_KA_V2 = replace(_HALF_KA, kings="merged", spare_row=False, hash=0x5F234CB8)
_FROM_H8 = tuple(reversed(range(32)))
_MIRRORED = replace(_HALF_KA_V2, king_map=_FROM_H8, mirror="e-h", hash=0x7F234CB8)
PIECE_SETS = {
    "HalfKP": replace(_HALF_KA, kings="none", black="turned", king_rows=True, hash=0x5D69D5B8),
    "HalfKA": _HALF_KA,
    "HalfKAv2": _HALF_KA_V2,
    "HalfKAv2_hm": _MIRRORED,
    "K32Q2": replace(_MIRRORED, divided_by="enemy_queen", weights="int8", hash=0x32B5E284),
    "K32H3": replace(_MIRRORED, divided_by="heavy_pieces", weights="int8", hash=0xAB005CEF),
    "Chess768": PieceSet(),
}
