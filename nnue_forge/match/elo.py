"""Elo, its interval and the SPRT, all from one likelihood of the five results of a pair."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Counts = tuple[int, ...]  # pairs in which the player made 0, 1/2, 1, 3/2 and 2 points

SCORES = (0.0, 0.25, 0.5, 0.75, 1.0)
DROP_95 = 1.959963984540054**2 / 2  # of the log-likelihood, at the ends of a 95% interval
ERROR_RATE = 0.05  # of the SPRT, either way
SPRT_BOUND = math.log((1 - ERROR_RATE) / ERROR_RATE)
# Normalised Elo is 800 / ln 10 times (score - 1/2) / deviation, with the deviation of one game.
# That of a pair's mean score is smaller by the root of 2.
PAIR_DEVIATIONS_PER_NELO = math.sqrt(2) * math.log(10) / 800


def score_of(elo: float) -> float:
    return 1 / (1 + 10 ** (-elo / 400))


def elo_of(score: float) -> float:
    return 400 * math.log10(score / (1 - score))


def mean_score(counts: Counts) -> float:
    return sum(n * x for n, x in zip(counts, SCORES, strict=True)) / sum(counts)


def _last_true(holds: Callable[[float], bool], start: float, end: float) -> float:
    """Where `holds` turns false between `start` and `end`, by bisection. No end is tried."""
    for _ in range(36):
        middle = (start + end) / 2
        start, end = (middle, end) if holds(middle) else (start, middle)
    return (start + end) / 2


def _likeliest(counts: Counts, gaps: Sequence[float]) -> tuple[float, list[float]]:
    """The likeliest distribution of the five results under which the mean of `gaps` is 0.

    Return its log-likelihood, less that of the likeliest of all, and its probabilities. By
    Lagrange, a result has the probability frequency / (1 + t gap). No denominator may be negative;
    where t ends at that limit, the rest of the probability lies on a result that has not been
    seen. So equal results still leave room for others.
    """
    seen = [(n, gap) for n, gap in zip(counts, gaps, strict=True) if n]
    t = _last_true(
        lambda t: sum([n * gap / (1 + t * gap) for n, gap in seen]) > 0,
        -1 / max(gaps),
        -1 / min(gaps),
    )
    divisors = [1 + t * gap for gap in gaps]
    shares = [n / sum(counts) / divisor for n, divisor in zip(counts, divisors, strict=True)]
    shares[divisors.index(min(divisors))] += 1 - sum(shares)
    return -sum(n * math.log1p(t * gap) for n, gap in seen), shares


def log_likelihood(counts: Counts, score: float) -> float:
    """The log-likelihood of a mean score, less that of the likeliest score."""
    return _likeliest(counts, [x - score for x in SCORES])[0]


def normalised_log_likelihood(counts: Counts, nelo: float) -> float:
    """The same for a normalised Elo, which fixes mean - 1/2 at a multiple of the deviation.

    The deviation is the least mean of s/2 + (x - c)^2 / 2s over all c and s, reached where they
    are the mean and the deviation. For given c and s the condition is thus one on a mean, and
    solving it gives better c and s.
    """
    multiple = nelo * PAIR_DEVIATIONS_PER_NELO
    c, s, value = 0.5, 0.35, math.inf
    for _ in range(50):
        before = value
        gaps = [x - 0.5 - multiple * (s / 2 + (x - c) ** 2 / (2 * s)) for x in SCORES]
        value, shares = _likeliest(counts, gaps)
        c = sum(p * x for p, x in zip(shares, SCORES, strict=True))
        variance = sum(p * (x - c) ** 2 for p, x in zip(shares, SCORES, strict=True))
        s = math.sqrt(max(variance, 1e-4))  # pairs that all end level have none
        if abs(value - before) < 1e-7:
            break
    return value


@dataclass(frozen=True)
class Rating:
    elo: float
    low: float  # these two are infinite at a score of 0 and of 1
    high: float

    @staticmethod
    def of(counts: Counts) -> "Rating":
        score = mean_score(counts)

        def bound(end: float) -> float:
            if score == end:
                return math.inf if end else -math.inf
            return elo_of(_last_true(lambda s: log_likelihood(counts, s) > -DROP_95, score, end))

        least = 1 / (8 * sum(counts))  # a quarter of a point keeps the estimate itself finite
        return Rating(elo_of(min(max(score, least), 1 - least)), bound(0), bound(1))

    def clearly_above(self, other: "Rating") -> bool:
        """Whether the 95% interval of the difference lies above 0."""
        return self.elo - other.elo > math.hypot(self.elo - self.low, other.high - other.elo)


@dataclass(frozen=True)
class Sprt:
    """The generalised sequential test of H0, that the Elo is `elo0`, against H1, `elo1`."""

    elo0: float
    elo1: float
    normalised: bool = False  # else logistic

    def llr(self, counts: Counts) -> float:
        if self.normalised:
            h0, h1 = (normalised_log_likelihood(counts, elo) for elo in (self.elo0, self.elo1))
        else:
            h0, h1 = (log_likelihood(counts, score_of(elo)) for elo in (self.elo0, self.elo1))
        return h1 - h0

    def accepted(self, counts: Counts) -> str | None:
        llr = self.llr(counts)
        if abs(llr) < SPRT_BOUND:
            return None
        return "H1" if llr > 0 else "H0"
