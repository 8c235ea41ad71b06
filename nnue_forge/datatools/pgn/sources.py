"""Finds and opens the PGN in a file, a tar archive, a directory or a glob."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from nnue_forge.data_loader.folders import expand_roots, is_pgn_source, is_tar, list_files
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes
from nnue_forge.support.text import is_compressed, open_decompressed, text_suffix


def find_pgn_files(source: Path) -> list[Path]:
    """Return each PGN file and tar archive once, and no archive that is unpacked beside itself."""
    if source.exists() and not source.is_dir():
        first_bytes(source, compressed=is_compressed(source) or is_tar(source))
        return [source]
    paths = list(filter(is_pgn_source, list_files(expand_roots(str(source)))))
    listed = set(paths)
    by_real_path: dict[str, Path] = {}
    for path in paths:
        if path.with_suffix("") not in listed:
            by_real_path.setdefault(os.path.realpath(path), path)
    if not by_real_path:
        raise InputError(
            f"{source}: no PGN file is there; `nnue data interleave` merges data files"
        )
    for path in by_real_path.values():
        if not path.is_file() or path.stat().st_size:  # an aborted match leaves an empty file
            first_bytes(path, compressed=is_compressed(path) or is_tar(path))
    return list(by_real_path.values())


def iterate_pgn_members(path: Path) -> Iterator[tuple[Path, IO[bytes] | None]]:
    """Yield the `path` and `source` arguments of `open_text` for each PGN file in `path`."""
    if not is_tar(path):
        yield path, None
        return
    with open_decompressed(path) as stream, tarfile.open(fileobj=stream) as archive:
        for member in archive:
            name = PurePosixPath(member.name.lstrip("/"))
            is_metadata = name.name.startswith(".")  # macOS adds ._X for each X
            if member.isfile() and not is_metadata and text_suffix(path / name) == ".pgn":
                yield path / name, archive.extractfile(member)
        # tarfile stops without an error at a header that is truncated or corrupt.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise InputError(f"{path}: byte {archive.offset}: the archive is truncated or corrupt")
