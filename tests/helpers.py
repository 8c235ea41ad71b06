"""Paths, and ways to run the commands."""

import contextlib
import io
import multiprocessing
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import chess
import numpy as np
import pytest
import torch

from nnue_forge import native
from nnue_forge.cli import main as nnue_script
from nnue_forge.cli import serialize as serialize_script
from nnue_forge.cli import train as train_script
from nnue_forge.data_loader.files import BUNDLED_SAMPLE as SAMPLE
from nnue_forge.features.batch import SAMPLE as SAMPLE_TYPE
from nnue_forge.features.batch import array_field
from nnue_forge.features.sets import HALFKA_V2_HM
from nnue_forge.model import array_of
from nnue_forge.nets.fresh import fresh_model

GPU = torch.cuda.is_available()
ROOT = Path(__file__).parents[1]
DATA, VECTORS = ROOT / "tests" / "data", ROOT / "tests" / "vectors"
STOCKFISH = shutil.which("stockfish", path=os.environ["PATH"] + ":/usr/games")
SMALL_RUN = ("--arch", "sf17-small", "--batch-size", 1024, "--epoch-size", 10240, "--seed", 1)
SMALL_RUN += ("--accelerator", "cpu", "--threads", 2)
CROWDED = "4B3/2NQ1K2/2RNRnB1/1QnQNq1b/2QnRnQ1/1b1Qnqn1/2Rnrkr1/4nq2 w"  # it has 150 threats
NO_FILTERS = dict(
    smart_fen_skipping=False,
    wld_fen_skipping=False,
    soft_early_fen_skipping=0,
    unscored_skipping=False,
)

__all__ = ["SAMPLE"]


def _in_process(main):
    def run(*arguments):
        """Return all that the command printed."""
        out, handler = io.StringIO(), signal.getsignal(signal.SIGINT)
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
                main([str(argument) for argument in arguments])
        except SystemExit as exit:
            exit.printed = out.getvalue()
            raise
        finally:
            signal.signal(signal.SIGINT, handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return out.getvalue()

    return run


train = _in_process(train_script.main)
serialize = _in_process(serialize_script.main)
nnue = _in_process(nnue_script.main)


def refusal(command, *arguments):
    """The one line with which a command fails."""
    with pytest.raises(SystemExit) as caught:
        command(*arguments)
    code = caught.value.code
    assert code not in (0, None)
    message = code if isinstance(code, str) else caught.value.printed.strip()
    assert message.startswith("error: ") and "\n" not in message
    return message


def train_command(*arguments):
    return [sys.executable, str(ROOT / "train.py"), *map(str, arguments)]


def _run_trainer(arguments, pipe):
    with open(pipe.fileno(), "w", buffering=1, closefd=False) as output:
        sys.stdout = sys.stderr = output
        try:
            train_script.main(arguments)
        except Exception:
            traceback.print_exc()


def fork_trainer(*arguments):
    """Return a training process and its output. A fork server saves the seconds of its imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nnue_forge.training.run"])
    reader, writer = context.Pipe(duplex=False)
    with reader, writer:
        process = context.Process(
            target=_run_trainer, args=(list(map(str, arguments)), writer), daemon=True
        )
        process.start()
        return process, open(os.dup(reader.fileno()))


def last(root, name="last.ckpt"):
    """A file of the root's newest run."""
    runs = Path(root).glob("lightning_logs/version_*")
    return max(runs, key=lambda run: int(run.name.split("_")[1])) / "checkpoints" / name


def field(buffer, size, name, features=HALFKA_V2_HM):
    return array_field(buffer, features, size, name)


def samples_of(fens):
    """A FEN may end after its side to move."""
    whole = (fen if fen.count(" ") > 1 else f"{fen} - -" for fen in fens)
    return np.frombuffer(b"".join(map(native.parse_fen, whole)), SAMPLE_TYPE)


def plain_text(records):
    """From (fen, move, score, ply, result)."""
    return "".join("fen {}\nmove {}\nscore {}\nply {}\nresult {}\ne\n".format(*r) for r in records)


def random_games(seed, games, longest=120):
    """Records of random games, which reach castling, en passant and promotion."""
    rng = np.random.default_rng(seed)
    for _ in range(games):
        board, result = chess.Board(), int(rng.integers(-1, 2))
        while board.ply() < longest and (moves := list(board.legal_moves)):
            special = [m for m in moves if board.is_en_passant(m) or board.is_castling(m)]
            pool = special if special and rng.random() < 0.5 else moves
            move = pool[rng.integers(len(pool))]
            score = int(
                rng.integers(-32768, 32768) if rng.random() < 0.1 else rng.integers(-99, 99)
            )
            yield board.fen(), move.uci(), score, board.ply(), result
            board.push(move)
            result = -result


def rough_model(arch, virtual=True):
    """Random weights that reach both ends of every clamp, and some that float16 cannot hold."""
    model, generator = fresh_model(arch, virtual), torch.Generator().manual_seed(1)
    spread = {"ft": 0.08, "listed": 0.2, "fc0": 6 / arch.width**0.5, "fc1": 0.5, "fc2": 0.2}
    if not arch.head.fc1:
        spread["fc0"] /= 3
    for name, weight in model.tensors().items():
        weight += (
            spread.get(array_of(name), 0.1) / 2 * torch.randn(weight.shape, generator=generator)
        )
    if arch.features.pieces.name == "HalfKAv2_hm":
        table, king = model.tensors()["ft"], arch.features.pieces.king_squares().index([4])
        table[king, :, 5] = 0
        table[king, 640 + 4, 5] = 40.01  # the own king's row, and the bias that all but cancels it
        model.tensors()["ft_bias"][0, 5] = -39.6
    if arch.head.skip != "none":
        model.tensors()["fc0_bias"][3 % arch.stacks.count, -1] = 25  # past the skip's margin
    model.clip_all()
    return model
