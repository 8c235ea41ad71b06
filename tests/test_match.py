"""nnue match, with Stockfish and with a mock engine."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import chess.pgn
import pytest
from helpers import DATA, ROOT, SAMPLE, last, nnue, refusal, train

from nnue_forge.formats.files import encode_net, read_net
from nnue_forge.match.play import play_match
from nnue_forge.match.settings import BUILT_IN_BOOK, MatchSettings
from nnue_forge.plot.curves import curves
from nnue_forge.support.atomic import writing


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOCK_ONCE", str(tmp_path / "once"))
    monkeypatch.setenv("MOCK_LOG", str(tmp_path / "log"))


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return name


@pytest.fixture
def mock():
    """Without `exec`, so that a hanging engine is the script's child."""
    return script("mock", shlex.join([sys.executable, str(ROOT / "tests/mock_engine.py")]))


@pytest.fixture
def net(small_run):
    def write(words, path=None):
        path = Path(path or f"{words}.nnue")
        with writing(path) as out:
            out.write(encode_net(replace(read_net(small_run / "last.nnue"), description=words)))
        return path

    return write


@pytest.fixture
def run(small_run):
    """The checkpoints folder of a run without nets."""
    folder = Path("run/lightning_logs/version_0")
    shutil.copytree(small_run.parent, folder, ignore=shutil.ignore_patterns("*.nnue", "*.ckpt"))
    return folder / "checkpoints"


def match(*arguments):
    """The standings, and the messages before them."""
    output = nnue("match", "--concurrency", 1, *arguments, "--json")
    start = output.index('{\n  "engine"')
    return json.loads(output[start:]), output[:start]


def started(*arguments):
    command = [sys.executable, "-m", "nnue_forge.cli.main", "match", *map(str, arguments), "--json"]
    Path("tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": os.path.abspath("tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def assert_all_engines_got_quit():
    last_commands = dict(line.split()[:2] for line in Path("log").read_text().splitlines())
    assert len(last_commands) >= 3 and set(last_commands.values()) == {"quit"}


def games_in(path):
    with open(path, encoding="utf-8") as file:
        games = list(iter(lambda: chess.pgn.read_game(file), None))
    assert not any(game.errors for game in games)
    return games


def test_a_net_against_itself_is_level(stockfish, official):
    path = Path('a "b"  \\c\nquit.nnue')
    path.symlink_to(official)
    flags = "--engine", stockfish, "--games", 6, "--nodes", 200, "--pgn", "a.pgn"
    (row,) = match(path, *flags, "--no-adjudication")[0]["players"]
    assert row["low"] < -50 and row["elo"] == 0 and row["high"] > 50
    assert row["pairs"] == [0, 0, 3, 0, 0]  # the engine's own net is the same, and so are the games

    games = games_in("a.pgn")
    assert len({game.headers["FEN"] for game in games}) == 3 and len(games) == 6
    # python-chess 1 leaves a tag's escapes in its value, so the text is compared.
    assert r'[White "a \"b\"  \\c\\nquit.nnue"]' in Path("a.pgn").read_text()
    assert games[1].headers["White"] == "own"
    for game in games:
        assert game.end().board().result(claim_draw=True) == game.headers["Result"]


def test_the_official_net_beats_a_briefly_trained_one(stockfish, official):
    flags = "--arch", "sf15.1", "--batch-size", 1024, "--epoch-size", 2048, "--max-epochs", 1
    train(SAMPLE, *flags, "--seed", 1, "--validation-size", 0, "--default-root-dir", "run")
    standings, _ = match(
        official, last("run"), "--engine", stockfish, "--games", 20, "--nodes", 300
    )
    assert standings["players"][0]["low"] > 50
    assert (standings["best"], standings["close_to_best"]) == (str(official), [])


def test_a_net_that_the_engine_would_not_use_is_refused(stockfish, official, net):
    def refused(player, engine, *flags):
        return refusal(nnue, "match", player, "--engine", engine, *flags)

    def renamed(name):
        rename = f"case $line in 'id name'*) line='id name {name}';; esac"
        return script(name, f"'{stockfish}' | while read -r line; do {rename}; echo $line; done")

    assert "good.nnue: this sf17-small net is for" in refused(net("good"), stockfish)
    assert "not Stockfish 15" in refused(official, renamed("Stockfish 15"))
    assert "has no option 'EvalFileSmall'" in refused("good.nnue", renamed("Other"))
    assert "does not report" in refused(official, stockfish, "--option", "use nnue=False")
    assert not Path("matches").exists()


def test_the_engine_has_the_last_word_on_a_net(mock, net):
    assert refusal(nnue, "match", net("refuse"), "--engine", mock) == (
        "error: refuse.nnue: Mock ended with status 1 and said: ERROR: refuse.nnue was not loaded"
        " successfully."
    )
    assert "ignore.nnue: Mock does not use the net" in refusal(
        nnue, "match", net("ignore"), "--engine", mock
    )


@pytest.mark.parametrize(
    ("words", "limit", "message"),
    [
        ("crash", "--nodes=1", "ended with status 3 and said: assertion failed: {x}"),
        ("hang", "--timeout=1", "gave no answer within 1 s and said: assertion failed"),
        ("hang", "--tc=0.7+0.3", "gave no answer within"),
        ("cheat", "--nodes=1", "a1h7"),
        ("pass", "--nodes=1", "gave no move"),
    ],
)
def test_a_fault_costs_one_game(mock, net, words, limit, message):
    players = net(f"good {words}", "a.nnue"), net("bad")
    standings, said = match(*players, "--engine", mock, "--games", 4, limit, "--pgn", "a.pgn")
    (row,) = standings["players"]
    assert (row["wins"], row["losses"], row["forfeits"]) == (3, 1, 1)
    assert said.count("warning: a.nnue forfeits") == 1 and message in said
    ending = "time forfeit" if "--tc" in limit else "abandoned"
    assert [game.headers["Termination"] == ending for game in games_in("a.pgn")] == [1, 0, 0, 0]


def test_the_sprt_stops_at_the_same_pair_on_any_number_of_cores(mock, net):
    flags = "--engine", mock, "--sprt", 0, 150
    one, _ = match(net("good"), net("bad"), *flags)
    assert one == match("good.nnue", "bad.nnue", *flags, "--concurrency", 3, "--fresh")[0]
    (row,) = one["players"]
    assert row["sprt"]["accepted"] == "H1" and 2.94 < row["sprt"]["llr"] < 3.5
    assert row["high"] is None and row["score"] == 1
    text = nnue("match", "bad.nnue", "good.nnue", *flags)
    assert "accepts H0 (+0 Elo) for bad.nnue" in text and text.endswith("Best: good.nnue\n")
    text = nnue("match", "good.nnue", "bad.nnue", *flags[:-1], 100, "--normalized")
    assert "accepts H1 (+100 normalised Elo)" in text


def test_no_opening_is_played_twice(mock, net):
    Path("book.epd").write_text("".join(BUILT_IN_BOOK.read_text().splitlines(True)[:2]) * 5)
    standings, said = match(net("good"), "--engine", mock, "--book", "book.epd", "--games", 100)
    assert standings["players"][0]["games"] == 4 and "allow only 4 games" in said


def test_games_are_reused_only_for_the_same_match(mock, net):
    def reused(*flags):
        return "already" in match("a.nnue", "b.nnue", "--engine", mock, "--games", 2, *flags)[1]

    net("good", "a.nnue"), net("bad", "b.nnue")
    assert not reused() and reused() and reused("--games", 4)
    Path("book.epd").write_text(BUILT_IN_BOOK.read_text().partition("\n")[2])
    for flag in "--nodes=7", "--option=Hash=8", "--book=book.epd":
        assert not reused(flag)
    for change in (
        lambda: net("good too", "a.nnue"),
        lambda: net("bad too", "b.nnue"),
        lambda: Path(mock).write_text(Path(mock).read_text() + "# rebuilt\n"),
    ):
        change()
        assert not reused()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP])
def test_results_survive(mock, net, number):
    arguments = net("good"), net("good too"), "--engine", mock
    process = started(*arguments, "--concurrency", 1)
    while not any(path.read_text().count("\n") > 2 for path in Path().glob("matches/*.jsonl")):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(number)
    output, said = process.communicate(timeout=60)  # the pipes end only when the workers have left
    assert "Traceback" not in said and not list(Path("tmp").iterdir())
    assert_all_engines_got_quit()
    if number != signal.SIGKILL:
        assert process.returncode == 130 and not json.loads(output)["players"][0]["complete"]

    (path,) = Path().glob("matches/*")
    path.write_text("\n".join(path.read_text().splitlines()[:4])[:-30])
    resumed, said = match(*arguments, "--games", 8, "--pgn", "a.pgn")
    assert "4 games are already" in said and len(games_in("a.pgn")) == 8
    assert resumed == match(*arguments, "--games", 8, "--fresh")[0]


def test_a_run_is_ranked_and_its_elo_is_drawn(mock, net, run):
    first, best = net("bad", run / "epoch=0-step=9.nnue"), net("good", run / "epoch=1-step=20.nnue")
    (run / "epoch=1-step=21.nnue").write_text("<html>")
    net("bad too", run / "epoch=2-step=30.nnue"), net("bad too", run / "last.nnue")
    standings, said = match("run", "--engine", mock, "--games", 10)
    assert (standings["baseline"], standings["best"]) == (str(first), str(best))
    assert len(standings["players"]) == 2 and "step=21.nnue: byte 0: this is an HTML page" in said

    def drawn():
        return curves([run]).axes[-1].lines[0].get_xydata().tolist()

    elos = [row["elo"] for row in standings["players"]]
    assert drawn() == [[20 * 1024, elos[0]], [30 * 1024, elos[1]]]
    net("another", best)
    assert drawn() == [[30 * 1024, elos[1]]]


def test_seeds_get_the_mean_and_spread_of_their_latest_nets(mock, net, run):
    for seed, words in (1, "good"), (2, "bad too"):
        folder = shutil.copytree(run.parent, f"seeds/{seed}/lightning_logs/version_0")
        recipe = Path(folder, "settings.toml")
        recipe.write_text(re.sub(r"(?m)^seed = .*", f"seed = {seed}", recipe.read_text()))
        net("good too", f"{folder}/checkpoints/epoch=0-step=9.nnue")
        net(words, f"{folder}/checkpoints/last.nnue")
    command = "seeds", net("bad"), "--engine", mock, "--games", 4
    standings, _ = match(*command)
    first, second = (row["elo"] for row in standings["players"] if "last" in row["name"])
    (seeds,) = standings["seeds"]
    assert first != second and seeds["mean_elo"] == pytest.approx((first + second) / 2)
    assert seeds["standard_deviation"] == pytest.approx(abs(first - second) / 2**0.5)
    assert "of seeds/{1,2}/lightning_logs/version_0" in nnue("match", *command)


def test_following_a_run_whose_snapshots_come_change_and_go(mock, net, run):
    (run.parent / "status.txt").write_text("unfinished\n")
    Path("run/training_finished").touch()  # of another run in this root
    process = started("run", net("bad"), "--engine", mock, "--games", 4, "--follow")

    def until(text):
        assert any(text in line for line in process.stderr)

    try:
        until("Waiting")
        changed, gone = (net(f"bad {n}", run / f"epoch={n}-step={n}0.nnue") for n in (1, 2))
        until(f"{gone}: 4 games")
        gone.unlink(), net("good", changed), net("bad 3", run / "last.nnue")
        (run.parent / "status.txt").write_text("finished\n")
        standings = json.loads(process.communicate(timeout=60)[0])
    finally:
        process.kill()
    scores = {row["name"]: row["score"] for row in standings["players"]}
    assert scores.keys() == {str(changed), str(gone), str(run / "last.nnue")}
    assert scores[str(changed)] == 1 and standings["best"] == str(changed)


def test_a_pgn_is_added_to_by_its_own_match_and_replaced_only_by_force(mock, net):
    command = net("good"), "--engine", mock, "--pgn", "a.pgn"
    match(*command, "--games", 4)
    first = Path("a.pgn").read_text()
    assert_all_engines_got_quit()
    shutil.rmtree("matches")
    match(*command, "--games", 2)
    assert Path("a.pgn").read_text() == first
    match(*command, "--games", 6)
    assert Path("a.pgn").read_text().startswith(first) and len(games_in("a.pgn")) == 6

    for text in first, "1. e4 *\n":
        Path("a.pgn").write_text(text)
        assert "would replace the games" in refusal(nnue, "match", *command, "--nodes", 5)
        assert Path("a.pgn").read_text() == text
    match(*command, "--games", 2, "--force")
    assert len(games_in("a.pgn")) == 2


def test_unplayable_openings_late_in_a_book_are_left_out(mock, net, monkeypatch):
    monkeypatch.setattr("nnue_forge.uci.book.READ_AHEAD", 0)
    unplayable = [
        "7k/5Q2/6K1/8/8/8/8/8 b - -",
        "4k3/8/8/8/8/8/4R3/4K3 w - -",
        "8/8/8/8/8/8/8/8 w - -",
    ]
    lines = [*unplayable, *BUILT_IN_BOOK.read_text().splitlines()[:2]]
    Path("book.epd").write_text("\n".join(lines))
    standings, said = match(net("good"), "--engine", mock, "--book", "book.epd")
    assert standings["players"][0]["games"] == 4 and said.count("it is left out") == 3


def test_chess960(stockfish, mock):
    fens = ["nrkbbqrn/pppppppp/8/8/8/8/PPPPPPPP/NRKBBQRN w KQkq - 0 1"]
    fens += ["1r3kr1/pppppppp/8/8/8/8/PPPPPPPP/1R3KR1 w GBgb - 0 1"]
    Path("book.epd").write_text("\n".join(fens))
    flags = "--book", "book.epd", "--nodes", 300, "--pgn", "a.pgn"
    (row,) = match("own", "--engine", stockfish, *flags)[0]["players"]
    games = games_in("a.pgn")
    assert (row["games"], row["forfeits"]) == (4, 0) and "O-O" in Path("a.pgn").read_text()
    assert {game.board().fen(shredder=True) for game in games} == {
        fen.replace("KQkq", "GBgb") for fen in fens
    }
    assert "cannot play Chess960" in refusal(nnue, "match", "own", "--engine", mock, *flags[:2])


def test_a_raw_net_plays_only_if_the_engine_is_seen_to_read_it(mock):
    def raw(name, words, size=4096):
        Path(name).write_bytes(f"{words} ".encode().ljust(size, b"x"))
        return name

    flags = "--engine", mock, "--net-option", "weights", "--games", 2
    assert match(raw("a.nnue", "good"), *flags)[0]["players"][0]["score"] == 1
    for name, cause in {
        raw("fallback.bin", "ignore"): "does not use the net",
        raw("too-wide.bin", "good", 8192): "does not use the net",
        raw("loud", "complain"): "has not loaded its net and said: failed to load loud",
    }.items():
        assert f"{name}: Mock {cause}" in refusal(nnue, "match", name, *flags)


def test_two_engines_from_python(mock, net, stockfish):
    settings = MatchSettings(
        [net("good"), "own"],
        mock,
        player_option=["Hash=3"],
        baseline_engine=stockfish,
        baseline_option=["Move Overhead=1"],  # which the mock would refuse
        games=2,
        nodes=300,
    )
    standings = play_match(settings).as_json()
    assert (standings["engine"], standings["baseline_engine"]) == ("Mock", "Stockfish 15.1")
    assert standings["players"][0]["losses"] == 2 and "Hash value 3" in Path("log").read_text()
    play_match(replace(settings, player_option=["Hash=4"]))
    assert len(list(Path("matches").iterdir())) == 2


def test_bad_input_gets_one_line(mock, net, run):
    Path("cut.nnue").write_bytes(net("good").read_bytes()[:5000])
    Path("empty").mkdir()
    Path("book.pgn").write_text("1. e4 *\n")
    for arguments, message in {
        "none.nnue": "none.nnue: No such file",
        "cut.nnue": "cut.nnue: truncated",
        "book.pgn": "book.pgn: Mock has no option 'EvalFile' for the net (see --net-option)",
        "own --option Hash": "is not NAME=VALUE",
        "own --normalised": "needs those",
        "nowhere": "nowhere: no such file or folder",
        "empty": "empty: not a run's folder",
        "run": "run: the run has no net yet",
        "own --follow": "--follow needs a run",
        "own --sprt 5 0": "the lower Elo first",
        "own --sprt 0 nan": "not between",
        "own --games 0": "not between",
        "own --tc 40/60": "such as 10+0.1",
        "own --tc 1 --nodes 1": "not allowed with",
        "own --option EvalFile=x": "naming the net as a player",
        "own --option Hash=999": "at most 64",
        "own --pgn good.nnue": "good.nnue: --pgn needs",
        "own --pgn no/a.pgn": "no/a.pgn: cannot write",
        "own --pgn book.pgn --book book.pgn": "book.pgn: the target is the source",
    }.items():
        assert message in refusal(nnue, "match", *arguments.split(), "--engine", mock)
    net("good", run / "last.nnue")
    assert "add a baseline" in refusal(nnue, "match", "run", "--engine", mock)


@pytest.mark.parametrize("flag", ["--player-option", "--baseline-option"])
def test_games_are_not_reused_after_an_options_file_changed(mock, flag):
    command = "own", "--engine", mock, "--games", 2, flag, "Weights=w.bin"
    Path("w.bin").write_text("good")
    first, _ = match(*command, "--pgn", "a.pgn")
    Path("w.bin").write_text("bad")
    assert "games of another match" in refusal(nnue, "match", *command, "--pgn", "a.pgn")
    second, _ = match(*command)
    assert first["players"][0]["score"] == (flag == "--player-option")
    assert second["players"][0]["score"] == 0.5
    Path("w.bin").write_text("good")
    assert "2 games are already" in match(*command)[1]


def test_results_of_version_0_4_0_resume(monkeypatch):
    monkeypatch.setenv("MOCK_PYTHON", sys.executable)
    monkeypatch.setenv("MOCK_SCRIPT", str(ROOT / "tests/mock_engine.py"))
    shutil.copytree(DATA / "unfinished-0.4.0", ".", dirs_exist_ok=True)
    command = "own", "--engine", "./engine", "--book", "book.epd", "--results", "."
    assert "2 games are already" in match(*command, "--games", 2, "--player-option", "Hash=2")[1]

    command += "--player-option", "Weights=weights.bin"
    old_pgn = Path("games.pgn").read_text()
    os.utime("weights.bin", (0, 0))
    standings, messages = match(*command, "--games", 4, "--pgn", "games.pgn")
    assert "2 games are already" in messages and standings["players"][0]["wins"] == 4
    assert Path("games.pgn").read_text().startswith(old_pgn) and len(games_in("games.pgn")) == 4

    shutil.copytree(DATA / "unfinished-0.4.0", ".", dirs_exist_ok=True)
    Path("weights.bin").write_text("bad weights")
    assert match(*command, "--games", 2)[0]["players"][0]["score"] == 0.5
