"""A teacher's quick play against python-chess, and the runs and files that are made of it."""

import re
import shutil

import chess
import numpy as np
import pytest
from helpers import SAMPLE as SAMPLE_FILE
from helpers import SMALL_RUN, VECTORS, last, nnue, refusal, samples_of, train

import nnue_forge
from nnue_forge import native
from nnue_forge.data_loader import walks
from nnue_forge.features.batch import SAMPLE
from nnue_forge.uci.verify import positions_from

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
FENS = (VECTORS / "positions.fen").read_text().splitlines()


@pytest.fixture
def teacher(small_run, monkeypatch):
    monkeypatch.setattr(walks, "GAMES", 2048)
    monkeypatch.setattr(walks, "VALIDATION_GAMES", 512)
    monkeypatch.setattr(walks, "BUILT_IN_STARTS", [str(SAMPLE_FILE)])
    return small_run / "last.nnue"


def offered(fen, games, threads=1):
    """All that the games offer in their first round, and those that they offer first."""
    play = native.Walks(samples_of([fen]).view(np.uint8), games, 0, 0, 1)
    samples, usable = np.empty(play.offers, SAMPLE), np.empty(play.offers, bool)
    play.offer(samples.view(np.uint8), usable, threads)
    boards = [board.tobytes() for board in samples["boards"]]
    return dict(zip(boards, usable, strict=True)), set(boards[::2])


def after(board, move):
    child = board.copy(stack=False)
    child.push(move)
    return samples_of([child.fen()])["boards"].tobytes()


def test_the_moves_are_legal_and_castling_and_promotions_are_among_them():
    special = [
        "4k3/8/8/8/8/8/8/R3K2R w - -",
        "4k3/8/8/8/8/5r2/8/R3K2R w - -",
        "1n2k3/P7/8/8/8/8/8/4K3 w - -",
    ]
    for fen in special + FENS[::6]:
        board = chess.Board(fen)
        board.ep_square, board.castling_rights = None, chess.BB_CORNERS
        board.castling_rights = board.clean_castling_rights()
        if not any(board.legal_moves) or board.was_into_check():
            continue
        legal = {after(board, move): not board.gives_check(move) for move in board.legal_moves}
        found = offered(fen, 300)[0]
        assert found.keys() <= legal.keys() and all(legal[b] for b in found if found[b]), fen
        assert fen not in special[:2] or found.keys() >= {
            after(board, move) for move in board.generate_castling_moves()
        }
    board = chess.Board(special[2])
    promotions = {after(board, move) for move in board.legal_moves if move.promotion}
    assert offered(special[2], 300)[1] <= promotions


def test_play_takes_what_hangs_and_saves_what_is_attacked():
    board = chess.Board("4k3/8/8/3q4/8/8/3R4/4K3 w - -")
    assert offered(board.fen(), 50)[1] == {after(board, chess.Move.from_uci("d2d5"))}
    board = chess.Board("4k3/8/4p3/3p4/2N5/8/8/4K3 w - -")
    flights = {after(board, move) for move in board.legal_moves if move.from_square == chess.C4}
    assert offered(board.fen(), 200)[1] == flights
    assert offered(FENS[0], 500, threads=2) == offered(FENS[0], 500)


def test_random_plies_keep_the_kings_where_the_starts_have_them():
    def kings_at_home(samples):
        kings = samples["boards"][:, 2] & samples["boards"][:, 3]
        return (kings & np.uint64(chess.BB_BACKRANKS) == kings).mean()

    starts = samples_of([fen for fen in FENS if len(chess.Board(fen).piece_map()) > 26])
    play = native.Walks(starts.view(np.uint8), 2000, 24, 0, 1)
    samples, usable = np.empty(play.offers, SAMPLE), np.empty(play.offers, bool)
    play.offer(samples.view(np.uint8), usable, 1)
    assert len(np.unique(samples["boards"][::2], axis=0)) > 1800
    assert kings_at_home(samples) > 0.8 * kings_at_home(starts)


def test_starts_are_drawn_by_their_score_and_their_pieces():
    starts = samples_of(
        ["4k3/pppppppp/8/8/8/8/PPPPPPPP/4K3 w"] * 2 + ["4k3/pppp4/8/8/8/8/PPP5/4K3 w"]
    )
    sums = walks._running_weights(lambda _: np.array([0, -200, 0]), starts)
    assert np.diff(sums, prepend=0) / sums[0] == pytest.approx([1, 0.5, 0.5], abs=1e-3)


def test_a_run_learns_its_teacher_and_resumes_exactly(teacher):
    flags = "distill", teacher, *SMALL_RUN, "--anneal", 0
    output = nnue(*flags, "--max-epochs", 3, "--default-root-dir", "whole")
    losses = [float(loss) for loss in re.findall(r"val_loss ([\d.]+)", output)]
    assert losses[2] < 0.9 * losses[0]
    nnue(*flags, "--max-epochs", 1)
    assert "Teacher:" in train("--resume-from-checkpoint", last("logs"), "--max-epochs", 3)
    assert last("logs", "last.nnue").read_bytes() == last("whole", "last.nnue").read_bytes()


def test_the_same_command_starts_a_run_and_goes_on_with_its_settings(teacher):
    command = "distill", teacher, *SMALL_RUN, "--resume-from-checkpoint", "auto"
    first = nnue(*command, "--max-epochs", 1, "--gamma", 0.5, "--optimizer-name", "adamw")
    assert "adamw" in first and "times 0.5 an epoch, to 0 over the last 50%" in first
    second = nnue(*command, "--max-epochs", 2)
    assert re.findall(r"Changed (\S+)", second) == ["--max-epochs"] and "adamw" in second


@pytest.mark.usefixtures("teacher")
def test_an_engine_teaches_another_shape_within_a_time(stockfish, tmp_path):
    (tmp_path / "a.epd").write_text("\n".join(FENS[:2]))
    flags = "--arch", "single,l1=16", "--batch-size", 256, "--max-time", 13, "--starts", "a.epd"
    flags += "--resume-from-checkpoint", "auto", "--accelerator", "cpu"
    output = nnue("distill", "--engine", stockfish, *flags)
    assert "Chess768^" in output and "whitened" in output
    assert (
        "(sf15.1)" in output and "from 2 positions" in output and "Length:     10 epochs" in output
    )
    assert "--engine" in refusal(nnue, "distill")


def test_generate_writes_the_positions_of_training_with_the_teachers_scores(teacher, tmp_path):
    nnue("data", "generate", "--net", teacher, "-o", "a.plain", "--positions", 20000, "--seed", 1)
    records = re.findall(
        r"fen (.*)\nmove .*\nscore (.*)\nply 9999", (tmp_path / "a.plain").read_text()
    )
    fens, scores = zip(*records, strict=True)
    net = nnue_forge.load(teacher)
    assert len(set(fens)) > 19000 and net.evaluate(fens) == list(map(int, scores))
    assert all(
        chess.Board(fen).is_valid() and not chess.Board(fen).is_check() for fen in fens[::10]
    )

    nnue("data", "generate", "--net", teacher, "-o", "a.binpack", "--positions", 20000, "--seed", 1)
    first = positions_from(tmp_path / "a.binpack", 1)
    assert first["boards"].tobytes() == samples_of(fens[:1])["boards"].tobytes()
    assert "--engine" in refusal(
        nnue, "data", "generate", "--net", teacher, "-o", "b.bin", "--depth", 3
    )
    assert "result" in refusal(nnue, "data", "generate", "--net", teacher, "-o", "b.bullet")


def test_auto_starts_new_run_for_other_teacher(teacher):
    flags = *SMALL_RUN, "--epoch-size", 1024, "--max-epochs", 1, "--resume-from-checkpoint", "auto"
    train(SAMPLE_FILE, *flags)
    assert "give a net as the teacher" in refusal(nnue, "distill", *flags)
    for version, source in (1, teacher), (2, last("logs", "last.nnue")):
        shutil.copy(source, "teacher.nnue")
        output = nnue("distill", "teacher.nnue", *flags)
        assert f"version_{version}\nEpoch 0:" in output and "whitened" in output
    assert "Continuing logs/lightning_logs/version_1" in nnue("distill", teacher, *flags)
    assert "Continuing logs/lightning_logs/version_0" in train(SAMPLE_FILE, *flags)


def test_max_time_fits_epoch_count_to_given_epoch_size(teacher, monkeypatch):
    monkeypatch.setattr("nnue_forge.bench.length.seconds_per_call", lambda *_: 1000.0)
    flags = *SMALL_RUN, "--epoch-size", 2048, "--validation-size", 0, "--max-time", 8000
    output = nnue("distill", teacher, *flags)
    assert "Length:     3 epochs, 2 steps of 1,024 positions" in output
