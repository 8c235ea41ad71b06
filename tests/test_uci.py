"""Ending engines, and what `nnue verify` takes."""

import signal
import subprocess
import sys
from datetime import date

import chess
import pytest
from helpers import ROOT, SAMPLE, VECTORS, nnue, refusal, serialize

from nnue_forge.support.errors import InputError
from nnue_forge.uci import process
from nnue_forge.uci.calibration import MeasuredUnits, measure_units
from nnue_forge.uci.options import parse_options
from nnue_forge.uci.units import Units

# Prints as Stockfish's development builds do, with the values that stand in the file `values`.
DEVELOPMENT_BUILD = """
import sys
values = dict(line.rstrip().split("\\t") for line in open(sys.argv[0] + ".values"))
values = {fen.split()[0] + fen.split()[1]: int(value) for fen, value in values.items()}
for command, *rest in map(str.split, sys.stdin):
    if command == "uci":
        print("id name Stockfish dev-20261104-abcdef12")
        print("option name EvalFile type string default nn.nnue\\nuciok")
    elif command == "setoption":
        net = rest[3]
    elif command == "position":
        value = values[rest[1] + rest[2]]
    elif command == "eval":
        print(f"info string NNUE evaluation using {net} (131MiB, (131952, 1024, 32, 32, 1))")
        print("|  91        |  -  2.11   | <-- this bucket is used")
        print(f"NNUE evaluation        {value:+d} (side to move, internal units)")
        print("NNUE evaluation        -2.11 (white side)\\nFinal evaluation -2.50 (white side)")
    elif command == "isready":
        print("readyok")
    sys.stdout.flush()
"""


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ('while read word; do [ "$word" = quit ] && exit 7; done', 7),
        ("exec sleep 600", -signal.SIGTERM),
        ("trap '' TERM; echo; exec sleep 600", -signal.SIGKILL),
    ],
)
def test_an_engine_gets_no_more_force_than_it_needs(script, status, monkeypatch):
    if status < 0:
        monkeypatch.setattr(process, "GRACE_SECONDS", 0.2)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], **pipes, process_group=0) as engine:
        if "echo" in script:
            engine.stdout.readline()
        process.end_politely(engine)
    assert engine.returncode == status


def test_the_later_spelling_of_an_option_holds():
    assert parse_options(["hash=1", "Path = a=b", "Hash=2"]) == (("Hash", "2"), ("Path", "a=b"))


def test_verify_takes_a_checkpoint_data_and_options(official, stockfish, tmp_path):
    serialize(official, tmp_path / "a.pt")
    flags = "--engine", stockfish, "--data", SAMPLE, "--option"
    said = nnue("verify", tmp_path / "a.pt", *flags, "Hash=1")
    assert 400 < int(said.split()[-2]) <= 500  # `eval` refuses positions in check
    assert "does not report" in refusal(nnue, "verify", official, *flags, "Use NNUE=false")
    assert "no option 'Hush'" in refusal(nnue, "verify", official, *flags, "Hush=1")
    assert "EvalFile is already set" in refusal(
        nnue, "verify", official, official, *flags, "Hash=1"
    )


def test_verify_reads_the_exact_line_of_a_development_build(official, tmp_path):
    engine, values, fens = tmp_path / "dev", tmp_path / "dev.values", VECTORS / "positions.fen"
    engine.write_text(f"#!{sys.executable}\n{DEVELOPMENT_BUILD}")
    engine.chmod(0o755)
    values.write_text(nnue("eval", official, "--fens", fens))
    command = "verify", official, "--engine", engine, "--fens", fens
    assert "all 600 positions" in nnue(*command)
    values.write_text(values.read_text().replace("\n", "1\n"))
    assert "where the net gives" in refusal(nnue, *command)


# Replies from a second thread after a delay, and exits at once on `quit`.
SLOW_ENGINE = """
import os, sys, threading
REPLIES = {"uci": b"id name Slow\\nuciok\\n", "isready": b"readyok\\n"}
for command in map(str.strip, sys.stdin):
    if command == "quit":
        os._exit(0)
    if command in REPLIES:
        threading.Timer(0.2, os.write, (1, REPLIES[command])).start()
"""
# Stockfish's constants since 2027-01-01, where `m` is the material divided by 58.
PAWN_2027 = "((-85.96829413 * m + 237.32268191) * m - 207.41320246) * m + 333.29807553"
BOARDS = [  # with material 17, 58 and 78
    chess.Board("3qk3/8/8/8/8/8/8/RN2K3 w - - 0 1"),
    chess.Board("rnb1kbnr/ppppppp1/8/8/8/8/PPPPPPP1/RNB1KBNR w - - 0 1"),
    chess.Board(),
]


def write_engine(directory, source):
    path = directory / "engine"
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
    return str(path)


def test_quit_is_sent_after_uciok_and_readyok(tmp_path):
    engine = process.Engine.open(write_engine(tmp_path, SLOW_ENGINE))
    assert engine.name == "Slow"
    assert engine.run_eval((), BOARDS).stdout.count("readyok") == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import sys; sys.stdin.read()", "no 'uciok' within"),
        ("while True: print('x' * 9999)", "bytes and no 'uciok'"),
        ("print('hello')", "does not answer as a UCI engine"),
    ],
)
def test_program_without_uciok_is_rejected(tmp_path, monkeypatch, source, message):
    monkeypatch.setattr(process, "ANSWER_SECONDS", 0.2 if "within" in message else 20)
    with pytest.raises(InputError, match=message):
        process.Engine.open(write_engine(tmp_path, source))


def test_engine_is_found_in_usr_games(tmp_path, monkeypatch):
    assert "/usr/games" in process.GAMES_PATH.split(":")
    monkeypatch.setattr(process, "GAMES_PATH", str(tmp_path))
    path = write_engine(tmp_path, SLOW_ENGINE)
    assert str(process.Engine.open("engine").path) == path


@pytest.mark.parametrize(
    ("name", "played", "expected"),
    [
        ("Stockfish 19", date(2027, 1, 5), [3438, 3042, 2833]),
        ("Stockfish dev-20260902-3f6f417b", None, [3438, 3042, 2833]),
        ("Stockfish dev-20261231-46043880", None, [3438, 3042, 2833]),
        ("Stockfish dev-20270101-2f36050f", None, [2907, 2772, 2745]),
        ("New-2f36050f9", date(2027, 1, 5), [2907, 2772, 2745]),
        ("Stockfish", None, [2907, 2772, 2745]),
    ],
)
def test_units_table_has_stockfishs_2027_scale(name, played, expected):
    assert [Units.of_engine(name, played).score(1000, board) for board in BOARDS] == expected


@pytest.mark.parametrize(
    ("pawn", "units_type", "expected"),
    [
        (None, Units, [3438, 3042, 2833]),
        (PAWN_2027, Units, [2907, 2772, 2745]),
        ("200 + 58 * m", MeasuredUnits, [2170, 2580, 2780]),
    ],
)
def test_scale_shown_by_eval_overrides_the_engines_name(
    tmp_path, monkeypatch, pawn, units_type, expected
):
    monkeypatch.setenv("MOCK_NAME", "Stockfish 19")
    if pawn:
        monkeypatch.setenv("MOCK_PAWN", pawn)
    path = write_engine(tmp_path, (ROOT / "tests" / "data_engine.py").read_text())
    units = measure_units(process.Engine.open(path), ())
    assert type(units) is units_type
    assert [units.score(1000, board) for board in BOARDS] == pytest.approx(expected, rel=1e-3)
