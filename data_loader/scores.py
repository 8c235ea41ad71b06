"""The ranges of a record's score."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

# From samples to their scores: in internal units, for the side to move.
Evaluator = Callable[[NDArray[Any]], NDArray[Any]]

MATE = 32000  # less the plies to it
LONGEST_MATE = 245
LARGEST_EVALUATION = 31507  # above it come tablebase wins, mates and the marker for no score


def mate_in_plies(plies: int, winning: bool) -> int:
    return (MATE - min(plies, LONGEST_MATE)) * (1 if winning else -1)


def mate_in_moves(moves: int) -> int:
    """As in UCI: positive if the side to move mates."""
    return mate_in_plies(2 * abs(moves) - (moves > 0), moves > 0)
