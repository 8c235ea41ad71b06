"""An output file of the data tools: written whole or not at all, and never over an input."""

import contextlib
import logging
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nnue_forge.data_loader.files import File
from nnue_forge.data_loader.formats import written_format
from nnue_forge.datatools.games import Games
from nnue_forge.native import FULL_CHUNK, Format
from nnue_forge.support.atomic import refuse_overwriting, refuse_replacing, writing
from nnue_forge.support.errors import InputError

log = logging.getLogger("nnue")


def check_target(target: Path, sources: Iterable[Path]) -> None:
    """Finds now what would otherwise fail when the work is done."""
    if target.is_dir():
        raise InputError(f"{target}: this is a folder; name a file")
    if not target.parent.is_dir():
        raise InputError(f"{target}: cannot write: no such folder")
    for source in sources:
        refuse_overwriting(source, target)


def check_data_target(target: Path, sources: Iterable[Path], force: bool) -> Format:
    """Return the format that the target's name asks for."""
    check_target(target, sources)
    format = written_format(target)
    refuse_replacing(target, force, "training data")
    return format


def warn_of_losses(sources: Sequence[File], format: Format, filtered: bool = False) -> None:
    """Says what the filters will no longer see, or will see wrongly, in the written format."""
    if format.has_plies and (file := next((f for f in sources if not f.format.has_plies), None)):
        log.warning(
            f"{file.path}: {file.format.name} has no moves or plies, so its positions are written"
            " at ply 0; training reads it directly, and then allows for that"
        )
    if not format.has_moves and not filtered and any(file.format.has_moves for file in sources):
        log.warning(
            f"{format.name} has no moves, so no trainer can skip captures in it;"
            " `nnue data filter` writes it without them"
        )


class Output:
    """Takes games that are encoded in its format already, and gives a .binpack its chunks."""

    def __init__(self, file: BinaryIO, format: Format) -> None:
        self.format, self._file = format, file
        self._chunk = bytearray()

    def write(self, games: Games) -> None:
        if self.format != Format.binpack:
            self._file.write(games.data.data)
            return
        start = 0
        while start < len(games.data):
            last_game = np.searchsorted(games.ends, start + FULL_CHUNK - len(self._chunk))
            end = int(games.ends[min(int(last_game), len(games) - 1)])
            self._chunk += games.data[start:end].data
            start = end
            if len(self._chunk) >= FULL_CHUNK:
                self.flush()

    def flush(self) -> None:
        if self._chunk:
            self._file.write(struct.pack("<4sI", b"BINP", len(self._chunk)))
            self._file.write(self._chunk)
            self._chunk.clear()


@contextlib.contextmanager
def writing_data(target: Path, force: bool) -> Iterator[BinaryIO]:
    with writing(target) as file:
        yield file
        refuse_replacing(target, force, "training data")  # another command may have finished first


@contextlib.contextmanager
def writing_games(
    target: Path, sources: Iterable[Path] = (), force: bool = False
) -> Iterator[Output]:
    format = check_data_target(target, sources, force)
    with writing_data(target, force) as file:
        output = Output(file, format)
        yield output
        output.flush()
        if not file.tell():
            raise InputError(f"{target}: not written: there are no positions to put in it")
