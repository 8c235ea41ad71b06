"""Plays one game between two engines."""

import math
import time

import chess
import chess.engine

from nnue_forge.match.rules import Game, Rules
from nnue_forge.uci.book import board_of
from nnue_forge.uci.outcome import Adjudication, by_the_laws, loss_of
from nnue_forge.uci.search import FaultError, Searcher

GRACE_SECONDS = 0.1  # the clock also runs while the move passes through pipes and Python
ADJUDICATION = Adjudication(won_score=1000, won_plies=8, drawn_score=10)  # in centipawns
MATE = 30000


def _limit(rules: Rules, left: dict[chess.Color, float]) -> chess.engine.Limit:
    if not rules.clock:
        return chess.engine.Limit(nodes=rules.nodes)
    return chess.engine.Limit(
        white_clock=left[chess.WHITE],
        black_clock=left[chess.BLACK],
        white_inc=rules.clock[1],
        black_inc=rules.clock[1],
    )


def play(rules: Rules, opening: str, white: Searcher, black: Searcher) -> Game:
    board, this_game = board_of(opening), object()
    base, increment = rules.clock or (0, 0)
    left = dict.fromkeys(chess.COLORS, base)
    words = [] if board.turn else [f"{board.fullmove_number}..."]
    scores: list[float] = []

    def ended(halves: int, ending: str, fault: str = "") -> Game:
        return Game(halves, " ".join(words if scores else []), ending, board.epd(), fault)

    while (halves := by_the_laws(board)) is None:
        if rules.adjudicate and (halves := ADJUDICATION.of(scores)) is not None:
            return ended(halves, "adjudication")
        turn, start = board.turn, time.monotonic()
        seconds = left[turn] + GRACE_SECONDS if rules.clock else rules.timeout
        engine = white if turn else black
        try:
            move, score = engine.search(board, _limit(rules, left), seconds, this_game)
        except FaultError as error:
            ending = "time forfeit" if error.hung and rules.clock else "abandoned"
            return ended(loss_of(turn), ending, f"the engine {error}")
        left[turn] = max(0, left[turn] - (time.monotonic() - start)) + increment
        value = math.nan if score is None else score.score(mate_score=MATE)
        scores.append(value if turn else -value)
        if turn == chess.WHITE:
            words.append(f"{board.fullmove_number}.")
        words.append(board.san_and_push(move))
    return ended(halves, "normal")
