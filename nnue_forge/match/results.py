"""The results of one net against one baseline: a file that grows by a line for each pair."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from nnue_forge.match.elo import Counts
from nnue_forge.match.rules import Game, Pair
from nnue_forge.support.atomic import writing
from nnue_forge.support.errors import InputError
from nnue_forge.uci.option_files import OptionFile, is_any_newer

FOLDER = "matches"
SUFFIX = ".jsonl"
FILE_DIGESTS = "option_files"  # a key of the conditions, present if options name any files


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Heading:
    """The first line of a results file."""

    conditions: dict[str, Any]  # all but the net that has a bearing on the games
    net: str  # the identity of the player's net
    title: str  # the conditions in words
    file: str
    step: int | None = None  # of a run's net
    modified: int = 0  # the st_mtime_ns of a run's net

    @property
    def file_name(self) -> str:
        return f"{fingerprint(self.conditions)}-{fingerprint(self.net)}{SUFFIX}"


def read_heading(path: Path) -> Heading:
    try:
        with path.open("rb") as file:
            heading = Heading(**json.loads(file.readline(1 << 20)))
        if heading.file_name != path.name:
            raise ValueError
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged or renamed; delete it to play again") from error
    return heading


def read_pairs(path: Path) -> Iterator[Pair]:
    """A line that was cut short is passed over, and its pair is played again."""
    with path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, TypeError, KeyError):
                row = json.loads(line)
                first, second = (Game(**game) for game in row["games"])
                if {first.white_halves, second.white_halves} <= {0, 1, 2}:
                    yield Pair(row["opening"], (first, second))


def migrate_results(directory: Path, heading: Heading, files: Sequence[OptionFile]) -> None:
    """Add the digests of `files` to results of version 0.4.0, if no file is newer than those."""
    conditions = {key: value for key, value in heading.conditions.items() if key != FILE_DIGESTS}
    old_path = directory / replace(heading, conditions=conditions).file_name
    new_path = directory / heading.file_name
    if new_path.exists() or not old_path.exists() or is_any_newer(files, old_path):
        return
    with writing(new_path) as out:
        out.write(json.dumps(asdict(heading)).encode() + b"\n")
        out.write(old_path.read_bytes().partition(b"\n")[2])
    old_path.unlink()


class Results:
    def __init__(self, folder: Path, heading: Heading, fresh: bool = False) -> None:
        self.path = folder / heading.file_name
        folder.mkdir(parents=True, exist_ok=True)
        if fresh or not self.path.exists():
            with writing(self.path) as out:
                out.write(json.dumps(asdict(heading)).encode())
        read_heading(self.path)
        self.earlier = {pair.opening: pair for pair in read_pairs(self.path)}

    def add(self, pair: Pair) -> None:
        try:
            with self.path.open("ab") as out:  # the line break comes first, to end a torn line
                out.write(b"\n" + json.dumps(asdict(pair)).encode())
        except OSError as error:
            raise InputError(f"{self.path}: cannot write: {error.strerror}") from error


class PairCounts:
    """Counts pairs. One that repeats another is no new evidence, and is left out."""

    def __init__(self) -> None:
        self.counts: Counts = (0,) * 5
        self.losses_draws_wins = [0, 0, 0]
        self.forfeits = self.repeats = 0
        self._seen: set[int | str] = set()

    def add(self, pair: Pair) -> bool:
        if not self._seen.isdisjoint(marks := (pair.opening, pair.endings_hash)):
            self.repeats += 1
            return False
        self._seen.update(marks)
        counts = list(self.counts)
        counts[sum(pair.halves)] += 1
        self.counts = tuple(counts)
        for halves, game in zip(pair.halves, pair.games, strict=True):
            self.losses_draws_wins[halves] += 1
            self.forfeits += bool(game.fault)
        return True
