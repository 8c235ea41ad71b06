"""head, interleave, shuffle, filter and rescore."""

import json
import subprocess
import sys
from collections import Counter
from itertools import pairwise, permutations

import chess
import numpy as np
import pytest
import torch
from data_helpers import played, read_plain
from helpers import SAMPLE, nnue, plain_text, refusal

from nnue_forge.data_loader.files import open_file
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.datatools import shuffle as shuffling
from nnue_forge.datatools.convert import convert
from nnue_forge.datatools.games import Games
from nnue_forge.datatools.interleave import interleave
from nnue_forge.datatools.rescore import rescore
from nnue_forge.formats.files import read_net
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.training.evaluators import on_device

RECORD = np.dtype(
    {"names": ["score", "ply"], "formats": ["i2", "u2"], "offsets": [32, 36], "itemsize": 40}
)
ONLY = "--no-smart-fen-skipping", "--no-wld-fen-skipping", "--soft-early-fen-skipping", 0
SHAPES = [list(game.records()) for game in played(seed=3, games=12, longest=60)]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def numbered(path, numbers):
    """Games whose every score is their number."""
    games = [[(*r[:2], n, *r[3:]) for r in SHAPES[n % len(SHAPES)]] for n in numbers]
    path.with_suffix(".plain").write_text(plain_text(r for game in games for r in game))
    if path.suffix != ".plain":
        convert(path.with_suffix(".plain"), path)
    return path


def as_bin(path):
    convert(path, copy := path.with_name("copy.bin"), force=True)
    return copy.read_bytes()


def game_order(path):
    scores = np.frombuffer(as_bin(path), RECORD)["score"]
    return scores[np.r_[True, scores[1:] != scores[:-1]]].tolist()


def contents(*paths):
    records = np.frombuffer(b"".join(map(as_bin, paths)), "V40")
    return Counter(records.tolist())


def test_head_reads_no_further_than_it_needs(tmp_path):
    source = numbered(tmp_path / "a.plain", range(500))
    lines = source.read_text().splitlines(keepends=True)
    assert nnue("data", "head", source) == "".join(lines[:60])
    nnue("data", "head", source, "--positions", "2e4", "-o", "b.plain")
    assert (tmp_path / "b.plain").read_text() == "".join(lines[:120000])
    (tmp_path / "cut.binpack").write_bytes((SAMPLE.read_bytes() * 2)[:-9])
    assert "Wrote 5 " in nnue("data", "head", "cut.binpack", "--positions", 5, "-o", "b.bin")
    assert "Wrote 280,000" in nnue("data", "head", SAMPLE, "--positions", 10**9, "-o", "b.binpack")


@pytest.mark.parametrize("memory", [10**9, 10**5])
@pytest.mark.parametrize(
    ("source", "target"), [("a.binpack", "b.binpack"), ("a.plain", "b.binpack"), ("a.bin", "b.bin")]
)
def test_shuffling_keeps_every_game_whole(tmp_path, monkeypatch, source, target, memory):
    monkeypatch.setattr(shuffling, "PILES", 4)  # so that piles are dealt again
    source, target = numbered(tmp_path / source, range(1200)), tmp_path / target
    shuffling.shuffle([str(source)], target, 1, memory)
    order = game_order(target)
    assert sorted(order) == list(range(1200)) and contents(target) == contents(source)
    assert abs(np.corrcoef(order, range(1200))[0, 1]) < 0.1
    assert sum(abs(a - b) == 1 for a, b in pairwise(order)) < 12
    assert not list(tmp_path.glob(".*"))


def test_every_order_is_as_likely_when_piles_are_dealt_again(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "PILES", 2)
    games = [Games(np.array([i], np.uint8), np.array([1])) for i in range(3)]
    rng, seen = np.random.default_rng(0), Counter()
    for _ in range(600):
        parts = shuffling.shuffled(games, rng, 110, tmp_path / "pile", top=False)
        seen[tuple(b"".join(part.data.tobytes() for part in parts))] += 1
    # Chi-squared with five degrees of freedom passes 20.5 once in a thousand.
    assert sum((seen[order] - 100) ** 2 / 100 for order in permutations(range(3))) < 20.5


def test_single_positions_are_shuffled_by_the_seed(tmp_path):
    source = numbered(tmp_path / "a.binpack", range(800))
    for name, seed in ("b", 1), ("c", 1), ("d", 2):
        flags = "--no-keep-games", "--seed", seed, "-o", f"{name}.binpack"
        nnue("data", "shuffle", source, *flags)
    b, c, d = (tmp_path / f"{name}.binpack" for name in "bcd")
    assert b.read_bytes() == c.read_bytes() != d.read_bytes()
    assert contents(b) == contents(source)
    assert len(game_order(b)) > 0.99 * contents(b).total()
    assert 1 << 20 <= open_file(b).chunks["length"][0] < (1 << 20) + 34


def test_shuffling_stays_within_its_memory(tmp_path):
    (tmp_path / "a.binpack").write_bytes(SAMPLE.read_bytes() * 4)
    convert(tmp_path / "a.binpack", tmp_path / "a.bin")
    script = (
        "import re, sys; from nnue_forge.cli.main import main;"
        "from nnue_forge.support import threads;"
        "threads.usable_cores = lambda: 2; main(sys.argv[1:]);"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )

    def peak(memory):
        flags = "data", "shuffle", "a.bin", "--no-keep-games", "-o", "b.bin", "--memory", memory
        flags += ("--force",)
        return int(subprocess.check_output([sys.executable, "-c", script, *flags]).split()[-1])

    assert peak("16") < peak("1000") - 60_000  # kB; the file has 45 MB


@pytest.mark.parametrize("memory", [10**9, 10**6])
def test_interleaving_keeps_order_and_proportion(tmp_path, memory):
    a, b = numbered(tmp_path / "a.bin", range(1500)), numbered(tmp_path / "b.plain", range(-500, 0))
    interleave([str(a), str(b)], target := tmp_path / "c.binpack", memory)
    order = np.array(game_order(target))
    assert order[order >= 0].tolist() == list(range(1500))
    assert order[order < 0].tolist() == list(range(-500, 0))
    assert contents(target) == contents(a, b)
    if memory == 10**9:
        assert all(20 <= count <= 30 for count in (order < 0).reshape(-1, 100).sum(axis=1))


def test_a_repeated_input_is_not_dropped_silently(tmp_path):
    a, b = numbered(tmp_path / "a.bin", range(5)), numbered(tmp_path / "b.bin", range(5, 9))
    for action in "interleave", "shuffle", "filter":
        message = refusal(nnue, "data", action, a, b, b, "-o", tmp_path / "c.binpack")
        assert "b.bin: it is named more than once" in message
    assert not (tmp_path / "c.binpack").exists()


def test_filters_drop_what_python_chess_would(tmp_path):
    records = [record for game in played(seed=4, games=30) for record in game.records()]
    records[::7] = [(*r[:2], 32002, *r[3:]) for r in records[::7]]
    (tmp_path / "a.plain").write_text(plain_text(records))

    def wanted(fen, move, score, ply, _):
        board = chess.Board(fen)
        lands_on_enemy = board.color_at(chess.parse_square(move[2:4])) == (not board.turn)
        return not (board.is_check() or lands_on_enemy or score == 32002 or ply <= 16)

    flags = *ONLY[1:], "--early-fen-skipping", 16, "--no-piece-count-skipping"
    flags += ("--no-placeholder-skipping", "-o", "b.plain")
    nnue("data", "filter", "a.plain", *flags)
    assert read_plain(tmp_path / "b.plain") == [r for r in records if wanted(*r)]
    nnue("data", "filter", "a.plain", *flags, "--mark", "--force")
    marked = [r if wanted(*r) else (*r[:2], 32002, *r[3:]) for r in records]
    assert read_plain(tmp_path / "b.plain") == marked


def test_filtering_by_chance_keeps_what_info_expects(tmp_path):
    expected = json.loads(nnue("data", "info", SAMPLE, "--json"))["kept"] * 280000
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        output = nnue("data", "filter", SAMPLE, "--seed", seed, "-o", f"{name}.bin", "--json")
        assert abs(json.loads(output)["kept"] - expected) < 4 * expected**0.5
    a, b, c = ((tmp_path / f"{name}.bin").read_bytes() for name in "abc")
    assert a == b != c


def test_rescoring_fills_its_batches_and_does_not_depend_on_them(tmp_path):
    sources = [numbered(tmp_path / "a.bin", range(600)), numbered(tmp_path / "b.binpack", [1, 2])]
    outputs = set()
    for size in 77, 20000, 10**6:
        sizes = []

        def evaluator(samples, sizes=sizes):
            sizes.append(len(samples))
            return samples["score"].astype(int) * 100

        count = rescore(list(map(str, sources)), tmp_path / "c.bin", evaluator, size, force=True)
        assert sizes == [size] * (count // size) + [count % size]
        outputs.add((tmp_path / "c.bin").read_bytes())
    expected = np.frombuffer(bytearray(b"".join(map(as_bin, sources))), RECORD)
    expected["score"] = np.minimum(expected["score"].astype(int) * 100, 31507)
    assert outputs == {expected.view(np.uint8).tobytes()}


def test_rescored_games_stay_chained_and_have_the_nets_values(tmp_path, small_run):
    records = [r if i % 5 else (*r[:2], 32002, *r[3:]) for g in SHAPES for i, r in enumerate(g)]
    (tmp_path / "a.plain").write_text(plain_text(records))
    (tmp_path / "a.fen").write_text("\n".join(record[0] for record in records))
    convert(tmp_path / "a.plain", tmp_path / "a.binpack")
    lines = nnue("eval", small_run / "last.ckpt", "--fens", "a.fen").splitlines()
    valued = [
        (*r[:2], int(line.split()[-1]), *r[3:]) for r, line in zip(records, lines, strict=True)
    ]
    command = "data", "rescore", "a.binpack", "--net", small_run / "last.ckpt", "-o"

    nnue(*command, "b.binpack", "--no-keep-unscored", "--batch-size", 100)
    (tmp_path / "c.plain").write_text(plain_text(valued))
    convert(tmp_path / "c.plain", tmp_path / "c.binpack")
    assert (tmp_path / "b.binpack").read_bytes() == (tmp_path / "c.binpack").read_bytes()
    assert "--force" in refusal(nnue, *command, "b.binpack")
    nnue(*command, "b.plain")
    kept = [old if old[2] == 32002 else new for old, new in zip(records, valued, strict=True)]
    assert read_plain(tmp_path / "b.plain") == kept


def test_the_evaluator_for_a_device_gives_the_same_scores(small_run):
    net, samples = read_net(small_run / "last.nnue"), sample_positions(3000)
    evaluator = on_device(net, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    found = np.concatenate([evaluator(samples[:1]), evaluator(samples[1:])])
    assert np.array_equal(found, evaluate(net, samples).value(net.arch))


@pytest.mark.parametrize("action", ["head", "interleave", "shuffle", "filter"])
def test_outputs_that_cannot_be(tmp_path, action):
    (tmp_path / "a.binpack").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "link.binpack").symlink_to("a.binpack")
    (tmp_path / "folder.bin").mkdir()
    for target, cause in {
        "a.binpack": "the source itself",
        "link.binpack": "the source itself",
        "folder.bin": "a folder",
        "nowhere/b.bin": "no such folder",
        "b.txt": "has to end in",
    }.items():
        message = refusal(nnue, "data", action, "a.binpack", "-o", target)
        assert target in message and cause in message
    assert (tmp_path / "a.binpack").read_bytes() == SAMPLE.read_bytes()
    assert len(list(tmp_path.iterdir())) == 3
