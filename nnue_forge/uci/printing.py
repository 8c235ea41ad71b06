"""Predicts what each Stockfish release prints for `eval`, from the net's raw outputs."""

import math

import chess

_PAWN_UNITS = dict.fromkeys(("12", "13", "14", "14.1", "15"), 208) | {"15.1": 361, "16": 328}
# From 17 on, the unit is a cubic in the material.
_UNIT_CURVES = {
    "17": (-37.45051876, 121.19101539, -132.78783573, 420.70576692),
    "17.1": (-13.50030198, 40.92780883, -36.82753545, 386.83004070),
    "18": (-72.32565836, 185.93832038, -144.58862193, 416.44950446),
    "19": (-142.72052667, 372.35176398, -340.71073572, 415.23490212),
}
KNOWN_RELEASES = {*_PAWN_UNITS, "16.1", *_UNIT_CURVES}
_WITHOUT_TABLE = ("12", "13")
_VALUES = dict(zip(chess.PIECE_TYPES, (208, 781, 825, 1276, 2538, 0), strict=True))
_POINTS = dict(zip(chess.PIECE_TYPES, (1, 3, 3, 5, 9, 0), strict=True))
LOPSIDED = 1051  # from this difference in material on, every release asks its small net


def _divide(a: int, b: int) -> int:
    return abs(a) // b * (-1 if a < 0 else 1)


def centipawns(release: str, value: int, board: chess.Board) -> int:
    """A value in internal units as the engine prints it, without the decimal point."""
    if release in _PAWN_UNITS:
        return int(f"{value / _PAWN_UNITS[release]:.2f}".replace(".", ""))
    if release == "16.1":
        return _divide(100 * value, 356)
    points = sum(_POINTS[piece.piece_type] for piece in board.piece_map().values())
    r = min(max(points, 17), 78) / 58
    c3, c2, c1, c0 = _UNIT_CURVES[release]
    exact = 100 * value / (((c3 * r + c2) * r + c1) * r + c0)
    return int(math.copysign(math.floor(abs(exact) + 0.5), exact))


def main_net_numbers(release: str, psqt: int, positional: int, board: chess.Board) -> list[int]:
    """The bucket table's row in use, and then the line "NNUE evaluation"."""
    terms = _divide(psqt, 16), _divide(positional, 16)
    value = sum(terms) if release in _UNIT_CURVES else _divide(psqt + positional, 16)
    row = [
        _divide(100 * term, _PAWN_UNITS[release])
        if release == "14"
        else centipawns(release, term, board)
        for term in (*terms, sum(terms))
        if release not in _WITHOUT_TABLE
    ]
    return [*row, centipawns(release, value if board.turn else -value, board)]


def small_net_numbers(release: str, psqt: int, positional: int, board: chess.Board) -> set[int]:
    """What "Final evaluation" may show; nothing if the small net does not decide it.

    The board's half-move clock has to be 0.
    """
    pieces = board.piece_map().values()
    lead = sum(_VALUES[p.piece_type] * (1 if p.color == board.turn else -1) for p in pieces)
    pawns = board.pawns.bit_count()
    officers = sum(_VALUES[p.piece_type] for p in pieces) - _VALUES[chess.PAWN] * pawns
    a, b = _divide(psqt, 16), _divide(positional, 16)
    if abs(lead) < LOPSIDED or max(abs(a), abs(b)) > 8000:  # beyond that, the engine may overflow
        return set()

    if release == "16.1":
        n = _divide(1000 * psqt + 1048 * positional, 16384)
        n -= _divide(n * (abs(psqt - positional) // 16 + abs(lead - n)), 32768)
        values = [_divide(200 * _divide(n * (915 + officers // 64 + 9 * pawns), 1024), 214)]
    else:
        least, damping, base, pawn, unit = {
            "17": (227, 18815, 73921, 553, 68104),
            "17.1": (236, 18000, 77777, 535, 77777),
            "18": (277, 18236, 77871, 534, 77871),
        }[release]
        n = _divide(125 * a + 131 * b, 128)
        if abs(n) < least or (release == "17" and n * a < 0):
            return set()
        n -= _divide(n * abs(a - b), damping)
        value = _divide(n * (base + pawn * pawns + officers), unit)
        coarse = 16 * _divide(value, 16)
        values = [coarse - 1, coarse + 1] if release == "17" else [value]  # by the position's hash
    return {centipawns(release, value if board.turn else -value, board) for value in values}
