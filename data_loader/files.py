"""From the paths that users give to data files and their chunks."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.folders import (
    data_files,
    expand_roots,
    is_pgn_source,
    reject_mixed_score_scales,
)
from nnue_forge.data_loader.formats import EXTENSIONS, LINE_TEXT_EXTENSIONS, format_of
from nnue_forge.native import Format
from nnue_forge.support.atomic import writing
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes
from nnue_forge.support.text import is_compressed, text_suffix

log = logging.getLogger("nnue")

BUNDLED_SAMPLE = Path(__file__).with_name("sample.binpack")
# Chunk in cpp/formats/data_file.h.
CHUNK = np.dtype([("offset", "u8"), ("length", "u8"), ("fingerprint", "u8")])
# Indexing takes a seek for each MiB, which is minutes on a hard disk, so large files' are kept.
CACHED_FROM = 1 << 30

ChunkSpan = tuple[int, int]  # a chunk's offset and length


@dataclass(frozen=True)
class File:
    path: Path
    format: Format
    reader: native.DataFile


@dataclass(frozen=True)
class IndexedFile(File):
    chunks: NDArray[np.void]

    def places(self) -> list[ChunkSpan]:
        return self.chunks[["offset", "length"]].tolist()


def expand(pattern: str) -> list[Path]:
    """The data files that a file name, a folder or a glob stands for, in a fixed order."""
    path = Path(os.path.expanduser(pattern))
    if path.exists() and not path.is_dir():
        return [path]
    if not (files := data_files(expand_roots(pattern))):
        raise InputError(f"{pattern}: no {', '.join(EXTENSIONS)} file is there")
    return files


def expand_all(patterns: Sequence[str]) -> list[Path]:
    """Return each file once, under the first path that leads to it."""
    by_real_path: dict[str, Path] = {}
    for pattern in patterns:
        for path in expand(pattern):
            by_real_path.setdefault(os.path.realpath(path), path)
    paths = list(by_real_path.values())
    reject_mixed_score_scales(paths)
    return paths


def identify(path: Path) -> File:
    """Reads only the first bytes."""
    if is_compressed(path) and text_suffix(path) in LINE_TEXT_EXTENSIONS:
        raise InputError(f"{path}: only `nnue data convert` reads compressed text; or unpack it")
    head = first_bytes(path)
    if path.suffix.lower() not in EXTENSIONS:
        hint = "; `nnue data convert` makes one from PGN" if is_pgn_source(path) else ""
        raise InputError(f"{path}: a data file's name has to end in {', '.join(EXTENSIONS)}{hint}")
    format = format_of(path, head)
    return File(path, format, native.DataFile(path, format))


def open_file(path: Path) -> IndexedFile:
    """Raises InputError for all that can be known without decoding, truncation included."""
    file = identify(path)
    chunks = _index(path, file.reader).view(CHUNK)
    if not len(chunks):
        raise InputError(f"{path}: the file holds no positions")
    return IndexedFile(path, file.format, file.reader, chunks)


def _index(path: Path, reader: native.DataFile) -> NDArray[np.uint8]:
    status = path.stat()
    if status.st_size < CACHED_FROM:
        return reader.index()
    identity = (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "nnue-forge"
    cached = folder / f"index-1-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}.npz"
    with contextlib.suppress(Exception), np.load(cached) as archive:  # .npz has checksums
        index: NDArray[np.uint8] = archive["index"]
        return index
    log.info(f"Indexing {path}, once")
    index = reader.index()
    with contextlib.suppress(OSError, InputError):
        folder.mkdir(parents=True, exist_ok=True)
        with writing(cached) as out:
            np.savez(out, index=index)
    return index
