"""From an engine's centipawns to the internal units that data holds."""

import contextlib
import math
import re
from dataclasses import dataclass
from datetime import date

import chess

from nnue_forge.data_loader.scores import LARGEST_EVALUATION
from nnue_forge.support.errors import InputError
from nnue_forge.uci.printing import KNOWN_RELEASES, centipawns

# Up to Stockfish 15 a pawn is 208 units. Each later release has its own normalisation.
CLASSIC_PAWN = 208.0
NORMALISED = tuple(sorted((r for r in KNOWN_RELEASES if float(r) > 15), key=float))

_STOCKFISH = re.compile(r"(?:stockfish|sf)(?![a-z])[ _-]?(\d{1,2}(?:\.\d)?(?![\d.]))?", re.I)
_FISHTEST_PLAYER = re.compile(r"(?:new|base)-[0-9a-f]{7,40}", re.I)
# A development build's name has its date: dev-20260803-762dd1da, and until December 2022, 030822.
_BUILD_DATES = (
    re.compile(r"(?<![0-9a-f])(?P<year>20\d\d)-?(?P<month>\d\d)-?(?P<day>\d\d)"),
    re.compile(r" (?P<day>\d\d)(?P<month>\d\d)(?P<year>\d\d)\b"),
)
_pawns: dict[tuple[object, ...], float] = {}


@dataclass(frozen=True)
class Units:
    """What 100 centipawns are: as in a Stockfish release or build, or else a fixed number."""

    release: str = ""  # or, between releases, the date of a row of _CURVES
    pawn: float = CLASSIC_PAWN

    @staticmethod
    def named(text: str) -> "Units":
        """From the value of --units."""
        if re.fullmatch(r"\d+(\.\d+)?", text) and 50 <= float(text) <= 2000:
            return Units(pawn=float(text))
        release = match[1] if (match := _STOCKFISH.fullmatch(text)) else None
        if release and (release in NORMALISED or float(release) <= 15):
            return Units.of_engine(text)
        releases = ", ".join(f"sf{release}" for release in ("15", *NORMALISED))
        raise InputError(f"--units: '{text}' is neither a number from 50 to 2000 nor {releases}")

    @staticmethod
    def of_engine(name: str, played: date | None = None) -> "Units":
        """A Stockfish that names no release goes by its build date, or the day when it `played`.

        With neither, it is taken for the newest.
        """
        name = name.strip()
        stockfish = _STOCKFISH.match(name)
        if not stockfish and not _FISHTEST_PLAYER.fullmatch(name):
            return Units()
        release, built = (stockfish[1], _build_date(name)) if stockfish else (None, None)
        if release in NORMALISED and not built:
            return Units(release)
        if release and float(release) <= 15 and not built:
            return Units()
        return Units.of_date(built or played or date.max)

    @staticmethod
    def of_date(day: date) -> "Units":
        """The units of Stockfish's master branch on that day."""
        earlier = [since for since in _HISTORY if since <= day.isoformat()]
        return _HISTORY[max(earlier)] if earlier else Units()

    @property
    def note(self) -> str:
        if self.release in _CURVES:
            return (
                f"centipawns are taken as those of Stockfish's builds of {self.release} (--units)"
            )
        if self.release:
            return f"centipawns are taken as Stockfish {self.release}'s (--units)"
        return f"100 centipawns are taken as {self.pawn:g} units (--units)"

    def get_pawn_value(self, board: chess.Board) -> float:
        """Return the internal units of 100 centipawns in this position."""
        return _pawn(self.release, board) if self.release else self.pawn

    def score(self, printed: float, board: chess.Board) -> int:
        size = min(abs(printed) * self.get_pawn_value(board) / 100, LARGEST_EVALUATION)
        return round(math.copysign(size, printed))


# Each day on which Stockfish changed its normalisation.
_HISTORY = {
    "2022-11-05": Units(pawn=348),
    "2022-11-20": Units("15.1"),
    "2023-02-02": Units(pawn=394),
    "2023-05-20": Units(pawn=343),
    "2023-06-22": Units("16"),
    "2024-01-21": Units(pawn=345),
    "2024-02-24": Units("16.1"),
    "2024-03-20": Units("2024-03-20"),
    "2024-04-21": Units("2024-04-21"),
    "2024-05-30": Units("2024-05-30"),
    "2024-09-03": Units("17"),
    "2025-03-29": Units("17.1"),
    "2026-01-15": Units("18"),
    "2026-09-01": Units("19"),
    "2027-01-01": Units("2027-01-01"),
}
KNOWN_UNITS = (Units(), *_HISTORY.values())
# Units that no release has: the least material that counts, and a cubic in material / 58.
_CURVES = {
    "2024-03-20": (10, (-185.71965483, 504.85014385, -438.58295743, 474.04604627)),
    "2024-04-21": (10, (-150.77043883, 394.96159472, -321.73403766, 406.15850091)),
    "2024-05-30": (17, (-41.25712052, 121.47473115, -124.46958843, 411.84490997)),
    "2027-01-01": (17, (-85.96829413, 237.32268191, -207.41320246, 333.29807553)),
}


def _build_date(name: str) -> date | None:
    for pattern in _BUILD_DATES:
        if found := pattern.search(name):
            with contextlib.suppress(ValueError):
                return date(2000 + int(found["year"]) % 100, int(found["month"]), int(found["day"]))
    return None


def count_material(board: chess.Board) -> int:
    """Of both colors, as Stockfish's centipawn scale counts it: 78 in the start position."""
    minor_pieces = board.knights | board.bishops
    points = (board.pawns, 1), (minor_pieces, 3), (board.rooks, 5), (board.queens, 9)
    return sum(pieces.bit_count() * value for pieces, value in points)


def _pawn(release: str, board: chess.Board) -> float:
    """Printing is linear in the value and depends only on the material, so it can be undone."""
    material = count_material(board)
    if release in _CURVES:
        least, cubic = _CURVES[release]
        m = min(max(material, least), 78) / 58
        return sum(factor * m**power for power, factor in enumerate(reversed(cubic)))
    key = release, material
    if key not in _pawns:
        _pawns[key] = round(1e12 / centipawns(release, 10**10, board), 3)
    return _pawns[key]
