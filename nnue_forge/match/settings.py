"""The settings of a match. Each has the name of its flag in `nnue match`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnue_forge.support.errors import InputError

BUILT_IN_BOOK = Path(__file__).with_name("book.epd")
OWN = "own"  # the player that keeps the engine's own net
GAMES, NODES = 1000, 10_000

_RANGES = {
    "games": (1, 10**8),
    "nodes": (1, 10**11),
    "seed": (0, 2**32 - 1),
    "concurrency": (1, 1024),
    "timeout": (0.01, 10**7),
}


def _require_between(flag: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"--{flag}: {value} is not between {least:,} and {most:,}")


@dataclass(frozen=True)
class MatchSettings:
    players: Sequence[str | Path]  # nets, folders of runs, or "own"
    engine: str | Path
    net_option: str | None = None
    option: Sequence[str] = ()  # each as NAME=VALUE
    player_option: Sequence[str] = ()
    baseline_engine: str | Path | None = None
    baseline_net_option: str | None = None
    baseline_option: Sequence[str] = ()
    arch: str | None = None

    games: int | None = None
    nodes: int | None = None
    tc: tuple[float, float] | None = None  # seconds for the game, and added for each move
    sprt: Sequence[float] | None = None  # Elo under H0 and under H1
    normalised: bool = False
    book: str | Path = BUILT_IN_BOOK
    seed: int = 0
    adjudication: bool = True
    timeout: float | None = None

    follow: bool = False
    concurrency: int | None = None
    results: str | Path | None = None
    fresh: bool = False
    pgn: str | Path | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if not self.players or isinstance(self.players, str):
            raise InputError("a match needs a list of players")
        for name, (least, most) in _RANGES.items():
            _require_between(name, getattr(self, name), least, most)
        if self.tc and self.nodes:
            raise InputError("--tc is not allowed with --nodes")
        if self.sprt:
            widest = 100 if self.normalised else 1000
            for elo in self.sprt:
                _require_between("sprt", elo, -widest, widest)
            if self.sprt[0] >= self.sprt[1]:
                raise InputError("--sprt needs the lower Elo first, as in --sprt 0 5")
        elif self.normalised:
            raise InputError("--normalised is the scale of --sprt's bounds, and needs those")
