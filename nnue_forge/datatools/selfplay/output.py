"""The output of self-play, which survives a full disk or kill -9 and can be continued.

While games are played they go to the hidden file .NAME.games, which training does not read, and
.NAME.progress says how much of that is whole. However a run ends, other than by being killed, the
games are renamed to NAME; but only a complete run replaces an existing NAME. The progress file
is also the lock, and stays until the run is complete.
"""

import contextlib
import fcntl
import json
import os
import struct
import time
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from nnue_forge.data_loader.formats import written_format
from nnue_forge.datatools.games import Packed
from nnue_forge.datatools.output import check_target
from nnue_forge.datatools.selfplay.identity import InputFiles
from nnue_forge.native import FULL_CHUNK, Format
from nnue_forge.support.atomic import refuse_replacing
from nnue_forge.support.errors import InputError

SAVE_SECONDS = 1
PROGRESS_BYTES = 512  # one sector, rewritten in place, so that saving needs no free space
CHUNK_HEADER = struct.Struct("<4sI")


@dataclass
class Progress:
    recipe: str  # a digest of all that decides the games, apart from the seed
    seed: int
    next_game: int = 0
    games: int = 0
    positions: int = 0
    size: int = 0  # the bytes that hold whole games
    chunk_start: int = 0  # of the binpack chunk that is being filled
    modified: int = 0  # the output's st_mtime_ns, by which a later run knows it for its own
    inputs_sha256: str = ""  # of InputFiles; empty in version 0.4.0, and for --net


class SelfPlayOutput:
    def __init__(
        self,
        target: Path,
        force: bool,
        new: Progress,
        any_seed: bool,
        other_recipes: Collection[str] = (),
        inputs: InputFiles | None = None,
    ) -> None:
        """Resume an unfinished run, or else start with `new`.

        A run is resumed if it has the recipe of `new` or one of `other_recipes`, and `inputs` are
        unchanged.
        """
        self.target, self.force, self.format = target, force, written_format(target)
        self.games_path = target.with_name(f".{target.name}.games")
        self._progress_path = target.with_name(f".{target.name}.progress")
        check_target(target, ())
        with self._naming_errors(), contextlib.ExitStack() as on_failure:
            self._progress_fd = os.open(self._progress_path, os.O_RDWR | os.O_CREAT, 0o666)
            on_failure.callback(os.close, self._progress_fd)
            self._lock()
            if not os.fstat(self._progress_fd).st_size:
                on_failure.callback(self._progress_path.unlink)
            recipes, seed = {new.recipe, *other_recipes}, None if any_seed else new.seed
            self.progress = self._continued(recipes, seed, inputs) or new
            if inputs:
                self.progress.inputs_sha256 = inputs.sha256
            self._write_progress()
            self._games_fd = os.open(self.games_path, os.O_RDWR | os.O_CREAT, 0o666)
            on_failure.pop_all()
        self._saved_size, self._saved_at = self.progress.size, time.monotonic()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._progress_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = os.fstat(self._progress_fd).st_nlink > 0  # else its holder has just finished
        except BlockingIOError:
            locked = False
        if not locked:
            raise InputError(f"{self.target}: another command is writing it; choose another name")

    def _continued(
        self, recipes: Collection[str], seed: int | None, inputs: InputFiles | None
    ) -> Progress | None:
        """The earlier progress, if it is this run's. Refuses to replace any other games."""
        try:
            old = Progress(**json.loads(os.pread(self._progress_fd, PROGRESS_BYTES, 0)))
        except (ValueError, TypeError):
            old = None
        hidden = self.games_path.stat().st_size if self.games_path.exists() else 0
        same = old is not None and old.recipe in recipes and seed in (None, old.seed)
        if old and same and inputs and inputs.has_changed(old.inputs_sha256, self._progress_path):
            if old.size and (hidden or self.target.exists()) and not self.force:
                raise InputError(
                    f"{self.target}: cannot resume, because the engine, net or book has changed"
                    f" ({', '.join(map(str, inputs.paths))}); restore it, choose another output,"
                    " or restart with --force"
                )
            same = False
        if old and same and not hidden and self.target.exists():
            status = self.target.stat()
            if (status.st_size, status.st_mtime_ns) == (old.size, old.modified):
                self.target.rename(self.games_path)
                return old
        refuse_replacing(self.target, self.force, "training data")
        if old and same and 0 < old.size <= hidden:
            return old
        if hidden and not (old and old.size == 0) and not self.force:
            raise InputError(
                f"{self.target}: {self.games_path.name} holds the games of a killed run with other"
                " settings; repeat that command to go on, choose another name, or --force"
            )
        return None

    def add(self, game: Packed, number: int) -> None:
        """If the disk is full, the game is left out whole."""
        progress, data = self.progress, game.games.data.tobytes()
        chunk_start = progress.chunk_start
        with self._naming_errors():
            chunk_is_open = progress.size and self._chunk_length < FULL_CHUNK
            if data and self.format == Format.binpack and not chunk_is_open:
                self._write_chunk_header()
                chunk_start, data = progress.size, bytes(CHUNK_HEADER.size) + data
            written = 0
            while written < len(data):
                written += os.pwrite(self._games_fd, data[written:], progress.size + written)
        progress.size += len(data)
        progress.chunk_start, progress.next_game = chunk_start, number + 1
        progress.positions += game.positions
        progress.games += game.positions > 0

    def save_if_due(self) -> None:
        due = time.monotonic() - self._saved_at >= SAVE_SECONDS
        if due and self.progress.size != self._saved_size:
            with self._naming_errors():
                os.fsync(self._games_fd)  # before the progress, which vouches for these bytes
                self._write_progress()
            self._saved_size, self._saved_at = self.progress.size, time.monotonic()

    def close(self, complete: bool) -> None:
        """Rename the games to the target, unless they are incomplete and would replace a file.

        A later run can add to games that are not `complete`.
        """
        try:
            with self._naming_errors():
                if self.progress.size:
                    self._publish(complete)
                else:
                    self.games_path.unlink()
                if complete or not self.progress.size:
                    self._progress_path.unlink()
        finally:
            os.close(self._games_fd)
            os.close(self._progress_fd)

    def _publish(self, complete: bool) -> None:
        os.ftruncate(self._games_fd, self.progress.size)
        self._write_chunk_header()
        os.fsync(self._games_fd)
        self.progress.modified = os.fstat(self._games_fd).st_mtime_ns
        self._write_progress()
        if self.target.exists() and not self.force:
            raise InputError(
                f"{self.target}: another program has made this file meanwhile; move it away and"
                f" repeat the command, which takes the games from {self.games_path.name}"
            )
        if complete or not self.target.exists():
            self.games_path.replace(self.target)

    @property
    def path(self) -> Path:
        """The file that holds the games."""
        return self.games_path if self.games_path.exists() else self.target

    @property
    def _chunk_length(self) -> int:
        return self.progress.size - self.progress.chunk_start - CHUNK_HEADER.size

    def _write_chunk_header(self) -> None:
        if self.format == Format.binpack and self.progress.size:
            header = CHUNK_HEADER.pack(b"BINP", self._chunk_length)
            os.pwrite(self._games_fd, header, self.progress.chunk_start)

    def _write_progress(self) -> None:
        text = json.dumps(asdict(self.progress)).ljust(PROGRESS_BYTES)
        os.pwrite(self._progress_fd, text.encode(), 0)

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{self.target}: cannot write: {error.strerror}") from error
