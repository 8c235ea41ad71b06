"""Opening books, and how games are judged and counted."""

import gzip
import math
import tracemalloc
import zipfile

import chess
import pytest

from nnue_forge.data_loader.walks import starting_positions
from nnue_forge.match.game import ADJUDICATION
from nnue_forge.match.results import PairCounts
from nnue_forge.match.rules import Game, Pair
from nnue_forge.match.settings import BUILT_IN_BOOK
from nnue_forge.support.errors import InputError
from nnue_forge.uci.book import Book
from nnue_forge.uci.outcome import by_the_laws

LINES = ["e4 e5 Nf3", "d4 d5", "Nf3 Nf6 c4"]
PGN = """[Event "one"]
[White "Réti"]

1. e4 {a remark} e5 (1... c5) 2. Nf3 *

[Event "two"]

1. d4 d5 1/2-1/2

[FEN "rnbqkbnr/pppppppp/8/8/8/5N2/PPPPPPPP/RNBQKB1R b KQkq - 1 1"]

1... Nf6 2. c4 *

[Event "the last again, by other moves"]

1. c4 Nf6 2. Nf3 *
"""


def after(moves):
    board = chess.Board()
    for move in moves.split():
        board.push_san(move)
    return board


def positions(path, seed=0):
    book = Book(path, seed)
    return [chess.Board(fen).epd() for i in range(book.at_most) if (fen := book.opening(i))]


def test_the_built_in_book_is_large_and_varied():
    lines = BUILT_IN_BOOK.read_text().splitlines()
    assert len({line.split()[0] for line in lines}) > 19_900
    assert all(chess.Board(line).is_valid() for line in lines[::20])
    first = [
        [book.opening(i) for i in range(5)] for book in map(Book, [BUILT_IN_BOOK] * 3, (0, 0, 1))
    ]
    assert first[0] == first[1] != first[2]


@pytest.mark.parametrize("name", ["a.epd", "a.PGN"])
def test_a_book_reads_the_same_however_it_was_saved(tmp_path, name):
    epd = "".join(f'{after(line).epd()} id "x";\n' for line in [*LINES, LINES[0]])
    text, path = PGN if name == "a.PGN" else epd, tmp_path / name
    path.write_text(text, "utf-8")
    clean = positions(path)
    assert sorted(clean) == sorted(after(line).epd() for line in LINES)
    for saved in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").encode("latin-1"),
        ("\n\n" + text.replace("\n\n", "\n \n\n").rstrip()).encode(),
    ):
        path.write_bytes(saved)
        assert positions(path) == clean
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
        archive.writestr(name, text)
    assert positions(tmp_path / f"{name}.gz") == positions(tmp_path / f"{name}.zip") == clean


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.epd", "", "empty"),
        ("a.epd", "# nothing\n", "no positions"),
        ("a.epd", f"{chess.STARTING_FEN}\nhello\n", "line 2"),
        ("a.epd", after("f3 e5 g4 Qh4").fen(), "position 1: the game is already over"),
        ("a.epd", "4k3/8/8/8/8/8/4R3/4K3 w - -", "1: "),
        ("a.pgn", "1. e4 Ke7 *\n", "game 1: illegal san: 'Ke7'"),
        ("a.pgn", '[Variant "Atomic"]\n\n1. e4 *\n', "standard chess"),
        ("a.pgn", "just some words\n", "no positions"),
        ("a.epd.zip", "PK", "not a zip file"),
    ],
)
def test_a_bad_book_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError) as caught:
        Book(tmp_path / name)
    assert str(caught.value).startswith(f"{tmp_path / name}: ") and cause in str(caught.value)


@pytest.mark.parametrize(
    ("board", "halves"),
    [
        (after("f3 e5 g4 Qh4"), 0),
        (after("Nf3 Nf6 Ng1 Ng8 Nf3 Nf6 Ng1"), None),
        (after("Nf3 Nf6 Ng1 Ng8 Nf3 Nf6 Ng1 Ng8"), 1),
        (chess.Board("7k/5Q2/6K1/8/8/8/8/8 b - - 3 70"), 1),
        (chess.Board("7k/8/6K1/8/8/8/8/B7 b - - 0 70"), 1),
        (chess.Board("7k/8/6K1/8/8/8/8/R7 b - - 99 70"), None),
        (chess.Board("7k/8/6K1/8/8/8/8/R7 b - - 100 70"), 1),
        (chess.Board("R6k/8/6K1/8/8/8/8/8 b - - 100 70"), 2),
    ],
)
def test_games_end_by_the_laws(board, halves):
    assert by_the_laws(board) == halves


def test_adjudication_needs_both_sides_to_agree():
    assert (
        ADJUDICATION.of([1200] * 8),
        ADJUDICATION.of([-1200] * 8),
        ADJUDICATION.of([0] * 80),
    ) == (2, 0, 1)
    for scores in [1200] * 7, [0] * 79, [1200, -1200] * 50, [1200, 0] * 50, [0, math.nan] * 50:
        assert ADJUDICATION.of(scores) is None


def test_a_repeated_pair_counts_once():
    def pair(opening, moves):
        return Pair(opening, (Game(2, moves, "normal", "end"), Game(1, moves, "normal", "end")))

    tally = PairCounts()
    tally.add(pair("start", "1. e4 e5 2. Nf3 Nc6 3. Bb5"))
    tally.add(pair("start", "1. e4 e5 2. Nf3 Nc6 3. Bb5"))
    tally.add(pair("after e4", "1... e5 2. Nf3 Nc6 3. Bb5"))
    assert (tally.counts, tally.losses_draws_wins) == ((0, 0, 0, 1, 0), [0, 1, 1])
    tally.add(pair("after d4", "1... d5 2. Nf3 Nc6 3. Bf4"))
    assert tally.counts == (0, 0, 0, 2, 0)


@pytest.mark.parametrize(
    ("name", "read_book"),
    [("a.epd.gz", Book), ("a.pgn.gz", Book), ("a.epd.gz", lambda path: starting_positions([path]))],
)
def test_oversized_book_is_rejected_in_constant_memory(tmp_path, monkeypatch, name, read_book):
    monkeypatch.setattr("nnue_forge.data_loader.fens.MAX_BOOK_BYTES", 32 << 20)
    member = gzip.compress(f"{chess.STARTING_FEN}\n".encode() * 20_000)
    (tmp_path / name).write_bytes(member * 40)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="under 32 MiB"):
            read_book(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
