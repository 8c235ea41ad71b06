"""What a match is played under, and what comes of a game."""

from dataclasses import dataclass

from nnue_forge.uci.net_file import NetFile
from nnue_forge.uci.option_files import OptionFile
from nnue_forge.uci.options import Options
from nnue_forge.uci.process import Engine


@dataclass(frozen=True)
class Side:
    """The engine of the players, or that of the baseline, and how it is set up."""

    engine: Engine
    options: Options
    net_option: str | None  # the UCI option that takes a net, if the user has named it
    option_files: tuple[OptionFile, ...] = ()


@dataclass(frozen=True)
class Rules:
    player_side: Side
    baseline_side: Side
    nodes: int | None  # for each move; None in games by the clock
    clock: tuple[float, float] | None  # seconds for the game, and added for each move
    adjudicate: bool
    timeout: float  # seconds after which a search by nodes counts as hanging

    @property
    def option_files(self) -> tuple[OptionFile, ...]:
        return self.player_side.option_files + self.baseline_side.option_files

    @property
    def two_engines(self) -> bool:
        return self.player_side.engine != self.baseline_side.engine

    @property
    def engine_names(self) -> str:
        player, baseline = self.player_side.engine.name, self.baseline_side.engine.name
        return f"{player} against {baseline}" if self.two_engines else player

    @property
    def limit(self) -> str:
        return "{:g}+{:g} s".format(*self.clock) if self.clock else f"{self.nodes:,} nodes"


@dataclass(frozen=True)
class Player:
    name: str
    side: Side
    identity: str = "own"  # the SHA-256 of the net
    net: NetFile | None = None  # a private copy; None for the engine's own net


@dataclass(frozen=True)
class Game:
    white_halves: int  # White's half points: 0, 1 or 2
    moves: str  # as in a PGN
    ending: str  # a PGN's Termination
    last_position: str
    fault: str = ""  # why the loser forfeited


@dataclass(frozen=True)
class Pair:
    """Two games from one opening. The player has White in the first, the baseline in the second."""

    opening: str
    games: tuple[Game, Game]

    @property
    def halves(self) -> tuple[int, int]:
        """The player's half points in each game."""
        return self.games[0].white_halves, 2 - self.games[1].white_halves

    @property
    def endings_hash(self) -> int:
        """The same for pairs whose openings have run into the same two games."""
        ends = [
            [word for word in game.moves.split() if word[-1] != "."][-4:] for game in self.games
        ]
        return hash((*(game.last_position for game in self.games), *ends[0], *ends[1]))
