"""Determines for each game whether its comments give the mover's score or White's."""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

MIN_LEAD_CENTIPAWNS = 75  # above the contempt with which both engines may claim a lead
MIN_LEAD_PAIRS = 2
MAX_CENTIPAWNS = 300  # scores are clamped to this, so that no single pair decides
MIN_ERROR_RATIO = 3
MAX_PENDING_GAMES = 4096


class Perspective(enum.Enum):
    MOVER = enum.auto()
    WHITE = enum.auto()


@dataclass
class PerspectiveDetector:
    """Scores of consecutive plies are nearly opposite for the mover, and nearly equal for White."""

    mover_error: float = 0
    white_error: float = 0
    lead_pair_count: int = 0
    previous: tuple[int, float] | None = None  # a ply and its score

    def add_score(self, ply: int, centipawns: float) -> None:
        score = max(-MAX_CENTIPAWNS, min(centipawns, MAX_CENTIPAWNS))
        if self.previous and self.previous[0] == ply - 1:
            previous_score = self.previous[1]
            self.mover_error += abs(score + previous_score)
            self.white_error += abs(score - previous_score)
            self.lead_pair_count += min(abs(score), abs(previous_score)) >= MIN_LEAD_CENTIPAWNS
        self.previous = ply, score

    def get_perspective(self) -> Perspective | None:
        """Return None if the scores are inconclusive."""
        if self.lead_pair_count >= MIN_LEAD_PAIRS:
            if self.white_error > MIN_ERROR_RATIO * self.mover_error:
                return Perspective.MOVER
            if self.mover_error > MIN_ERROR_RATIO * self.white_error:
                return Perspective.WHITE
        return None


def infer_perspectives(
    games: Iterable[tuple[T, Perspective | None]], default: Perspective
) -> Iterator[tuple[T, Perspective | None]]:
    """Give each inconclusive game of one file the perspective of the conclusive games around it.

    It keeps None if those differ. `default` stands for a conclusive game before the first.
    """
    pending: list[T] = []
    previous = default
    for game, detected in games:
        if detected is None:
            pending.append(game)
            if len(pending) > MAX_PENDING_GAMES:
                yield from ((other, previous) for other in pending[: MAX_PENDING_GAMES // 2])
                del pending[: MAX_PENDING_GAMES // 2]
            continue
        yield from ((other, detected if detected is previous else None) for other in pending)
        pending.clear()
        previous = detected
        yield game, detected
    yield from ((other, previous) for other in pending)
