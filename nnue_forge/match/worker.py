"""A worker process that plays one pair at a time. One Python could not keep many engines busy."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from nnue_forge.match.engine import PlayerEngine
from nnue_forge.match.game import play
from nnue_forge.match.rules import Pair, Player, Rules
from nnue_forge.support.processes import Job


@dataclass(frozen=True)
class PairToPlay:
    opening: str
    player: Player
    baseline: Player


class MatchWorker(Job[PairToPlay, Pair]):
    """Keeps two engines running. One is replaced when it fails, or when its player changes."""

    def __init__(self, rules: Rules, net_folder: Path) -> None:
        self.rules, self.net_folder = rules, net_folder
        self.engines: dict[str, PlayerEngine] = {}

    def _engine(self, role: str, player: Player) -> PlayerEngine:
        if engine := self.engines.get(role):
            if engine.alive and engine.player == player:
                return engine
            engine.close()
        engine = self.engines[role] = PlayerEngine(player)
        engine.load()
        return engine

    def do(self, task: PairToPlay) -> Pair:
        games = []
        roles = ("player", task.player), ("baseline", task.baseline)
        for white, black in roles, roles[::-1]:
            games.append(play(self.rules, task.opening, self._engine(*white), self._engine(*black)))
        return Pair(task.opening, (games[0], games[1]))

    def close(self) -> None:
        for engine in list(self.engines.values()):
            engine.end_process()
        shutil.rmtree(self.net_folder, ignore_errors=True)  # the match is over, perhaps by kill -9
