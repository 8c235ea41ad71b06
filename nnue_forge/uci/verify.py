"""Has an engine load a net, and compares what it prints with our integer evaluation."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import chess
import numpy as np

from nnue_forge import native
from nnue_forge.architecture.description import Architecture
from nnue_forge.data_loader.files import open_file
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import SAMPLE, Samples
from nnue_forge.formats.files import is_checkpoint, read_net
from nnue_forge.formats.net import Net
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.support.errors import InputError
from nnue_forge.uci.net_file import NetFile, make_net_file
from nnue_forge.uci.options import Options
from nnue_forge.uci.printing import KNOWN_RELEASES, LOPSIDED, main_net_numbers, small_net_numbers
from nnue_forge.uci.process import Engine

POSITIONS = 500
SAMPLED_CHUNKS = 8
_NUMBER = r"([-+]?\s*\d+\.\d\d)"
_TABLE_ROW = re.compile(rf"\|\s*{_NUMBER}\s*\|\s*{_NUMBER}\s*\|\s*{_NUMBER}\s*\| <--")
_NNUE_LINE = re.compile(rf"^NNUE evaluation:?\s+{_NUMBER} \(white", re.MULTILINE)
_EXACT_LINE = re.compile(r"^NNUE evaluation\s+([-+]?\d+) .*internal units", re.MULTILINE)
_FINAL_LINE = re.compile(rf"^Final evaluation\s+{_NUMBER}", re.MULTILINE)


class _Case(NamedTuple):
    board: chess.Board
    psqt: int
    positional: int
    value: int


def _board(sample: np.void) -> chess.Board:
    board = chess.Board(None)
    board.turn = not sample["black"]
    mover, *kind_bits = map(int, sample["boards"])
    for square in chess.SQUARES:
        if kind := sum((bits >> square & 1) << i for i, bits in enumerate(kind_bits)):
            board.set_piece_at(square, chess.Piece(kind, bool(mover >> square & 1) == board.turn))
    return board


def _printed(pattern: re.Pattern[str], text: str) -> list[int]:
    found = pattern.search(text)
    return [int(re.sub(r"[\s.]", "", number)) for number in found.groups()] if found else []


def positions_from(path: Path, count: int = POSITIONS) -> Samples:
    """Positions from all over a data file, unfiltered."""
    file = open_file(path)
    places = file.places()
    places = places[:: -(-len(places) // SAMPLED_CHUNKS)]
    samples = np.concatenate([native.all_samples(file.reader, at).view(SAMPLE) for at in places])
    return samples[np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)]


def _ask(
    engine: Engine, options: Options, file: NetFile, path: Path, boards: list[chess.Board]
) -> list[str]:
    """The engine's answer to `eval` for each board. `path` is the net's name in messages."""
    process = engine.run_eval(options, boards)
    *answers, rest = process.stdout.rpartition("uciok")[2].split("readyok")
    if len(answers) < len(boards):
        lines = [
            line for line in rest.splitlines() if "not loaded" in line
        ] or rest.strip().splitlines()
        said = lines[-1].replace(str(file.path), str(path)) if lines else "nothing"
        raise InputError(
            f"{path}: {engine.name} left with status {process.returncode} and said: {said}"
        )
    if f"using {file.path}" not in answers[0]:
        raise InputError(f"{path}: {engine.name} does not report that it uses the net")
    return answers


def _printed_and_allowed(
    engine: Engine, case: _Case, answer: str, small: bool
) -> tuple[list[int], list[list[int]]]:
    if exact := _printed(_EXACT_LINE, answer):  # from Stockfish 19 and its development versions
        return exact, [[case.value]]
    if engine.release not in KNOWN_RELEASES:
        raise InputError(f"{engine.path}: what {engine.name} prints is not known; use a release")
    inputs = engine.release, case.psqt, case.positional, case.board
    if small:
        return _printed(_FINAL_LINE, answer), [[n] for n in sorted(small_net_numbers(*inputs))]
    return _printed(_TABLE_ROW, answer) + _printed(_NNUE_LINE, answer), [main_net_numbers(*inputs)]


def verify(
    paths: Sequence[Path],
    engine: Engine,
    samples: Samples | None = None,
    options: Options = (),
    given: Architecture | None = None,
) -> Iterator[tuple[Path, int]]:
    """Load the nets together, a main and a small one, and compare each.

    Yield each path with the number of positions compared. Any difference is an InputError.
    """
    with tempfile.TemporaryDirectory() as folder:  # UCI cannot quote a path, so it gets a plain one
        nets = []
        for number, path in enumerate(paths):
            is_checkpoint(path)
            file = make_net_file(path, Path(folder, f"net-{number}"), given)
            net = read_net(file.path, file.arch)
            _require_fit(net.arch, path, engine)
            if any(name.lower() == file.option.lower() for name, _ in options):
                raise InputError(f"{path}: {file.option} is already set, by a net or by --option")
            options += ((file.option, str(file.path)),)
            nets.append((net, file, path))
        for name, _ in options:
            if not engine.has_option(name):
                raise InputError(f"{engine.path}: {engine.name} has no option '{name}'")
        for net, file, path in nets:
            yield path, _compare(net, file, path, engine, samples, options)


def _require_fit(arch: Architecture, path: Path, engine: Engine) -> None:
    # A custom shape is for a custom build, which may bear any release's name.
    if engine.release and arch.engines and engine.release not in arch.engines:
        raise InputError(f"{path}: this {arch.name} net is for {arch.loaded_by}, not {engine.name}")


def _compare(
    net: Net, file: NetFile, path: Path, engine: Engine, samples: Samples | None, options: Options
) -> int:
    small = net.arch.option != "EvalFile"
    if small and not engine.release:
        raise InputError(f"{engine.path}: what {engine.name} prints is not known; use a release")
    if samples is None:
        filters = Filters(simple_eval_skipping=LOPSIDED if small else 0)
        samples = sample_positions(POSITIONS, filters)
    boards = [_board(sample) for sample in samples]
    raw = evaluate(net, samples)
    columns = raw.psqt.tolist(), raw.positional.tolist(), raw.value(net.arch).tolist()
    cases = [
        _Case(*case)
        for case in zip(boards, *columns, strict=True)
        if not case[0].is_check() and not case[0].was_into_check()
    ]
    if small:
        cases = [
            c for c in cases if small_net_numbers(engine.release, c.psqt, c.positional, c.board)
        ]
    if not cases:
        raise InputError(
            f"{path}: {engine.name} would show this net's value in none of the positions"
        )

    answers = _ask(engine, options, file, path, [case.board for case in cases])
    for case, answer in zip(cases, answers, strict=True):
        printed, allowed = _printed_and_allowed(engine, case, answer, small)
        if printed not in allowed:
            raise InputError(
                f"{path}: for {case.board.fen()}, {engine.name} prints {printed} where the net"
                f" gives {allowed[0]}"
            )
    return len(cases)
