"""Says which file this is: its name in errors, its digest, and any well-known mistake in it."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from nnue_forge.support.errors import InputError

AnyPath = str | os.PathLike[str]  # as users of the Python interface may name a file

_COMPRESSIONS = {
    b"\x28\xb5\x2f\xfd": "zstd-compressed; unpack it with `zstd -d`",
    b"\x1f\x8b\x08\x00": "gzip-compressed; unpack it with `gunzip`",
    b"\x1f\x8b\x08\x08": "gzip-compressed; unpack it with `gunzip`",
    b"\xfd7zxz\x00": "xz-compressed; unpack it with `unxz`",
    b"bzh91ay&sy": "bzip2-compressed; unpack it with `bunzip2`",
}
_FAILED_DOWNLOADS = {
    b"<!doctype": "an HTML page; the download has probably failed",
    b"<html": "an HTML page; the download has probably failed",
    b"<?xml": "an XML page; the download has probably failed",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}


@contextlib.contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put the file's name in front of any InputError from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def first_bytes(path: Path, compressed: bool = False) -> bytes:
    """Return the start of a regular file, unless it is empty or a well-known mistake.

    Compression counts as one, unless the caller expects it.
    """
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: not a regular file")
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not head:
        raise InputError(f"{path}: the file is empty")
    start = head.lstrip().lower()
    mistakes = _FAILED_DOWNLOADS if compressed else _FAILED_DOWNLOADS | _COMPRESSIONS
    for signature, meaning in mistakes.items():
        if start.startswith(signature):
            raise InputError(f"{path}: byte 0: this is {meaning}")
    return head
