"""Feature indices against the engines' own, and against a python-chess version."""

import itertools
from dataclasses import replace

import chess
import numpy as np
import pytest
import torch
from helpers import CROWDED, GPU, VECTORS, field, random_games, samples_of

from nnue_forge.architecture.shapes import named
from nnue_forge.features import pieces, sets
from nnue_forge.features.batch import SAMPLE, Batch, pack
from nnue_forge.features.sets import Features
from nnue_forge.support.errors import InputError

PIECE_SETS = [part for name, part in pieces.PIECE_SETS.items() if name.startswith("Half")]
LISTED_SETS = list(sets.LISTED_SETS.values())
FENS = (VECTORS / "positions.fen").read_text().splitlines()
MANY_PAWNS = "4k3/1pppp3/1PPPPP2/1ppppp2/1PPPPP2/1ppppp2/1PPPPP2/4K3 b"
TARGETS = {
    "Full_Threats_18": ["PNR", "PNBRQK", "PNBRK", "PNBRK", "PNBRQK", "PNBR"],
    "Full_Threats_19": ["NR", "PNBRQ", "PNBR", "PNBR", "PNBRQ", ""],
}


def piece_rows(name, board, colour):
    king = board.king(colour)
    flip = 0 if colour else 63 if name == "HalfKP" else 56
    flip ^= 7 * (name == "HalfKAv2_hm" and chess.square_file(king) < 4)
    k = king ^ flip
    planes = [
        (2 * (p.piece_type - 1) + (p.color != colour), square ^ flip)
        for square, p in board.piece_map().items()
    ]
    if name == "HalfKP":
        return sorted(641 * k + 1 + 64 * plane + s for plane, s in planes if plane < 10)
    if name == "HalfKA":
        return sorted(769 * k + 1 + 64 * plane + s for plane, s in planes)
    bucket = 4 * (7 - k // 8) + 7 - k % 8 if name == "HalfKAv2_hm" else k
    return sorted(704 * bucket + 64 * min(10, plane) + s for plane, s in planes)


def numbered_threats(name):
    """Every (attacker, target, origin, destination) in the order of its row; White is ours."""
    rows = []
    for ours, kind in itertools.product((True, False), chess.PIECE_TYPES):
        attacker, moves = chess.Piece(kind, ours), []
        for square in range(8, 56) if kind == chess.PAWN else chess.SQUARES:
            board = chess.BaseBoard(None)
            board.set_piece_at(square, attacker)
            moves += [(square, to) for to in board.attacks(square)]
        letters = TARGETS[name][kind - 1]
        rows += [(attacker.symbol(), t, *m) for t in letters + letters.lower() for m in moves]
    return {key: row for row, key in enumerate(rows)}


THREATS = {name: numbered_threats(name) for name in TARGETS}


def listed_rows(name, board, colour):
    board = board if colour else board.mirror()
    if chess.square_file(board.king(chess.WHITE)) > 3:
        board = board.transform(chess.flip_horizontal)
    pieces = {square: piece.symbol() for square, piece in board.piece_map().items()}
    if name == "PP_3Wide":
        ids = sorted(s - 8 + 48 * (p == "p") for s, p in pieces.items() if p in "Pp")
        pairs = [(a, b) for a, b in itertools.combinations(ids, 2) if abs(a % 8 - b % 8) <= 1]
        return sorted(high * (high - 1) // 2 + low for low, high in pairs)
    attacks = [(pieces[a], pieces.get(b), a, b) for a in pieces for b in board.attacks(a)]
    return sorted(
        THREATS[name][attacker, target, a, b]
        for attacker, target, a, b in attacks
        if (attacker, target, a, b) in THREATS[name]
        if a > b or attacker.lower() != target.lower() or attacker + target in ("PP", "pp")
    )


def native_rows(part, fens, mirror="a-d"):
    """For each position, the rows of White and of Black, numbered as in a file."""
    features = Features((part,), mirror)
    buffer, places = pack(samples_of(fens), features)

    def get(name):
        return field(buffer, len(fens), name, features)

    def rows(index):
        if part in LISTED_SETS:
            start, end = get("listed_offsets")[index : index + 2]
            return sorted(get("listed")[start:end].tolist())
        perspective = get("perspectives")[index]
        planes = get("planes").reshape(-1, part.planes)[perspective]
        active = np.flatnonzero(np.unpackbits(planes.view(np.uint8), bitorder="little"))
        bucket = np.searchsorted(get("group_offsets"), perspective, "right") - 1
        assert part.unshared_rows()[bucket] in (-1, *active)
        return (part.rows // part.groups * bucket + part.spare_row + active).tolist()

    for fen, place in zip(fens, places, strict=True):
        board = chess.Board(fen)
        stack = np.searchsorted(get("stack_offsets"), place, "right") - 1
        assert stack == (len(board.piece_map()) - 1) // 4
        yield [rows(2 * place + (colour != board.turn)) for colour in chess.COLORS]


@pytest.mark.parametrize(
    ("name", "white", "black"),
    [
        ("HalfKP", [1295], [757]),
        ("HalfKAv2", [1420, 2050, 2110], [4340, 4870, 4922]),
        ("HalfKAv2_hm", [21131, 21765, 21817], [20532, 21062, 21114]),
    ],
)
def test_the_python_version_gives_known_rows(name, white, black):
    board = chess.Board("6k1/8/8/8/8/8/4P3/2K5 w - - 0 1")
    assert [piece_rows(name, board, colour) for colour in chess.COLORS] == [white, black]


@pytest.mark.parametrize("part", PIECE_SETS + LISTED_SETS, ids=lambda part: part.name)
def test_indices_equal_python_chess(part):
    fens = [*FENS[::2], *(record[0] for record in random_games(5, 2)), CROWDED, MANY_PAWNS]
    rows = listed_rows if part in LISTED_SETS else piece_rows
    live = Features((part,)).native.live()
    for fen, found in zip(fens, native_rows(part, fens), strict=True):
        assert found == [rows(part.name, chess.Board(fen), colour) for colour in chess.COLORS], fen
        assert part in PIECE_SETS or live[found[0] + found[1]].all()


@pytest.mark.parametrize("arch", ["sf18", "sf19", "sfnnv20"])
def test_indices_equal_the_engines(arch):
    features = named(arch).features
    parts = {part.kind: part for part in features.listed} | {"pieces": features.pieces}
    lines = (VECTORS / f"{arch}-features.tsv").read_text().splitlines()
    records = [line.split("\t") for line in lines if not line.startswith("#")]
    assert len(records) == 80 * len(parts)
    for fen, colour, part, rows in records:
        (found,) = native_rows(parts[part], [fen], features.listed_mirror)
        assert (" ".join(map(str, found[colour == "black"])) or "-") == rows


def test_the_counts_of_rows_and_of_live_rows_are_the_known_ones():
    live = [int(Features((part,)).native.live().sum()) for part in LISTED_SETS]
    assert [part.rows for part in LISTED_SETS] == [79856, 59808, 4560]
    assert live == [65194, 50416, 1488]
    assert [len(rows) for rows in next(native_rows(LISTED_SETS[0], [CROWDED]))] == [150, 150]


def test_a_sample_that_is_no_position_is_refused():
    with pytest.raises(InputError, match="sample 0"):
        pack(np.zeros(3, SAMPLE), named("sf19").features)


@pytest.mark.parametrize("arch", ["sf18", "sf19", "sfnnv20"])
def test_the_device_lists_the_rows_that_the_host_does(arch):
    pytest.importorskip("triton")
    from nnue_forge.backends.triton.pairs import Lister
    from nnue_forge.backends.triton.tiles import tiles_for

    fens = [*FENS, *(record[0] for record in random_games(5, 2)), CROWDED, MANY_PAWNS]
    features, device = named(arch).features, torch.device("cuda" if GPU else "cpu")
    lister = Lister(
        features, device, lambda k, grid, *a, **o: k[grid](*a, **o), tiles_for(named(arch))
    )
    bare = Batch.of(samples_of(fens), replace(features, host_lists=False)).to(device)
    whole, found = Batch.of(samples_of(fens), features), lister.lists(bare, None)
    assert torch.equal(whole.buffer[: len(bare.buffer)], bare.buffer.cpu())
    assert torch.equal(found.offsets.cpu(), whole["listed_offsets"]) and not lister.overflowed
    for start, end in itertools.pairwise(found.offsets.tolist()):
        assert sorted(found.entries[start:end].tolist()) == sorted(
            whole["listed"][start:end].tolist()
        )
    assert lister.lists(bare, 1000).offsets.max() == 1000 and lister.overflowed
