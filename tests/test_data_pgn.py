import bz2
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile
from datetime import date

import chess
import chess.engine
import chess.pgn
import pytest
from data_helpers import as_viriformat, played, read_plain
from fsspec.compression import compr
from helpers import DATA, nnue, refusal

from nnue_forge.datatools.pgn import convert as pgn_convert
from nnue_forge.datatools.pgn import perspective
from nnue_forge.uci.units import Units

MATCH = """[Event "?"]
[White "Stockfish 15.1"]
[Black "Stockfish 16"]
[Result "1-0"]

1. e4 {book} e5 {book} 2. Qh5 {-0.50/10 0.1s} Nc6 {+1.00/9, 0.004s, n=100} 3. Bc4
Nf6 {-M2/20
0.3s} (3... g6 {+9.99/9} 4. Qf3) 4. Qxf7# {+M1/245 0s, White mates} 1-0

[White "a"]
[Black "b"]
[Result "0-1"]
[SetUp "1"]
[FEN "4k3/8/8/8/8/8/r7/4K3 b - - 3 40"]

40... Kd7 {+5.00/12} 41. Kd1 {-900.00/12} Kd6 {0.00/0} 0-1
"""
EXPECTED = [  # move, score, ply and result
    ("d1h5", -180, 2, 1),  # 361 to a pawn
    ("b8c6", 328, 3, -1),
    ("f1c4", 32002, 4, 1),
    ("g8f6", -31998, 5, -1),
    ("h5f7", 31999, 6, 1),
    ("e8d7", 1040, 79, 1),  # 208 to a pawn
    ("e1d1", -31507, 80, -1),
]


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, through=lambda command, *arguments: command(*arguments)):
        (tmp_path / "a.PGN").write_bytes(text if isinstance(text, bytes) else text.encode())
        run.output = through(nnue, "data", "convert", "a.PGN", "a.plain", "--force", *flags)
        return read_plain(tmp_path / "a.plain") if (tmp_path / "a.plain").exists() else None

    return run


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace('\n[White "a', '\n\ufeff[White "a'),
        lambda text: text.replace("\n", " \n\n\n"),
        lambda text: text.replace("\n\n", "\n").rstrip(),
        lambda text: re.sub(r"\[\w+", lambda tag: tag[0].lower(), text),
        lambda text: re.sub(r"\[Result.*\n", "", text),
        lambda text: text.replace("?", "Göteborg").encode("latin-1"),
    ],
)
def test_a_match_as_people_save_it(convert, change):
    records = convert(change(MATCH))
    assert [record[1:] for record in records] == EXPECTED
    assert records[5][0] == "4k3/8/8/8/8/8/r7/4K3 b - - 3 40"
    assert "Stockfish 16's" in convert.output and "208 units" in convert.output


def annotated(games):
    """python-chess writes [%eval], after the move that leads to each position."""
    text = ""
    for game in games:
        node = root = chess.pgn.Game.from_board(game.start)
        root.headers["Result"] = ("0-1", "1/2-1/2", "1-0")[game.result + 1]
        for move, score in zip(game.moves, game.scores, strict=True):
            node.set_eval(chess.engine.PovScore(chess.engine.Cp(score), chess.WHITE), depth=9)
            node = node.add_variation(move)
        text += root.accept(chess.pgn.StringExporter()) + "\n\n"
    return text


def test_eval_tags_are_whites_and_for_the_position_after_the_move(convert, monkeypatch):
    games = list(played(seed=7, games=30))
    expected = [record for game in games for record in game.records()]
    assert convert(annotated(games), "--units", 100) == expected
    monkeypatch.setattr(pgn_convert, "BYTES_FOR_A_PROCESS", 1)
    monkeypatch.setattr(pgn_convert, "TASK_BYTES", 5000)
    monkeypatch.setattr(pgn_convert, "usable_cores", lambda: 2)
    assert convert(annotated(games), "--units", 100) == expected


def test_chess960_castling_leads_to_the_right_position(convert):
    games = [game for game in played(seed=2, games=40, chess960=True) if game.start.chess960]
    boards = [record[0].split()[:2] for record in convert(annotated(games))]
    assert boards == [record[0].split()[:2] for game in games for record in game.records()]


def test_chess960_castling_survives_in_viriformat(convert, tmp_path):
    games = list(played(seed=2, games=12, chess960=True))
    convert(annotated(games))
    nnue("data", "convert", "a.PGN", "a.vf", "--units", 100)
    assert (tmp_path / "a.vf").read_bytes() == b"".join(map(as_viriformat, games))


THE_GAME = [62, -52, 25, -10, -42, -31998, 31999]
CASES = {
    "centipawn-comments.pgn": THE_GAME,
    "openbench-comments.pgn": THE_GAME,
    "keyvalue-comments.pgn": THE_GAME,
    "bare-comments.pgn": THE_GAME[:5],
    "packed-pgn.pgn.bz2": THE_GAME,
    "old-dev-name.pgn": THE_GAME,
    "fishtest-names.pgn": [111, -93, 44, -19, -74, -31998, 31999],
}


@pytest.mark.parametrize("name", CASES)
def test_dialects(name, tmp_path):
    nnue("data", "convert", DATA / "cases" / name, tmp_path / "a.plain")
    assert [record[2] for record in read_plain(tmp_path / "a.plain")] == CASES[name]


def test_a_mate_counts_as_the_games_other_comments_do(convert):
    for other, score in ("5/9", -31996), ("+0.05/9", -31998):
        assert convert(f"1. e4 {{-M2/9}} e5 {{{other}}} 0-1")[0][2] == score


@pytest.mark.parametrize(
    "comment", ["+0,31/12", "31", "-31 d12", "#3", "0.31 d=12", "depth 9, eval: -0.3", "(0.31)"]
)
def test_a_score_in_an_unknown_form_is_not_passed_over(convert, comment):
    convert(f"1. e4 {{+0.30/9}} e5 {{{comment}}} 1-0", through=refusal)
    assert f"{{{comment}}} looks like a score" in convert.output


@pytest.mark.parametrize(
    "comment", ["0.25s", "3-fold repetition", "50 moves rule", "1/2-1/2", "book, mb=+0+0+0+0+0,"]
)
def test_other_comments_are(convert, comment):
    assert len(convert(f"1. e4 {{+0.30/9}} e5 {{{comment}}} 1-0")) == 1


def zipped(content, names=("a.pgn",)):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return out.getvalue()


def zstd(content):
    with compr["zstd"](out := io.BytesIO(), mode="wb") as file:
        file.write(content)
    return out.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "XZ": lzma.compress,
    "zst": zstd,
    "zip": zipped,
}


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_pgn_whole_and_damaged(tmp_path, ending):
    source, target = tmp_path / f"a.pgn.{ending}", tmp_path / "a.plain"
    packed = PACKERS[ending](MATCH.encode())
    for damaged in packed[:-20], packed[:40] + bytes(30) + packed[70:], MATCH.encode(), b"":
        source.write_bytes(damaged)
        assert source.name in refusal(nnue, "data", "convert", source, target)
    source.write_bytes(packed)
    nnue("data", "convert", source, target)
    assert [record[1:] for record in read_plain(target)] == EXPECTED


def test_no_member_of_a_zip_is_passed_over(tmp_path):
    (source := tmp_path / "a.pgn.zip").write_bytes(zipped(MATCH, ["a.pgn", "b.pgn"]))
    assert "2 members" in refusal(nnue, "data", "convert", source, tmp_path / "a.plain")


def test_mates_in_eval_tags_count_moves(convert):
    text = "1. f3 {[%clk 0:01:00] [%eval #-3]} e5 {[%eval #-2]} 2. g4 {[%eval #-1]} Qh4# 0-1"
    assert [record[2:] for record in convert(text)] == [
        (31995, 1, 1),
        (-31996, 2, -1),
        (31999, 3, 1),
    ]


def test_games_whose_result_means_nothing_are_counted_and_left_out(convert):
    game = "1. e4 {+0.10/5} e5 {-0.10/5} "
    text = MATCH + "\n\n".join(
        [
            f'\n[Result "*"]\n{game}*',
            f'[Termination "time forfeit"]\n{game}1-0',
            f'[Variant "Atomic"]\n{game}1-0',
            f"{game}2. -- 1-0",
            "1. e4 {a draw, 1/2-1/2, is likely} e5 1/2-1/2",
            f"{game}2. Ke3 0-1",
            game,
        ]
    )
    assert len(convert(text, "--skip-damaged", "--json")) == len(EXPECTED)
    report = json.loads(convert.output.splitlines()[-1])
    assert report["games"] == 2 and list(report["left_out"].values()) == [2, 1, 2, 1, 1]


def make_scored_game(centipawns, for_white, ply_count=8):
    """White leads by `centipawns` throughout."""
    moves = ["e4", "e5", "Nf3", "Nc6", "Bb5", "a6", "Ba4", "Nf6"][:ply_count]
    signs = [1, 1 if for_white else -1] * 4
    plies = (f"{move} {{{signs[i] * centipawns / 100:+.2f}/9}}" for i, move in enumerate(moves))
    return f'[Result "1-0"]\n\n{" ".join(plies)} 1-0\n\n'


def get_scores(records):
    return [record[2] for record in records]


@pytest.mark.parametrize("flags", [(), ("--scores-for-white",)])
def test_perspective_is_detected_per_game_in_concatenated_files(convert, flags):
    text = make_scored_game(120, False) * 60 + make_scored_game(-90, True) * 9
    text += make_scored_game(300, False, ply_count=3)
    expected = [120, -120] * 240 + [-90, 90] * 36 + [300, -300, 300]
    assert get_scores(convert(text, "--units", 100, *flags)) == expected
    assert ("61 of them with the mover's" if flags else "9 of them with White's") in convert.output


def test_inconclusive_game_takes_the_perspective_of_its_neighbors(convert):
    games = [(10, False), (200, False), (20, False), (200, False), (30, False), (40, True)]
    games += [(200, True), (50, True), (200, True), (60, True)]
    records = convert("".join(make_scored_game(*game) for game in games), "--units", 100)
    expected = 10, 200, 20, 200, 200, 50, 200, 60
    assert get_scores(records) == [score for lead in expected for score in [lead, -lead] * 4]
    assert "2 whose scores could be the mover's or White's" in convert.output


def test_flag_decides_the_perspective_when_no_game_is_conclusive(convert, monkeypatch):
    monkeypatch.setattr(perspective, "MAX_PENDING_GAMES", 4)
    text = make_scored_game(30, True) * 11  # or two engines with contempt
    assert get_scores(convert(text, "--units", 100)) == [30] * 88
    assert get_scores(convert(text, "--units", 100, "--scores-for-white")) == [30, -30] * 44


def test_brief_disagreement_of_the_engines_does_not_invert_a_game(convert):
    text = make_scored_game(100, False).replace("e5 {-", "e5 {+")
    assert get_scores(convert(text, "--units", 100)) == [100, 100] + [100, -100] * 3


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (("23,14", "-31,20"), [-23, -31]),
        (("31", "-2"), [-31, -2]),
        (("0,0", "15,9"), [15]),
        (("1", "0.25"), [-100, 25]),
        (("-M2", "M3"), [31997, 31995]),
        (("\u22120.5", "#\u22121"), [50, -31998]),
    ],
)
def test_eval_tag_spellings(convert, values, expected):
    text = "1. e4 {{[%eval {}]}} e5 {{[%eval {}]}} 2. Nf3 1-0".format(*values)
    assert get_scores(convert(text, "--units", 100)) == expected


def test_minus_sign_in_another_encoding_is_an_error(convert):
    convert("1. e4 {+0.30/9} e5 {\u20130.30/9} 1-0".encode("cp1252"), through=refusal)
    assert "looks like a score" in convert.output


def make_tar(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize(
    ("source", "match_count"),
    [("games", 7), ("games/*.tar*", 4), ("games/**/*.pgn", 1), ("games/e.tgz", 2)],
)
def test_pgn_directory_glob_and_tar(tmp_path, source, match_count):
    pgn = MATCH.encode()
    members = {"x/1.pgn.bz2": bz2.compress(pgn), "2.PGN": pgn, "._2.pgn": pgn, "README": b"1. e9"}
    files = {
        "sub/a.pgn": pgn,
        "sub/a.pgn.gz": gzip.compress(pgn),
        "b.pgn": b"",
        "c.tar": make_tar(members),
        "d.tar.zst": zstd(make_tar(members)),
        "e.tgz": make_tar(members, "w:gz"),
        ".Trash-1000/f.pgn": pgn,
    }
    for name, content in files.items():
        (path := tmp_path / "games" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    nnue("data", "convert", source, "a.plain")
    assert [record[1:] for record in read_plain(tmp_path / "a.plain")] == EXPECTED * match_count


@pytest.mark.usefixtures("in_an_empty_folder")
def test_corrupt_tar_is_an_error(tmp_path):
    archive = make_tar({"1.pgn": MATCH.encode(), "2.pgn": MATCH.replace("Kd1", "Kd3").encode()})
    causes = {600: "unpacked", 1024: "truncated", 1100: "truncated", None: "a.tar/2.pgn: the game"}
    for length, cause in causes.items():
        (tmp_path / "a.tar").write_bytes(archive[:length])
        message = refusal(nnue, "data", "convert", "a.tar", "a.plain")
        assert "a.tar" in message and cause in message
    assert not (tmp_path / "a.plain").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MATCH.replace("Kd1", "Kd3"), "line 10: illegal san: 'Kd3'"),
        (MATCH.replace("4k3/8", "8/8"), "line 10: "),
        (MATCH.replace("r7/4K3", "8/r3K3"), "not to move is in check"),
        (MATCH.replace("} 0-1", "} 1-0"), "Result tag"),
        ("1. e4 {[%eval 25cp]} e5 1-0", "'25cp' in [%eval]"),
        ("1. e4 e5 1-0", "1 without evaluations"),
        ("some prose\n", "no finished game"),
        ("", "empty"),
        (MATCH.encode("utf-16"), "UTF-8"),
        (b"\x1f\x8b\x08\x00" + bytes(9), "gzip"),
        ("1. e4 {" + "long " * 10**6, "longer than 4 MiB"),
    ],
    ids=range(11),
)
def test_bad_pgn(convert, text, cause):
    assert convert(text, through=refusal) is None
    assert "a.PGN: " in convert.output and cause in convert.output


@pytest.mark.parametrize(
    ("name", "full_board", "bare_kings"),
    [  # From the formulas by which each release prints, with material 78 and 17.
        ("Stockfish 14.1", 208, 208),
        ("Stockfish 15", 208, 208),
        ("Stockfish 15.1", 361, 361),
        ("stockfish-16", 328, 328),
        ("Stockfish 16.1", 356, 356),
        ("Stockfish 17", 370, 391),
        ("sf_17.1", 378, 379),
        ("Stockfish 18", 382, 388),
        ("Fairy-Stockfish 17", 208, 208),
        ("Sfinx 17", 208, 208),
    ],
)
def test_a_pawn_in_each_engines_units(name, full_board, bare_kings):
    boards = chess.Board(), chess.Board("k7/8/8/8/8/8/8/K7 w - - 0 1")
    assert [Units.of_engine(name).score(100, board) for board in boards] == [full_board, bare_kings]


@pytest.mark.parametrize(
    ("name", "day", "pawn"),
    [  # From the constants in Stockfish's history, at the start position.
        ("Stockfish dev-20260803-762dd1da", None, 382),
        ("Stockfish dev-20230301-20240101", date(2026, 1, 1), 394),
        ("Stockfish dev-20240601-abcdef01", None, 364),
        ("Stockfish dev16_202301021914", None, 361),
        ("Stockfish 101122", None, 348),
        ("Stockfish 020518 64 BMI2", None, 208),
        ("Stockfish", date(2023, 8, 1), 328),
        ("Stockfish 15.1", date(2026, 1, 1), 361),
        ("Base-abcdef0123", date(2024, 2, 1), 345),
        ("Berserk 20250101", date(2025, 1, 1), 208),
    ],
)
def test_a_build_has_the_units_of_its_date(name, day, pawn):
    assert Units.of_engine(name, day).score(100, chess.Board()) == pawn


def test_units_by_name(convert):
    assert Units.of_engine("Stockfish dev") == Units.of_date(date(2027, 1, 1))
    assert convert(MATCH, "--units", "SF16.1")[1][2] == 356
    for wrong in "sf99", "17", "nan", "":
        assert "--units" in refusal(nnue, "data", "convert", "a.PGN", "b.bin", "--units", wrong)
