"""The ways in which programs write a search's score into a PGN comment."""

import re
from dataclasses import dataclass

from nnue_forge.support.errors import InputError

_PV = r"\s*(?:\([^)]*\)\s*)?"  # Arena puts the expected moves first
_SIGN = r"(?P<sign>[+-]?)"
_PAWNS = _SIGN + r"(?:M(?P<mate>\d{1,6})|(?P<value>\d{1,9}\.\d+))"
_CENTIPAWNS = _SIGN + r"(?:M(?P<mate>\d{1,6})|(?P<value>\d{1,9}))"
_DEPTH = r"(?P<depth>\d{1,9})"


@dataclass(frozen=True)
class Dialect:
    """The score is that of the position before the move that the comment follows."""

    pattern: str  # matches the start of a comment
    centipawns: int = 100  # in one unit of the value
    mates_count_moves: bool = False  # and not plies
    always_whites: bool = False  # and not the mover's

    def match(self, comment: str) -> re.Match[str] | None:
        return re.match(self.pattern, comment, re.IGNORECASE | re.DOTALL)


DIALECTS = (
    # fastchess, cutechess and Arena: {+0.31/12 0.5s}, {-M6/20}
    Dialect(rf"{_PV}{_PAWNS}/{_DEPTH}"),
    # c-chess-cli: {31/12}, {-M3/20 500ms}
    Dialect(rf"\s*{_CENTIPAWNS}/{_DEPTH}(?:\s+\d+ms)?\s*$", centipawns=1, mates_count_moves=True),
    # OpenBench: {+0.31 12/18 500 51000}
    Dialect(rf"\s*{_PAWNS}\s+{_DEPTH}/\d"),
    # TCEC: {d=12, sd=18, wv=0.31,}
    Dialect(rf"(?:.*[\s,])?wv={_PAWNS}(?![\w.])", always_whites=True),
    # A bare number: {0.31}
    Dialect(rf"\s*{_PAWNS}\s*$"),
)

_COMMENT = re.compile(r"\{([^{}]*)\}")
_COMMAND = re.compile(r"\[%[^\[\]]*\]")  # such as [%clk 0:01:00]
_LIKE_A_SCORE = re.compile(
    rf"""{_PV}\(?(?:
        (?:[+-]|[+-]?[M\#][+-]?)\d      # a sign or a mate
        | [^\x00-\x7f]M?\d              # a sign in an unknown encoding
        | \d+[.,]\d+(?!\d|\s*m?s)       # a fraction that is not a time
        | \d+\s*(?:$|cp\b|/(?!2-1/2)\d) # a whole number: alone, with a unit, or over a depth
    ) | .*\b(?:wv|ev|eval|score|cp)(?:\s*[=:]\s*|\s+)[+-]?[M\#]?-?\d""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Search:
    dialect: Dialect
    negative: bool
    centipawns: float  # without its sign, like `mate`
    mate: int | None


def dialects_of(game_text: str) -> tuple[Dialect, ...]:
    """All of them, the game's own first: a mate alone does not show if it counts moves or plies."""
    for comment in _COMMENT.finditer(game_text):
        for dialect in DIALECTS:
            if (found := dialect.match(comment[1])) and found["value"]:
                return dialect, *DIALECTS
    return DIALECTS


def read_search(comment: str, dialects: tuple[Dialect, ...]) -> Search | None:
    """None for a comment without a score. Raises InputError for a score in an unknown form."""
    text = _COMMAND.sub("", comment)
    for dialect in dialects:
        if found := dialect.match(text):
            if int(found.groupdict().get("depth", 1)) == 0:  # no search was made
                return None
            centipawns = dialect.centipawns * float(found["value"] or 0)
            mate = int(found["mate"]) if found["mate"] else None
            return Search(dialect, found["sign"] == "-", centipawns, mate)
    # Lichess repeats its [%eval] in words.
    if "[%eval" not in comment.lower() and _LIKE_A_SCORE.match(text):
        shown = ascii(comment.strip()[:60])[1:-1]
        raise InputError(f"the comment {{{shown}}} looks like a score, in a form that is not known")
    return None
