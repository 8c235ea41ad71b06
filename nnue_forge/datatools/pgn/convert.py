"""Training data from PGN files with engines' evaluations, on all cores."""

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nnue_forge import native
from nnue_forge.data_loader.folders import is_tar
from nnue_forge.datatools.games import Games, Packed
from nnue_forge.datatools.output import writing_games
from nnue_forge.datatools.pgn.game import read_game
from nnue_forge.datatools.pgn.perspective import Perspective, infer_perspectives
from nnue_forge.datatools.pgn.sources import find_pgn_files, iterate_pgn_members
from nnue_forge.datatools.pgn.text import game_texts
from nnue_forge.native import Format
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.processes import Job, spread
from nnue_forge.support.text import is_compressed
from nnue_forge.support.threads import progress
from nnue_forge.uci.units import Units

log = logging.getLogger("nnue")

TASK_BYTES = 1 << 17
BYTES_FOR_A_PROCESS = 1 << 19  # less than this is converted before a process has started
USUAL_COMPRESSION = 5
WRITE_BATCH_GAMES = 256
UNSCORED, DAMAGED = "without evaluations", "damaged"
AMBIGUOUS = "whose scores could be the mover's or White's"


class _GameText(NamedTuple):
    path: Path
    line: int  # the number of its first line
    text: str


@dataclass
class _EncodedGame:
    path: Path
    left_out: str | None = None  # the reason
    # One encoding if the game is conclusive, or the same in both perspectives; otherwise two.
    encodings: dict[Perspective, Packed] = field(default_factory=dict)
    detected: Perspective | None = None
    units: set[Units] = field(default_factory=set)


@dataclass
class Converted:
    positions: int = 0
    games: int = 0
    overridden_count: int = 0  # games that were not read in the default perspective
    left_out: Counter[str] = field(default_factory=Counter)
    units: set[Units] = field(default_factory=set)

    def describe_left_out(self) -> str:
        return ", ".join(f"{count:,} {why}" for why, count in self.left_out.most_common())


@dataclass(frozen=True)
class _Converter(Job[list[_GameText], list[_EncodedGame]]):
    format: Format
    units: Units | None
    skip_damaged: bool

    def do(self, task: list[_GameText]) -> list[_EncodedGame]:
        games = []
        for path, line, text in task:
            try:
                games.append(self._encode_game(path, text))
            except InputError as error:
                if not self.skip_damaged:
                    raise InputError(
                        f"{path}: the game at line {line}: {error};"
                        " --skip-damaged leaves such games out"
                    ) from error
                games.append(_EncodedGame(path, DAMAGED))
        return games

    def _encode_game(self, path: Path, text: str) -> _EncodedGame:
        game = read_game(text, self.units)
        if game.left_out:
            return _EncodedGame(path, game.left_out)
        detected = game.detector.get_perspective()
        candidates = [detected or Perspective.MOVER]
        if not detected and game.get_scores(Perspective.WHITE) != game.scores:
            candidates.append(Perspective.WHITE)
        encodings = {}
        for perspective in candidates:
            scores = game.get_scores(perspective)
            packed = native.pack_game(self.format, game.fen, game.moves, scores, game.result)
            encodings[perspective] = Packed.of(packed)
        left_out = None if encodings[candidates[0]].positions else UNSCORED
        return _EncodedGame(path, left_out, encodings, detected, game.units)


def convert_pgn(
    source: Path,
    target: Path,
    units: Units | None = None,
    for_white: bool = False,
    skip_damaged: bool = False,
    force: bool = False,
) -> Converted:
    """`source` is a file, a tar archive, a directory or a glob. `units` is as in `read_game`.

    With `for_white`, the default perspective of `infer_perspectives` is White's.
    """
    paths, total = find_pgn_files(source), Converted()
    compressed = any(is_compressed(path) or is_tar(path) for path in paths)
    size = sum(path.stat().st_size for path in paths)
    text_size = size * USUAL_COMPRESSION if compressed else size
    workers = min(usable_cores(), text_size // BYTES_FOR_A_PROCESS)
    default = Perspective.WHITE if for_white else Perspective.MOVER
    with (
        writing_games(target, paths, force) as output,
        progress(None if compressed else size) as bar,
    ):
        job = _Converter(output.format, units, skip_damaged)
        tasks = _tasks(_read_games(paths, bar.update))
        results = spread(job, tasks, workers) if workers > 1 else (job.do(t) for t in tasks)
        with contextlib.closing(results):
            games = _select_encodings(itertools.chain.from_iterable(results), default, total)
            while batch := list(itertools.islice(games, WRITE_BATCH_GAMES)):
                output.write(Games.joined(batch))
        if not total.positions:
            raise InputError(
                f"{source}: no finished game has comments such as {{+0.25/12}} or [%eval 0.25]"
                f" in UTF-8 (games: {total.describe_left_out() or 'none'})"
            )
    for note in sorted(units.note for units in total.units):
        log.info(f"{source}: {note}")
    return total


def _read_games(paths: Iterable[Path], advance: Callable[[int], object]) -> Iterator[_GameText]:
    for path in paths:
        for member_path, source in iterate_pgn_members(path):
            for line, text in game_texts(member_path, source, advance):
                yield _GameText(member_path, line, text)


def _select_encodings(
    games: Iterable[_EncodedGame], default: Perspective, total: Converted
) -> Iterator[Games]:
    """Yield each usable game in its perspective, and count all games in `total`."""
    for _, file_games in itertools.groupby(games, lambda game: game.path):
        detections = ((game, game.detected) for game in file_games)
        for game, inferred in infer_perspectives(detections, default):
            is_ambiguous = len(game.encodings) > 1
            perspective = inferred if is_ambiguous else next(iter(game.encodings), None)
            if game.left_out or not perspective:
                total.left_out[game.left_out or AMBIGUOUS] += 1
                continue
            packed = game.encodings[perspective]
            total.positions += packed.positions
            total.games += 1
            total.overridden_count += bool(is_ambiguous or game.detected) and perspective != default
            total.units |= game.units
            yield packed.games


def _tasks(games: Iterable[_GameText]) -> Iterator[list[_GameText]]:
    task: list[_GameText] = []
    size = 0
    for game in games:
        task.append(game)
        if (size := size + len(game.text)) >= TASK_BYTES:
            yield task
            task, size = [], 0
    if task:
        yield task
