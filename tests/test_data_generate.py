import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import chess
import chess.engine
import numpy as np
import pytest
from data_helpers import read_plain
from helpers import DATA, nnue, refusal

from nnue_forge.datatools.selfplay.openings import opening
from nnue_forge.datatools.selfplay.settings import SelfPlay


@pytest.fixture
def mock(tmp_path, monkeypatch):
    """The command's start. Each game has four positions."""
    monkeypatch.chdir(tmp_path)
    script = shlex.join([sys.executable, str(Path(__file__).with_name("data_engine.py"))])
    (tmp_path / "my engine").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "my engine").chmod(0o755)
    return "data", "generate", "--engine", "my engine", "-o", "a.plain", "--option", "Log=log"


def engines_are_gone():
    def runs(pid):
        done = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
        return done.stdout.strip()[:1] not in ("", "Z")

    deadline = time.monotonic() + 5
    while (
        left := any(map(runs, set(Path("log").read_text().split())))
    ) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not left


def test_stockfishs_games_are_legal_repeatable_and_in_internal_units(stockfish, tmp_path):
    command = "data", "generate", "--engine", stockfish, "--positions", 600, "--depth", 2
    for name, seed, workers in ("a", 1, 1), ("b", 1, 2), ("c", 2, 1):
        nnue(*command, "--seed", seed, "--workers", workers, "-o", tmp_path / f"{name}.plain")
    a, b, c = (read_plain(tmp_path / f"{name}.plain") for name in "abc")
    assert a == b and len(a) == 600 and a[0] != c[0]
    assert all(chess.Board(r[0]).is_legal(chess.Move.from_uci(r[1])) for r in a)
    assert all(chess.Board(r[0]).ply() == r[3] for r in a)
    won = [np.sign(score) == result for _, _, score, _, result in a if abs(score) > 2500]
    assert len(won) > 10 and np.mean(won) > 0.9
    with chess.engine.SimpleEngine.popen_uci(stockfish) as engine:
        found = engine.play(
            chess.Board(a[0][0]), chess.engine.Limit(depth=2), info=chess.engine.INFO_SCORE
        )
    assert a[0][1:3] == (found.move.uci(), round(3.61 * found.info["score"].relative.score()))


def test_stockfishs_own_words_on_a_missing_net(stockfish, tmp_path):
    flags = "--option", "EvalFile=none.nnue", "--nodes", 100, "--workers", 1
    message = refusal(
        nnue, "data", "generate", "--engine", stockfish, *flags, "-o", tmp_path / "a.bin"
    )
    assert "status 1" in message and "none.nnue was not loaded successfully" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["Fault=crash"], "said: the table is on fire"),
        (["Fault=hang"], "said: let me think"),
        (["Fault=illegal"], "illegal uci: 'a1h8'"),
        (["Fault=mute"], "reports no scores"),
        (["EvalFile=none.bin"], "has not loaded its net and said: could not open none.bin"),
        (["Fault=net"], "has not loaded its net and said: ERROR: the network is invalid"),
        (["Hash=1"], "no option 'Hash'"),
        (["Fault=x\nquit"], "on one line"),
    ],
)
def test_an_engine_that_cannot_play(mock, tmp_path, options, cause):
    timeout = 0.5 if "Fault=hang" in options else 20
    assert cause in refusal(nnue, *mock, *options, "--workers", 1, "--timeout", timeout)
    assert {path.name for path in tmp_path.iterdir()} <= {"my engine", "log"}
    assert not Path("log").exists() or engines_are_gone()


def test_one_crash_costs_one_game(mock, tmp_path):
    flags = "--positions", 18, "--workers", 1, "--units", 300, "--json"
    output = nnue(*mock, "Fault=crash", "From=3", "Until=3", *flags)
    report = json.loads(output.splitlines()[-1])
    assert (report["games"], report["failed_games"]) == (5, 1) and "on fire" in output
    records = read_plain(tmp_path / "a.plain")
    for fen, _, score, _, result in records:
        assert (score, result) == ((6000, 1) if " w " in fen else (-6000, -1))
    assert len(records) == 18 and "would replace" in refusal(nnue, *mock)


def test_an_engine_that_keeps_crashing_ends_the_run_with_its_games_kept(mock, tmp_path):
    assert "on fire" in refusal(nnue, *mock, "Fault=crash", "From=3", "--workers", 1)
    assert len(read_plain(tmp_path / "a.plain")) == 8


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interruption_keeps_what_was_played(mock, tmp_path, number):
    command = [
        sys.executable,
        "-m",
        "nnue_forge.cli.main",
        *mock,
        "Fault=hang",
        "From=6",
        "--workers",
        "1",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes, start_new_session=True) as process:
        log = tmp_path / "log"
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") == 6):
            time.sleep(0.02)
        os.killpg(process.pid, number)
        output = process.communicate(timeout=20)[0]
    assert process.returncode == 128 + number and len(output.splitlines()) == 2, output
    assert len(read_plain(tmp_path / "a.plain")) == 20 and engines_are_gone()


def started(*arguments, **keywords):
    command = [sys.executable, "-m", "nnue_forge.cli.main", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **keywords)


def test_a_killed_run_goes_on_and_harms_no_other(mock):
    flags = "--seed", 1, "--workers", 1, "--positions", 40
    command = *mock, "Fault=hang", "From=6", "Until=6", *flags, "-o", "a.binpack"
    with started(*command) as process:
        progress = Path(".a.binpack.progress")
        while not (progress.exists() and '"positions": 20' in progress.read_text()):
            assert process.poll() is None
            time.sleep(0.02)
        assert "another command is writing" in refusal(nnue, *command, "--force")
        process.kill()
    with open(".a.binpack.games", "ab") as file:
        file.write(b"half a game")
    assert "no .binpack" in refusal(nnue, "data", "check", ".")
    assert "killed run with other settings" in refusal(nnue, *command, "--depth", 3)
    assert "going on from 20 positions" in nnue(*command)
    nnue(*mock, *flags, "-o", "b.binpack")
    assert Path("a.binpack").read_bytes() == Path("b.binpack").read_bytes()
    assert not list(Path().glob(".*")) and engines_are_gone()


def test_a_full_disk_keeps_whole_games_and_the_same_command_goes_on(mock, monkeypatch):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command = *mock, "--seed", 1, "--workers", 1, "--positions", 200, "-o", "a.binpack"
    with started(*command, preexec_fn=small_disk) as process:
        assert "a.binpack: cannot write: File too large" in process.stderr.read()
    nnue("data", "convert", "a.binpack", "part.plain")
    monkeypatch.setattr("nnue_forge.datatools.selfplay.output.FULL_CHUNK", 200)
    nnue(*command)
    nnue("data", "convert", "a.binpack", "all.plain")
    nnue(*command, "-o", "direct.plain")
    part, whole = read_plain(Path("part.plain")), read_plain(Path("all.plain"))
    assert 40 < len(part) < 200 and part == whole[: len(part)]
    assert whole == read_plain(Path("direct.plain"))
    assert Path("a.binpack").read_bytes().count(b"BINP") > 2


def test_a_file_that_is_not_its_own_needs_force(mock):
    command = *mock, "Fault=crash", "From=3", "Until=5", "--workers", 1, "--positions", 12
    refusal(nnue, *command)
    Path("a.plain").write_text("another's")
    assert "would replace" in refusal(nnue, *command)
    assert Path("a.plain").read_text() == "another's"
    nnue(*command, "--force")
    assert len(read_plain(Path("a.plain"))) == 12


def test_games_start_from_a_book_and_never_repeat(mock):
    fen = "rnbqkbnr/pp1ppppp/2p5/8/4P3/8/PPPP1PPP/RNBQKBNR w KQkq - 0 2"
    Path("book.epd").write_text(f"{fen}\n")
    nnue(*mock, "--book", "book.epd", "--positions", 12, "--workers", 1, "--seed", 1)
    starts = read_plain(Path("a.plain"))[::4]
    assert starts[0][0] == fen and [start[3] for start in starts] == [2, 11, 10]


def test_chess960_openings_are_valid_and_varied():
    for variant in "chess960", "dfrc":
        openings = [opening(n, 1, SelfPlay(variant=variant), None) for n in range(50)]
        ranks = [(each.fen[:8], each.fen.split()[0][-8:].lower()) for each in openings]
        assert len(set(ranks)) > 45 and all(each.board(1).is_valid() for each in openings)
        assert all(black == white for black, white in ranks) == (variant == "chess960")


def test_stockfish_castles_in_chess960(stockfish, tmp_path):
    (tmp_path / "book.epd").write_text("1r3kr1/pppppppp/8/8/8/8/PPPPPPPP/1RK3R1 w GBgb - 0 1")
    flags = "--book", tmp_path / "book.epd", "--depth", 5, "--positions", 40, "--workers", 1
    nnue("data", "generate", "--engine", stockfish, *flags, "-o", tmp_path / "a.binpack")
    nnue("data", "convert", tmp_path / "a.binpack", tmp_path / "a.plain")
    boards = [chess.BaseBoard(record[0].split()[0]) for record in read_plain(tmp_path / "a.plain")]
    castlings = 0
    game = chess.Board((tmp_path / "book.epd").read_text(), chess960=True)
    for wanted in boards[1:]:
        for move in game.legal_moves:
            after = game.copy(stack=False)
            after.push(move)
            if after.board_fen() == wanted.board_fen():
                castlings += game.is_castling(move)
                game = after
                break
        else:
            pytest.fail(f"no move leads from {game.fen()} to {wanted.board_fen()}")
    assert castlings


# With these flags the first run fails after 8 positions, and the second one completes.
FAILS_ONCE = "Fault=crash", "From=3", "Until=5", "--workers", 1, "--positions", 16


def test_scores_use_the_scale_shown_by_eval(mock, monkeypatch):
    monkeypatch.setenv("MOCK_PAWN", "250")
    nnue(*mock, "--workers", 1, "--positions", 4)
    scores = [abs(record[2]) for record in read_plain(Path("a.plain"))]
    assert scores == pytest.approx([5000] * 4, abs=3)


def test_forced_run_replaces_the_old_file_only_when_complete(mock):
    Path("a.plain").write_text("old data")
    with pytest.raises(SystemExit) as caught:
        nnue(*mock, *FAILS_ONCE, "--force")
    assert "8 positions to .a.plain.games" in caught.value.printed
    assert Path("a.plain").read_text() == "old data"
    assert "going on from 8 positions" in nnue(*mock, *FAILS_ONCE, "--force")
    assert len(read_plain(Path("a.plain"))) == 16 and not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["net.bin", "book.epd", "my engine"])
def test_run_does_not_resume_after_an_input_changed(mock, name):
    Path("net.bin").write_text("weights")
    Path("book.epd").write_text(chess.STARTING_FEN.replace("KQkq", "-"))
    command = *mock, "EvalFile=net.bin", *FAILS_ONCE, "--book", "book.epd"
    refusal(nnue, *command)
    original, games = Path(name).read_text(), Path("a.plain").read_text()
    Path(name).write_text(f"{original}\n# changed\n")
    message = refusal(nnue, *command)
    assert "cannot resume" in message and name in message
    assert Path("a.plain").read_text() == games
    Path(name).write_text(original)
    assert "going on from 8 positions" in nnue(*command)


def test_run_stops_if_the_net_changes_before_an_engine_restarts(mock):
    Path("net.bin").write_text("weights")
    with open("my engine", "a") as script:
        script.write('[ $? = 0 ] || echo "other weights" > net.bin\n')
    flags = "EvalFile=net.bin", "Fault=crash", "From=3", "Until=3", "--workers", 1
    assert "net.bin: the net of option 'evalfile' changed" in refusal(nnue, *mock, *flags)
    assert len(read_plain(Path("a.plain"))) == 8


def test_force_does_not_replace_a_file_named_by_an_option(mock):
    Path("net.bin").write_text("weights")
    flags = "EvalFile=net.bin", "--positions", 4, "-o", "net.bin", "--force"
    assert "the target is the source" in refusal(nnue, *mock, *flags)
    assert Path("net.bin").read_text() == "weights"


@pytest.mark.parametrize(
    ("stem", "engine_name", "note"),
    [
        ("mock", "Mock", "taken as 208 units"),
        ("dev", "Stockfish dev-20270103-2f36050f", "taken as Stockfish 19's"),
    ],
)
def test_run_of_version_0_4_0_resumes_with_its_units(mock, monkeypatch, stem, engine_name, note):
    monkeypatch.setenv("MOCK_NAME", engine_name)
    fixtures, target = DATA / "unfinished-0.4.0", Path(f"{stem}.plain")
    shutil.copyfile(fixtures / "weights.bin", "weights.bin")
    for name in f"{target}.games", f"{target}.progress":
        shutil.copyfile(fixtures / name, f".{name}")
    Path("log").write_text("0\n" * 5)  # the games that the engine has already started
    command = *mock, "EvalFile=weights.bin", *FAILS_ONCE, "-o", target
    os.utime("weights.bin", (time.time() + 60,) * 2)
    assert "cannot resume" in refusal(nnue, *command)
    os.utime("weights.bin", (0, 0))
    output = nnue(*command)
    assert "going on from 8 positions" in output and note in output
    assert target.read_text().startswith((fixtures / f"{target}.games").read_text())
    assert len(read_plain(target)) == 16
