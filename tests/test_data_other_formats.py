"""Other trainers' formats, against python-chess."""

import json
import random

import chess
import numpy as np
import pytest
import torch
from data_helpers import (
    Game,
    as_bullet_text,
    as_bulletformat,
    as_marlinformat,
    as_viriformat,
    played,
    read_plain,
)
from helpers import DATA, SAMPLE, SMALL_RUN, last, nnue, plain_text, refusal, train

from nnue_forge import native
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.files import identify, open_file
from nnue_forge.data_loader.filters import Filters
from nnue_forge.datatools.convert import convert, head
from nnue_forge.formats.checkpoint import read_checkpoint
from nnue_forge.support.errors import InputError

GAMES = list(played(seed=1, games=40))
VIRI, BULLET = (b"".join(map(encode, GAMES)) for encode in (as_viriformat, as_bulletformat))
MARLIN, TEXT = (b"".join(map(encode, GAMES)) for encode in (as_marlinformat, as_bullet_text))
MIXED = list(played(seed=2, games=30, chess960=True))
RECORDS = [record for game in GAMES for record in game.records()]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def decoded(folder, name, content):
    (folder / name).write_bytes(content)
    convert(folder / name, folder / "out.plain", force=True)
    return read_plain(folder / "out.plain")


@pytest.mark.parametrize("name", ["a.vf", "a.VIRI", "a.binpack", "a.bin"])
def test_viriformat_under_any_of_its_names(tmp_path, name):
    assert decoded(tmp_path, name, VIRI) == RECORDS


def test_the_games_have_every_special_move():
    kinds = {
        (board.is_castling(move), board.is_en_passant(move), bool(move.promotion), board.turn)
        for game in GAMES
        for board, move, _ in game.steps()
    }
    assert len(kinds) == 8


@pytest.mark.parametrize("name", ["a.bullet", "a.bf", "a.data", "a.bin"])
def test_bulletformat_under_any_of_its_names(tmp_path, name):
    boards = ((b if b.turn else b.mirror()).board_fen() for g in GAMES for b, *_ in g.steps())
    expected = [
        (f"{board} w - - 0 1", "a1a1", record[2], 0, record[4])
        for board, record in zip(boards, RECORDS, strict=True)
    ]
    assert decoded(tmp_path, name, BULLET) == expected


def test_chess960_games_keep_their_positions(tmp_path):
    games = [g for g in played(seed=2, games=60, chess960=True) if g.start.chess960]
    assert sum(b.is_castling(move) for game in games for b, move, _ in game.steps()) > 10
    (tmp_path / "a.vf").write_bytes(b"".join(map(as_viriformat, games)))
    convert(tmp_path / "a.vf", tmp_path / "a.binpack")
    convert(tmp_path / "a.binpack", tmp_path / "a.plain")

    def essence(records):
        return [(*fen.split()[:2], *labels) for fen, _, *labels in records]

    expected = essence(record for game in games for record in game.records())
    assert essence(read_plain(tmp_path / "a.plain")) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, MARLIN) for name in ("a.marlin", "a.bin", "a.data")),
        *((name, TEXT) for name in ("a.txt", "a.plain")),
        ("a.TXT", b"\xef\xbb\xbf\r\n" + TEXT.replace(b"\n", b" \r\n\r\n").replace(b" | ", b"|")),
        ("a.txt", TEXT.replace(b"\n", b"\r").rstrip()),
    ],
    ids=range(7),
)
def test_marlinformat_and_bullets_text(tmp_path, name, content):
    assert decoded(tmp_path, name, content) == [(r[0], "a1a1", *r[2:]) for r in RECORDS]


def test_bullets_text_is_cut_only_between_lines(tmp_path):
    (tmp_path / "a.txt").write_bytes(TEXT * 9)
    assert len(open_file(tmp_path / "a.txt").chunks) > 1
    assert f"OK, {9 * len(RECORDS):,} positions" in nnue("data", "check", "a.txt")


def test_files_that_other_programs_wrote(tmp_path):
    marlin, text, misnamed = (
        (DATA / "cases" / name).read_bytes()
        for name in ("marlin.bin", "pipe-text.txt", "text-as-binary.data")
    )
    records = decoded(tmp_path, "a.txt", text)
    assert [record[2] for record in records] == [-19, 51, -20, 191, -167]
    for name in "a.bin", "a.data":
        assert decoded(tmp_path, name, marlin)[:5] == records
    with pytest.raises(InputError, match="this is text"):
        decoded(tmp_path, "a.data", misnamed)


def test_content_that_fits_two_formats_is_never_guessed(tmp_path):
    game = Game(chess.Board("4k3/8/8/8/8/8/4P3/4K3 w"), [chess.Move.from_uci("e2e3")], [64], 1)
    both = as_bulletformat(game) * 4  # a score of 64 also reads as "no en passant square"
    with pytest.raises(InputError, match=r"could be bulletformat .* or marlinformat"):
        decoded(tmp_path, "a.data", both)
    assert decoded(tmp_path, "a.bullet", both)[0][2] == 64
    assert decoded(tmp_path, "a.marlin", both)[0][2] == 4
    for name, content in ("a.bullet", MARLIN), ("a.marlin", VIRI), ("a.vf", BULLET):
        with pytest.raises(InputError, match="give it that extension"):
            decoded(tmp_path, name, content)


@pytest.mark.parametrize(
    "command", ["convert a.vf", "interleave a.vf -o", "head a.vf --positions 1e9 -o"]
)
@pytest.mark.parametrize(
    ("name", "encode"),
    [("b.vf", as_viriformat), ("b.bullet", as_bulletformat), ("b.marlin", as_marlinformat)],
)
def test_written_bytes_are_the_specifications_in_chess960_too(tmp_path, command, name, encode):
    (tmp_path / "a.vf").write_bytes(b"".join(map(as_viriformat, MIXED)))
    nnue("data", *command.split(), name)
    assert (tmp_path / name).read_bytes() == b"".join(map(encode, MIXED))


@pytest.mark.parametrize("write_fen", [chess.Board.fen, chess.Board.shredder_fen])
def test_chess960_fens_and_castling_moves(tmp_path, write_fen):
    assert sum(b.chess960 and b.is_castling(m) for g in MIXED for b, m, _ in g.steps()) > 5
    inner_rooks = chess.Board("rr2k3/8/8/8/8/8/8/4K1RR w Gb - 0 1", chess960=True)
    castling = [chess.Move.from_uci(move) for move in ("e1g1", "e8b8")]
    games = [*MIXED, Game(inner_rooks, castling, [1, 2], 0)]
    for game in games:
        _, moves, scores, *_ = zip(*game.records(), strict=True)
        fen = write_fen(game.start)
        packed = native.pack_game(native.Format.viriformat, fen, moves, scores, game.result)
        assert packed[0] == as_viriformat(game)
    (tmp_path / "a.txt").write_bytes(b"".join(as_bullet_text(game, write_fen) for game in games))
    convert(tmp_path / "a.txt", tmp_path / "a.marlin")
    assert (tmp_path / "a.marlin").read_bytes() == b"".join(map(as_marlinformat, games))


def test_stockfishs_bin_is_known_whichever_position_it_starts_with(tmp_path):
    head(SAMPLE, tmp_path / "all.bin", 3000)
    records = (tmp_path / "all.bin").read_bytes()
    for start in range(0, len(records), 40):
        (path := tmp_path / f"{start}.bin").write_bytes(records[start : start + 400])
        assert identify(path).format == native.Format.bin


def test_what_a_format_cannot_hold(tmp_path):
    records = [r if i % 3 else (*r[:2], 32002, *r[3:]) for i, r in enumerate(RECORDS[:30])]
    (tmp_path / "a.plain").write_text(plain_text(records))
    convert(tmp_path / "a.plain", tmp_path / "a.vf")
    assert decoded(tmp_path, "b.vf", (tmp_path / "a.vf").read_bytes()) == records
    printed = nnue("data", "convert", "a.plain", "a.bullet")
    assert "Wrote 20 positions" in printed and "skip captures" in printed
    assert "no playable move" in refusal(nnue, "data", "convert", "a.bullet", "c.vf")


def short_games():
    """Start positions that are mostly zero words, with too few moves to tell where games end."""
    board = chess.Board("8/8/8/8/8/8/5k2/K7 w - - 0 1")
    moves = [chess.Move.from_uci(move) for move in ("a1a2", "f2f3")]
    return b"".join(as_viriformat(Game(board, moves[:n], [0] * n, -1)) for n in (0, 1, 2))


@pytest.mark.parametrize("seed", range(3))
def test_viriformat_is_cut_only_between_games(tmp_path, seed):
    rng = random.Random(seed)
    kinds = [(short_games(), 3)] + [(as_viriformat(g), len(g.moves)) for g in GAMES[: 5 * seed]]
    games = rng.choices(kinds, [30] + [1] * (len(kinds) - 1), k=25000)
    (tmp_path / "a.vf").write_bytes(b"".join(content for content, _ in games))
    file = open_file(tmp_path / "a.vf")
    assert len(file.chunks) > 2
    assert f"OK, {sum(count for _, count in games):,} positions" in nnue("data", "check", "a.vf")
    for _ in range(5):
        place = file.reader.chunk_near(rng.randrange(file.path.stat().st_size))
        assert len(native.all_samples(file.reader, place))


def test_viriformat_is_filtered_as_the_same_games_in_a_binpack(tmp_path):
    (tmp_path / "a.vf").write_bytes(VIRI)
    (tmp_path / "a.plain").write_text(plain_text(RECORDS))
    convert(tmp_path / "a.plain", tmp_path / "a.binpack")
    kept = []
    for name in "a.vf", "a.binpack":
        data = DataSet.open([name])
        data.chunks["fingerprint"] = 1  # the key of the draws
        kept += data.sift(data.chunks, data.calibrate(Filters(early_fen_skipping=9)).filter, 10**6)
    assert len(kept[0]) > 50 and np.array_equal(*kept)


def test_only_the_filters_that_can_apply_do_so_to_bulletformat(tmp_path):
    (tmp_path / "a.bf").write_bytes(BULLET)
    flags = "--early-fen-skipping", 30, "--no-piece-count-skipping", "-o", "a.plain", "--json"
    *notes, result = nnue("data", "filter", "a.bf", *flags).splitlines()
    assert "--wld-fen-skipping, --early-fen-skipping, --soft-early" in notes[0]
    quiet = sum(not board.is_check() for game in GAMES for board, *_ in game.steps())
    assert json.loads(result)["kept"] == quiet < len(RECORDS)


def test_training_reads_them_all_and_resumes_exactly(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.vf").write_bytes(VIRI * 70)
    (tmp_path / "data" / "a.bullet").write_bytes(BULLET * 10)
    (tmp_path / "data" / "a.marlin").write_bytes(MARLIN * 3)
    (tmp_path / "data" / "a.txt").write_bytes(TEXT * 3)
    run = "data", *SMALL_RUN, "--threads", 1, "--epoch-size", 2048, "--max-epochs"
    assert train(*run, 2, "--default-root-dir", "whole").count("cannot apply") == 1
    train(*run, 1, "--default-root-dir", "parts")
    train("--resume-from-checkpoint", last("parts"), "--max-epochs", 2)
    whole, parts = (read_checkpoint(last(root)).weights for root in ("whole", "parts"))
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
