"""Files are written whole or not at all.

Unfinished work has a hidden name, and beside it a lock file that its writer holds. The system
releases that lock however the writer ends, so the next writer in the folder can tell what a killed
one left from what a living one needs.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from nnue_forge.support.errors import InputError

PARTIAL = ".*.partial"  # matches what a killed writer leaves behind


_UNFINISHED = re.compile(r"(\..+\.[0-9a-z_]{8})(?:\.lock)?\.partial", re.DOTALL)
# Locks may not reach across a network, so another machine's work has to lie idle this long.
_ABANDONED_AFTER_SECONDS = 24 * 3600


@contextlib.contextmanager
def scratch(target: Path) -> Iterator[Path]:
    """Yield an unused hidden path beside `target`, for a file or a folder that is then removed."""
    remove_abandoned(target.parent)
    partial, lock = _partial_and_lock(target.parent, f".{target.name[:50]}.{secrets.token_hex(4)}")
    with lock.open("xb", buffering=0) as held:
        try:
            with contextlib.suppress(OSError):  # without locks, only idleness shows a dead writer
                fcntl.flock(held, fcntl.LOCK_EX)
                held.write(_this_machine())
            yield partial
        finally:
            _remove(partial, lock)


def remove_abandoned(folder: Path) -> None:
    """Remove what killed writers have left in this folder."""
    with contextlib.suppress(OSError):
        for stem in {found[1] for found in map(_UNFINISHED.fullmatch, os.listdir(folder)) if found}:
            partial, lock = _partial_and_lock(folder, stem)
            with contextlib.suppress(OSError):
                if _is_abandoned(partial, lock):
                    _remove(partial, lock)


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a sibling path. If the block ends well, that file takes the target's place."""
    try:
        with scratch(target) as partial:
            yield partial
            _sync(partial)
            partial.replace(target)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            _sync(target.parent)
    except OSError as error:
        raise InputError(f"{target}: cannot write: {error.strerror or error}") from error


@contextlib.contextmanager
def writing(target: Path) -> Iterator[BinaryIO]:
    with staged(target) as partial, partial.open("xb") as out:
        yield out


def duplicate(source: Path, target: Path) -> None:
    """Copy atomically. A hard link would let an in-place write to one file change the other."""
    with staged(target) as partial:
        shutil.copyfile(source, partial)


def refuse_overwriting(source: Path, target: Path) -> None:
    if target.exists() and source.exists() and target.samefile(source):
        raise InputError(f"{target}: the target is the source itself; choose another name")


def refuse_replacing(target: Path, force: bool, what: str) -> None:
    """For files that cannot be made again in a moment: training data, games and runs."""
    if target.exists() and not force:
        raise InputError(f"{target}: this would replace {what}; choose another name, or --force")


def _partial_and_lock(folder: Path, stem: str) -> tuple[Path, Path]:
    return folder / f"{stem}.partial", folder / f"{stem}.lock.partial"


def _this_machine() -> bytes:
    return os.fsencode(os.uname().nodename)


def _is_abandoned(partial: Path, lock: Path) -> bool:
    try:
        with lock.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if file.read() == _this_machine():
                return True
    except BlockingIOError:
        return False
    except OSError:
        pass  # there is no lock file, or the file system has no locks
    changes = [path.stat().st_ctime for path in (partial, lock) if path.exists()]
    return time.time() - max(changes, default=time.time()) > _ABANDONED_AFTER_SECONDS


def _remove(*paths: Path) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
