import os
import shutil
import signal
import subprocess

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

# A job that a script starts in the background ignores SIGINT, and one under nohup SIGHUP. The
# commands under test would inherit that, and never stop.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)  # exec resets a handler to the default action

from helpers import ROOT, SAMPLE, SMALL_RUN, STOCKFISH, last, train  # noqa: E402


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    """Nets are large, so no file stays behind."""
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """Data that the repository may not hold."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.parent.exists():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture(scope="session")
def stockfish():
    if not STOCKFISH or "Stockfish 15.1" not in subprocess.getoutput(f"'{STOCKFISH}' quit"):
        (pytest.fail if os.environ.get("NNUE_NEEDS_STOCKFISH") else pytest.skip)(
            "needs Stockfish 15.1"
        )
    return STOCKFISH


@pytest.fixture(scope="session")
def official(stockfish, tmp_path_factory):
    from nnue_forge.uci.process import Engine

    folder = tmp_path_factory.mktemp("official")
    Engine.open(stockfish).run(["export_net official.nnue"], folder)
    return folder / "official.nnue"


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """The checkpoints of a short sf17-small run."""
    root = tmp_path_factory.mktemp("small_run")
    train(SAMPLE, *SMALL_RUN, "--max-epochs", 3, "--lr", 2e-3, "--default-root-dir", root)
    return last(root).parent
