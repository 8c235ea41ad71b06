"""The curve from a score to the expected points, in the form that the loss gives it."""

from typing import NamedTuple

import numpy as np

from nnue_forge.data_loader.filters import Floats

LEAST_POSITIONS = 1000
_BIN = 16


class Curve(NamedTuple):
    offset: float
    scaling: float

    def points(self, scores: Floats) -> Floats:
        return _points(scores, np.float64(self.offset), np.float64(self.scaling))


class Observed(NamedTuple):
    """For each band of scores that has positions."""

    scores: Floats  # their mean
    points: Floats  # likewise
    positions: Floats


def _points(scores: Floats, offset: Floats | np.float64, scaling: Floats | np.float64) -> Floats:
    """(1 + sigmoid(a) - sigmoid(b)) / 2, through tanh, which cannot overflow."""
    win, loss = (np.tanh((x - offset) / (2 * scaling)) for x in (scores, -scores))
    return 0.5 + (win - loss) / 4


def observe(outcomes: Floats, band: int = _BIN) -> Observed:
    """From counts by score and result, as in Statistics."""
    scores = np.arange(len(outcomes)) - len(outcomes) // 2
    bands = np.round(scores / band).astype(int)
    counts = outcomes.sum(axis=1)
    positions, score_sums, point_sums = (
        np.bincount(bands - bands[0], weights).astype(np.float64)
        for weights in (counts, counts * scores, outcomes @ [0, 0.5, 1])
    )
    seen = positions > 0
    return Observed(
        score_sums[seen] / positions[seen], point_sums[seen] / positions[seen], positions[seen]
    )


def fit(outcomes: Floats) -> Curve | None:
    """Least squares over the positions; None if they are few, or scores do not predict results."""
    scores, points, positions = observe(outcomes)
    if positions.sum() < LEAST_POSITIONS or (positions * scores) @ (points - 0.5) <= 0:
        return None
    # A grid over the offset and the logarithm of the scaling, which closes in on its best point.
    best, reach = np.array([1000, np.log(300)]), np.array([1000, np.log(30)])
    steps = np.linspace(-1, 1, 21)
    for _ in range(16):
        offsets, logs = np.maximum(0, best[0] + reach[0] * steps), best[1] + reach[1] * steps
        grid = _points(scores, offsets[:, None, None], np.exp(logs)[:, None])
        errors = (grid - points) ** 2 @ positions
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        best, reach = np.array([offsets[i], logs[j]]), reach * 0.6
    return Curve(float(best[0]), float(np.exp(best[1])))
