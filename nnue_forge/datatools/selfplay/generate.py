"""Training data from an engine's games against itself, on all cores."""

import contextlib
import itertools
import logging
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from nnue_forge import native
from nnue_forge.data_loader.fens import validate_book_size
from nnue_forge.datatools.games import Packed
from nnue_forge.datatools.output import check_target
from nnue_forge.datatools.selfplay.game import Game, SelfPlayWorker
from nnue_forge.datatools.selfplay.identity import InputFiles, compute_recipe
from nnue_forge.datatools.selfplay.openings import opening
from nnue_forge.datatools.selfplay.output import Progress, SelfPlayOutput
from nnue_forge.datatools.selfplay.settings import SelfPlay
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.processes import spread
from nnue_forge.support.threads import progress
from nnue_forge.uci.book import Book
from nnue_forge.uci.calibration import measure_units
from nnue_forge.uci.option_files import find_option_files
from nnue_forge.uci.options import parse_options
from nnue_forge.uci.process import Engine
from nnue_forge.uci.search import FaultError
from nnue_forge.uci.units import KNOWN_UNITS, Units

log = logging.getLogger("nnue")

MOST_FAILURES_IN_A_ROW = 3


@dataclass
class Played:
    seed: int
    path: Path  # the output, or the hidden file if an incomplete run may not replace that
    positions: int = 0
    games: int = 0
    failed_games: int = 0
    error: str | None = None  # why it ended early, with the games before it written


def generate(
    engine: Engine,
    target: Path,
    settings: SelfPlay,
    units: Units | None = None,
    stopping: Callable[[], bool] = lambda: False,
    force: bool = False,
) -> Played:
    """Play until `target` has its positions, or go on with an unfinished run of these settings.

    Games are written by their number, so the file does not depend on the number of workers.
    """
    options, paths = parse_options(settings.option), [engine.path]
    if settings.book:
        validate_book_size(Path(settings.book))
        paths.append(Path(settings.book))
        if settings.variant != "standard":
            raise InputError("--variant is not allowed with --book, whose positions decide it")
    option_files = find_option_files(engine.path, options)
    inputs = InputFiles.from_paths(paths, option_files)
    check_target(target, inputs.paths)
    # Without --units a resumed run keeps its row of the table, so that its file has one scale.
    candidates = [units] if units else [measure_units(engine, options), *KNOWN_UNITS]
    units_by_recipe = {compute_recipe(engine, settings, each): each for each in candidates}
    recipe = compute_recipe(engine, settings, candidates[0])
    new = Progress(recipe, secrets.randbelow(2**31) if settings.seed is None else settings.seed)
    new.inputs_sha256 = inputs.sha256
    output = SelfPlayOutput(
        target,
        force,
        new,
        any_seed=settings.seed is None,
        other_recipes=units_by_recipe.keys(),
        inputs=inputs if settings.positions > 1 else None,  # --positions 1 only recovers games
    )
    done = output.progress
    played, units = Played(done.seed, target), units_by_recipe[done.recipe]

    def save_and_ask() -> bool:
        """`spread` calls this also while no game ends."""
        output.save_if_due()
        return stopping()

    try:
        if done.positions:
            log.info(f"{target}: going on from {done.positions:,} positions")
        if done.positions < settings.positions:
            book = Book(Path(settings.book), done.seed) if settings.book else None
            numbers = itertools.count(done.next_game)
            openings = (opening(number, done.seed, settings, book) for number in numbers)
            worker = SelfPlayWorker(engine.path, options, option_files, settings, done.seed, units)
            workers = settings.workers or usable_cores()
            greeting = f"{engine.name}, {workers} at once, seed {done.seed}; {units.note}"
            with contextlib.closing(spread(worker, openings, workers, save_and_ask)) as games:
                _write(_without_faults(games, engine, played, greeting), output, settings.positions)
    except InputError as error:
        if not done.positions:
            raise
        played.error = str(error)
    finally:
        output.close(complete=done.positions >= settings.positions)
    if not done.positions:
        raise KeyboardInterrupt
    played.positions, played.games, played.path = done.positions, done.games, output.path
    return played


def _without_faults(
    games: Iterable[Game | FaultError], engine: Engine, played: Played, greeting: str
) -> Iterable[Game]:
    """Counts the failed games. `greeting` is logged once the engine has shown that it plays."""
    works, in_a_row = False, 0
    for game in games:
        if isinstance(game, FaultError):
            played.failed_games += 1
            in_a_row += 1
            if not works or in_a_row == MOST_FAILURES_IN_A_ROW:
                raise InputError(f"{engine.path}: the engine {game}")
            log.warning(f"{engine.path}: a game is dropped, because the engine {game}")
            continue
        if not works:
            log.info(greeting)
        works, in_a_row = True, 0
        yield game


def _write(games: Iterable[Game], output: SelfPlayOutput, positions: int) -> None:
    with progress(positions - output.progress.positions, " positions", delay=0) as bar:
        for game in games:
            room = positions - output.progress.positions
            moves, scores = game.moves[:room], game.scores[:room]
            packed = Packed.of(
                native.pack_game(output.format, game.fen, moves, scores, game.result)
            )
            output.add(packed, game.number)
            bar.update(packed.positions)
            if output.progress.positions == positions:
                return
