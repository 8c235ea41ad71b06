"""The files that UCI options name. Their contents, and not only their paths, decide the games."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import digest_of
from nnue_forge.uci.options import Options

# UCI does not declare what a string option is for, so these patterns match the option's name.
_NET_OPTION = re.compile(r"nnue|net|eval|weights", re.IGNORECASE)
_OUTPUT_OPTION = re.compile(r"log|debug|trace|output|experience|learn", re.IGNORECASE)
_SCALAR_VALUE = re.compile(r"true|false|[-+\d.]*", re.IGNORECASE)


@dataclass(frozen=True)
class OptionFile:
    """A file that the engine reads, as it was when the command started."""

    option_name: str  # in lower case
    path: Path
    sha256: str
    mtime_ns: int


def get_net_values(options: Options) -> list[str]:
    """Return the values of the options that name a net, whether or not the file exists."""
    return [
        value
        for name, value in options
        if _NET_OPTION.search(name) and not _SCALAR_VALUE.fullmatch(value)
    ]


def find_option_files(engine_path: Path, options: Options) -> tuple[OptionFile, ...]:
    """Return the existing files in `options`, except those that the engine writes, such as logs.

    A relative path is resolved as Stockfish does: in the working directory, then in the engine's.
    """
    files = []
    for name, value in sorted((name.lower(), value) for name, value in options):
        if _OUTPUT_OPTION.search(name):
            continue
        if path := next(filter(os.path.isfile, (Path(value), engine_path.parent / value)), None):
            mtime_ns = path.stat().st_mtime_ns
            files.append(OptionFile(name, path, digest_of(path), mtime_ns))
    return tuple(files)


def validate_nets_unchanged(files: Iterable[OptionFile]) -> None:
    """Call this after an engine has loaded its options: a restarted engine reads them again."""
    for file in files:
        if not _NET_OPTION.search(file.option_name):
            continue
        if not file.path.is_file() or (
            file.path.stat().st_mtime_ns != file.mtime_ns and digest_of(file.path) != file.sha256
        ):
            raise InputError(
                f"{file.path}: the net of option '{file.option_name}' changed during the games;"
                " restore it and repeat the command"
            )


def is_any_newer(files: Iterable[OptionFile], path: Path) -> bool:
    """Whether any of `files` was modified after `path`.

    Version 0.4.0 stored no digests of these files, so its results are checked by this instead.
    """
    return any(file.mtime_ns > path.stat().st_mtime_ns for file in files)
