"""Finds the data files in folders, and notices data that would be left out."""

import contextlib
import functools
import glob
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nnue_forge.data_loader.formats import (
    EXTENSIONS,
    LINE_TEXT_EXTENSIONS,
    contains_labelled_positions,
)
from nnue_forge.support.errors import InputError
from nnue_forge.support.text import text_suffix

log = logging.getLogger("nnue")

# Endings that follow a data file's own, and what to do about each.
_WRAPPERS = {
    **dict.fromkeys((".zst", ".zstd", ".gz", ".bz2", ".xz", ".lz4"), "unpack it"),
    **dict.fromkeys((".zip", ".7z", ".rar", ".tar", ".tgz"), "unpack it"),
    **dict.fromkeys((".part", ".crdownload", ".download"), "let its download finish"),
}
# Trash and metadata directories whose names have no leading dot.
_SYSTEM_DIRECTORIES = {
    "$RECYCLE.BIN",
    "$Recycle.Bin",
    "#recycle",
    "@Recycle",
    "#snapshot",
    "@eaDir",
    "__MACOSX",
    "lost+found",
    "System Volume Information",
}
_Q_SCALE = "its scores are 32000 times the expected result"


def expand_roots(pattern: str) -> list[Path]:
    """Return the existing path that `pattern` names, or else its matches as a glob."""
    path = Path(os.path.expanduser(pattern))
    if path.exists():
        return [path]
    excluded = _SYSTEM_DIRECTORIES - set(path.parts)
    matches = map(Path, glob.glob(str(path), recursive=True))
    if not (roots := [match for match in matches if excluded.isdisjoint(match.parts)]):
        raise InputError(f"{pattern}: no such file or folder")
    return roots


def list_files(roots: Iterable[Path]) -> Iterator[Path]:
    """Yield the files among and below `roots`, except hidden ones and those of the system."""
    visited: set[str] = set()
    for root in sorted(roots):
        yield from _walk(root, visited)


def data_files(roots: Iterable[Path]) -> list[Path]:
    """Of these files and in these folders, sorted. One that links lead to twice comes once."""
    found: dict[str, Path] = {}
    for path in list_files(roots):
        if _is_data(path):
            found.setdefault(os.path.realpath(path), path)
        else:
            _refuse_omitting(path)
    paths = set(found.values())
    selected = sorted(path for path in paths if _get_centipawn_path(path) not in paths)
    q_paths = [path for path in selected if _get_centipawn_path(path)]
    if 0 < len(q_paths) < len(selected):
        raise InputError(f"{q_paths[0]}: {_Q_SCALE}, unlike the other files; move it elsewhere")
    return selected


def reject_mixed_score_scales(paths: Sequence[Path]) -> None:
    """Raise InputError for X.q.binpack with X.binpack, as the shell expands *.binpack."""
    by_name = {path.name: path for path in paths}
    for path in paths:
        if (other := _get_centipawn_path(path)) and other.name in by_name:
            raise InputError(
                f"{path}: {_Q_SCALE}, and {by_name[other.name]} has the same games;"
                " name one of them, or their directory"
            )


def _get_centipawn_path(path: Path) -> Path | None:
    """Return X.binpack for X.q.binpack, and None for any other name."""
    if not path.name.lower().endswith(".q.binpack"):
        return None
    return path.with_name(path.stem[: -len(".q")] + path.suffix)


def is_tar(path: Path) -> bool:
    return text_suffix(path) == ".tar" or path.suffix.lower() == ".tgz"


def is_pgn_source(path: Path) -> bool:
    """Whether the name is that of PGN or of a tar archive, either of which may be compressed."""
    return text_suffix(path) == ".pgn" or is_tar(path)


def _walk(path: Path, visited: set[str]) -> Iterator[Path]:
    if not path.is_dir():
        if not path.name.startswith("."):
            yield path
    elif (real := os.path.realpath(path)) not in visited:
        visited.add(real)
        try:
            children = sorted(path.iterdir())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        for child in children:
            if not child.name.startswith(".") and child.name not in _SYSTEM_DIRECTORIES:
                yield from _walk(child, visited)


def _head(path: Path) -> bytes:
    if path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            return file.read(4096)
    return b""


def _is_labelled_text(path: Path) -> bool:
    try:
        return path.is_file() and contains_labelled_positions(path)
    except InputError:
        return False


def _is_data(path: Path) -> bool:
    if path.suffix.lower() in LINE_TEXT_EXTENSIONS:
        return _is_labelled_text(path)
    return path.suffix.lower() in EXTENSIONS


def _refuse_omitting(path: Path) -> None:
    """Raise InputError if this file, which has no data file's name, seems to hold data."""
    if not path.suffix and not os.path.exists(path):
        raise InputError(f"{path}: this link leads nowhere; mend or remove it")
    inner = path
    while inner.suffix.lower() in _WRAPPERS:
        inner = inner.with_suffix("")
        if inner.exists():  # unpacked beside it
            return
    if (
        inner.suffix.lower() in LINE_TEXT_EXTENSIONS
        and inner.suffix.lower() != ".txt"
        and not _is_labelled_text(path)
    ):
        return  # an opening book or a table
    if inner != path and inner.suffix.lower() in ("", *EXTENSIONS):
        remedy = _WRAPPERS[path.suffix.lower()]
    elif _head(path).startswith(b"BINP"):
        remedy = "name it .binpack"
    else:
        if text_suffix(inner) == ".pgn":
            _note_pgn(path.parent.absolute())
        return
    raise InputError(
        f"{path}: this looks like data, but cannot be read as it is; {remedy},"
        " or move it out of the folder"
    )


@functools.cache  # once for each folder
def _note_pgn(folder: Path) -> None:
    log.warning(f"{folder}: its PGN files are not read; `nnue data convert` makes data of them")
