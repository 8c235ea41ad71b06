"""Writes a match's games as PGN, and never loses the games that the file already holds."""

import re
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from nnue_forge.match.rules import Pair, Rules
from nnue_forge.support.atomic import refuse_replacing, writing
from nnue_forge.support.errors import InputError
from nnue_forge.uci.book import board_of

RESULTS = ("0-1", "1/2-1/2", "1-0")


def printable(text: str) -> str:
    """With line breaks, control characters and undecodable bytes spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _tag(name: str, value: str) -> str:
    # python-chess 1 writes a value as it is, and refuses line breaks.
    escaped = printable(value).replace("\\", "\\\\").replace('"', '\\"')
    return f'[{name} "{escaped}"]\n'


def as_pgn(
    rules: Rules, match_id: str, player: str, baseline: str, pairs: Iterable[Pair]
) -> Iterator[str]:
    control = "{:g}+{:g}".format(*rules.clock) if rules.clock else "-"
    for number, pair in enumerate(pairs, 1):
        for i, (white, black) in enumerate([(player, baseline), (baseline, player)]):
            game = pair.games[i]
            result = RESULTS[game.white_halves]
            tags = {"Event": f"{rules.engine_names}, {rules.limit}", "Site": "?"}
            tags |= {"Date": "????.??.??", "Round": f"{number}.{i + 1}"}
            tags |= {"White": white, "Black": black, "Result": result}
            tags |= {"SetUp": "1", "FEN": pair.opening, "TimeControl": control}
            tags |= {"Termination": game.ending, "MatchId": match_id}
            if board_of(pair.opening).chess960:
                tags["Variant"] = "Chess960"
            text = textwrap.fill(game.moves, 79, break_on_hyphens=False)
            if game.fault:
                text += "\n{" + printable(game.fault).replace("}", ")") + "}"
            head = "".join(_tag(name, value) for name, value in tags.items())
            yield f"{head}\n{text.strip()}\n{result}\n\n"


def has_match_id(path: Path, match_id: str) -> bool:
    """Whether the PGN at `path` exists and was started by the match with `match_id`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _tag("MatchId", match_id).strip().encode() in file.read(1 << 16)


class PgnFile:
    """A file may be added to by the match that began it, which the tag MatchId names."""

    def __init__(self, path: Path, match_id: str, force: bool) -> None:
        """Refuses now what would otherwise fail when the games have been played."""
        self.path, self.match_id, self.force = path, match_id, force
        if path.suffix.lower() != ".pgn" or path.is_dir():
            raise InputError(f"{path}: --pgn needs a file whose name ends in .pgn")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise InputError(f"{path}: cannot write: {error.strerror}") from error
        if path.exists() and path.stat().st_size and not has_match_id(path, match_id):
            refuse_replacing(path, force, "the games of another match")

    def write(self, games: Iterable[str]) -> None:
        """Add the games that the file lacks; with `force`, replace it."""
        old = self.path.read_bytes() if self.path.exists() and not self.force else b""
        present = {_words(game) for game in re.split(rb"(?=\[Event )", old)}
        with writing(self.path) as out:
            if old:
                out.write(old.rstrip() + b"\n\n")
            for game in map(str.encode, games):
                if _words(game) not in present:
                    out.write(game)


def _words(game: bytes) -> bytes:
    """The same whatever line ends an editor has given the game."""
    return b" ".join(game.split())
