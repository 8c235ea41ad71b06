"""Lists of positions as FEN or EPD, one to a line."""

from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from nnue_forge import native
from nnue_forge.features.batch import SAMPLE, Samples
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes
from nnue_forge.support.text import is_compressed, open_text

LONGEST_LINE = 1 << 16
MAX_BOOK_BYTES = 512 << 20  # decompressed


def validate_book_size(path: Path) -> None:
    """Reject an empty or oversized book before it is parsed, in constant memory."""
    first_bytes(path, compressed=is_compressed(path))
    size = path.stat().st_size
    if is_compressed(path) and size <= MAX_BOOK_BYTES:
        with open_text(path, errors="replace") as file:
            size = 0
            while size <= MAX_BOOK_BYTES and (chunk := file.read(1 << 20)):
                size += len(chunk)
    if size > MAX_BOOK_BYTES:
        raise InputError(
            f"{path}: a book has to be under {MAX_BOOK_BYTES >> 20} MiB when decompressed"
        )


def text_lines(path: Path, errors: str = "strict", longest: int = LONGEST_LINE) -> Iterator[str]:
    """The lines of a file that may be compressed. A longer line comes in pieces."""
    with open_text(path, errors) as file:
        yield from iter(lambda: file.readline(longest), "")


def fen_lines(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and words. Blank lines and # comments are passed over."""
    for number, line in enumerate(lines, 1):
        words = line.partition(";")[0].split()
        if words and not words[0].startswith("#"):
            yield number, words


def without_operations(words: list[str]) -> str:
    """The FEN with which a line of EPD begins."""
    return " ".join([*words[:4], *takewhile(str.isdigit, words[4:6])])


def _short_lines(path: Path) -> Iterator[str]:
    for number, line in enumerate(text_lines(path), 1):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{path}: line {number}: the line is longer than 64 KiB")
        yield line


def _parse(path: Path) -> Iterator[tuple[str, bytes]]:
    for number, words in fen_lines(_short_lines(path)):
        try:
            yield without_operations(words), native.parse_fen(" ".join(words))
        except InputError as error:
            raise InputError(f"{path}: line {number}: {error}") from error


def read_fens(path: Path, at_once: int = 1 << 16) -> Iterator[tuple[list[str], Samples]]:
    """Yield the FENs and their samples in pieces."""
    positions, empty = _parse(path), True
    while piece := list(islice(positions, at_once)):
        empty = False
        samples = np.frombuffer(b"".join([sample for _, sample in piece]), SAMPLE)
        yield [fen for fen, _ in piece], samples
    if empty:
        raise InputError(f"{path}: the file holds no positions")
