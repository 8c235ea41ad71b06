"""What the tools that turn data files into one new file have in common."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from nnue_forge import native
from nnue_forge.data_loader.dataset import Damage, DataSet
from nnue_forge.data_loader.files import ChunkSpan, IndexedFile, expand_all
from nnue_forge.datatools.games import Games, Label, Packed
from nnue_forge.datatools.output import Output, check_data_target, warn_of_losses, writing_games
from nnue_forge.support.errors import InputError
from nnue_forge.support.threads import MOST_WRITING_THREADS, over_chunks


class Part(NamedTuple):
    """One chunk of one input."""

    file: IndexedFile
    place: ChunkSpan
    number: int  # within the file

    @property
    def length(self) -> int:
        return self.place[1]


@dataclass
class Rewriting:
    """The inputs and the output of one tool's run."""

    data: DataSet
    parts: list[Part]
    output: Output
    positions: int = 0  # packed for the output so far

    def games(self, parts: Sequence[Part], apart: bool = False) -> Iterator[tuple[Part, Games]]:
        """Whole games: one that crosses into the file's next chunk comes with that chunk."""

        def pack(part: Part) -> Packed:
            reader, format = part.file.reader, self.output.format
            return Packed.of(native.pack_chunk(reader, part.place, format, apart=apart))

        unfinished_games: dict[Path, tuple[Games, Label]] = {}
        for part, packed in over_chunks(pack, parts, lambda p: p.length, MOST_WRITING_THREADS):
            self.positions += packed.positions
            games = packed.games
            if part.file.path in unfinished_games:
                before, last = unfinished_games.pop(part.file.path)
                if native.same_game(last, packed.first):
                    games = before.continued_by(games)
                else:
                    games = Games.joined([before, games])
            if len(games) and part.number + 1 < len(part.file.chunks):
                games, unfinished = games.without_last()
                unfinished_games[part.file.path] = unfinished, packed.last
            yield part, games


@contextlib.contextmanager
def rewriting(
    patterns: Sequence[str], target: Path, force: bool, filtered: bool = False
) -> Iterator[Rewriting]:
    """Any damage in the inputs is an error, since the output may come to replace them."""
    check_data_target(target, expand_all(patterns), force)
    data = replace(DataSet.open(patterns), damage=Damage(tolerated=False))
    if (repeat_counts := data.repeat_counts).max() > 1:
        raise InputError(
            f"{data.files[repeat_counts.argmax()].path}: it is named more than once, but would be"
            " written once; a repeated path is a weight only in training"
        )
    parts = [Part(file, place, i) for file in data.files for i, place in enumerate(file.places())]
    with writing_games(target, force=force) as output:
        yield Rewriting(data, parts, output)
    warn_of_losses(data.files, output.format, filtered)
