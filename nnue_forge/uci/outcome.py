"""When a game between engines is over. Results are White's half points."""

from collections.abc import Sequence
from dataclasses import dataclass

import chess

DRAWN_FROM_PLY, DRAWN_PLIES = 80, 16


def loss_of(colour: chess.Color) -> int:
    return 0 if colour == chess.WHITE else 2


def by_the_laws(board: chess.Board) -> int | None:
    """The result, or None while the game goes on. Draws are claimed at once."""
    if not any(board.generate_legal_moves()):
        return loss_of(board.turn) if board.is_check() else 1
    clock = board.halfmove_clock
    drawn = clock >= 100 or (clock >= 8 and board.is_repetition(3))
    return 1 if drawn or board.is_insufficient_material() else None


@dataclass(frozen=True)
class Adjudication:
    """Ends a game on which both sides have long agreed."""

    won_score: int
    won_plies: int
    drawn_score: int

    def of(self, scores: Sequence[float]) -> int | None:
        """The result, if any, after these scores for White. A missing score is NaN."""
        if len(scores) >= self.won_plies:
            for sign in 1, -1:
                if all(sign * score >= self.won_score for score in scores[-self.won_plies :]):
                    return 1 + sign
        level = all(abs(score) <= self.drawn_score for score in scores[-DRAWN_PLIES:])
        return 1 if level and len(scores) >= DRAWN_FROM_PLY else None
