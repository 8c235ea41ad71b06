"""Cuts a PGN file into the texts of its games."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from nnue_forge.support.errors import InputError
from nnue_forge.support.text import open_text

LONGEST_GAME = 4 << 20

_TAG = re.compile(r'\[\s*\w+\s+"')
_RESULTS = "1-0", "0-1", "1/2-1/2", "*"
# What web pages, word processors and concatenation put into PGN.
_TO_ASCII = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u200b\ufeff", "")
    | {"\u00bd": "1/2"}
)


def game_texts(
    path: Path, source: IO[bytes] | None, advance: Callable[[int], object]
) -> Iterator[tuple[int, str]]:
    """Yield each game with the number of its first line, and tell `advance` of the text read.

    python-chess ends a game at any blank line and at nothing else. Here tags begin a game, and so
    does whatever follows a result and a blank line; blank lines are taken out.
    """
    lines: list[str] = []
    first = size = 0
    in_moves = ended = False
    # Names may be in any encoding, and all that matters here is ASCII.
    with open_text(path, "replace", source) as file:
        for number, raw in enumerate(iter(lambda: file.readline(LONGEST_GAME + 1), ""), 1):
            line = (raw if raw.isascii() else raw.translate(_TO_ASCII)).strip()
            is_tag = line.startswith("[") and bool(_TAG.match(line))
            if line and in_moves and (is_tag or ended):
                yield first, "\n".join(lines)
                advance(size)
                lines, size, in_moves, ended = [], 0, False, False
            size += len(raw)
            if size > LONGEST_GAME:
                raise InputError(f"{path}: line {number}: a game is longer than 4 MiB")
            if not line:
                ended = in_moves and lines[-1].endswith(_RESULTS)
            elif in_moves or not line.startswith(("%", ";")):
                first = first if lines else number
                in_moves |= not is_tag
                lines.append(line)
    if lines:
        yield first, "\n".join(lines)
