"""One game of an engine against itself: a function of the engine, the settings and its number."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import chess
import chess.engine

from nnue_forge.data_loader.scores import mate_in_moves
from nnue_forge.datatools.selfplay.openings import Opening
from nnue_forge.datatools.selfplay.settings import DEPTH, SelfPlay
from nnue_forge.native import NO_SCORE
from nnue_forge.support.processes import Job
from nnue_forge.uci.book import board_of
from nnue_forge.uci.option_files import OptionFile, get_net_values, validate_nets_unchanged
from nnue_forge.uci.options import Options
from nnue_forge.uci.outcome import Adjudication, by_the_laws
from nnue_forge.uci.search import FaultError, Searcher
from nnue_forge.uci.units import Units

WON_PLIES, DRAWN_SCORE = 4, 20
LAST_PLY = 400


@dataclass
class Game:
    number: int
    fen: str
    moves: list[str] = field(default_factory=list)
    scores: list[int] = field(default_factory=list)  # for the mover, before each move
    result: int = 0  # for White


@dataclass
class SelfPlayWorker(Job[Opening, Game | FaultError]):
    """Keeps one engine running, and starts it again after a fault."""

    path: Path
    options: Options
    option_files: tuple[OptionFile, ...]
    settings: SelfPlay
    seed: int
    units: Units
    _searcher: Searcher | None = None

    def do(self, task: Opening) -> Game | FaultError:
        try:
            if not (self._searcher and self._searcher.alive):
                self._searcher = Searcher(self.path)
                self._configure_engine(self._searcher)
            return self._play(self._searcher, task)
        except FaultError as fault:
            return fault

    def close(self) -> None:
        if self._searcher:
            self._searcher.end_process()

    def _configure_engine(self, searcher: Searcher) -> None:
        searcher.initialize()
        if net_paths := get_net_values(self.options):
            searcher.lines.clear()  # a failure to load the default net is irrelevant
        searcher.configure(self.options)
        searcher.validate_net_loaded(net_paths)
        validate_nets_unchanged(self.option_files)

    def _play(self, searcher: Searcher, opening: Opening) -> Game:
        s = self.settings
        limit = chess.engine.Limit(depth=s.depth or (None if s.nodes else DEPTH), nodes=s.nodes)
        adjudication = Adjudication(s.score_limit, WON_PLIES, DRAWN_SCORE)
        board = opening.board(self.seed)
        game, for_white = Game(opening.number, board.fen(shredder=board.chess960)), list[float]()
        last_ply = LAST_PLY + board_of(opening.fen).ply()
        while (halves := by_the_laws(board)) is None and board.ply() < last_ply:
            if (halves := adjudication.of(for_white)) is not None:
                break
            move, found = searcher.search(board, limit, s.timeout, opening.number)
            if not game.moves:  # some engines load the net at `ucinewgame` or the first `go`
                searcher.validate_net_loaded(get_net_values(self.options))
            game.moves.append(move.uci())
            game.scores.append(score := self._in_internal_units(found, board))
            value = math.nan if found is None else score
            for_white.append(value if board.turn == chess.WHITE else -value)
            board.push(move)
        if set(game.scores) == {NO_SCORE}:
            raise searcher.fault("reports no scores")
        game.result = 0 if halves is None else halves - 1
        return game

    def _in_internal_units(self, score: chess.engine.Score | None, board: chess.Board) -> int:
        if score is None:
            return NO_SCORE
        if (printed := score.score()) is not None:
            return self.units.score(printed, board)
        return mate_in_moves(score.mate() or 0)
