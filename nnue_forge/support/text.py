"""Opens text files, which may be compressed."""

import contextlib
import io
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nnue_forge.support.errors import InputError


def is_compressed(path: Path) -> bool:
    """By the name's ending."""
    from fsspec.utils import infer_compression

    return bool(infer_compression(path.name))


def text_suffix(path: Path) -> str:
    """In lower case, and without the ending of a compression: .pgn for games.PGN.zst."""
    name = path.with_suffix("") if is_compressed(path) else path
    return name.suffix.lower()


@contextlib.contextmanager
def open_text(
    path: Path, errors: str = "strict", source: IO[bytes] | None = None
) -> Iterator[IO[str]]:
    """Decode `open_decompressed(path, source)` as UTF-8, with any line ends and optional BOM."""
    try:
        with open_decompressed(path, source) as stream:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


@contextlib.contextmanager
def open_decompressed(path: Path, source: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
    """Open a file or pipe, or `source` if given. The suffix of `path` selects the compression.

    I/O and decompression errors inside the block become an InputError that names `path`.
    """
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    if sys.version_info >= (3, 14):
        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError

    # zipfile raises RuntimeError for a password or an unknown method.
    archive_errors = RuntimeError, zipfile.BadZipFile, tarfile.TarError
    compression = infer_compression(path.name)
    try:
        with source or path.open("rb") as raw:
            if compression == "zip":
                _require_one_member(path, raw)
            with compr[compression](raw, mode="rb") as stream:
                yield stream
    except (OSError, EOFError, ZstdError, lzma.LZMAError, zlib.error, *archive_errors) as error:
        cause = getattr(error, "strerror", None) or f"cannot be unpacked: {error}"
        raise InputError(f"{path}: {cause}") from error


def _require_one_member(path: Path, raw: IO[bytes]) -> None:
    """fsspec reads a .zip's first member, and would pass over the others."""
    with zipfile.ZipFile(raw) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    if len(members) != 1:
        raise InputError(f"{path}: it has {len(members)} members, and not one; unpack it first")
