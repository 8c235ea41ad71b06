"""The statistics of a match, against fishtest's numbers, a direct search and simulation."""

import math

import numpy as np
import pytest

from nnue_forge.match.elo import SPRT_BOUND, Rating, Sprt, log_likelihood

SCORES = np.linspace(0, 1, 5)

# Printed by fishtest's LLRcalc.LLR_logistic and stat_util.get_elo: pairs, bounds, LLR, Elo, margin.
FISHTEST = [
    ((120, 2400, 5100, 2550, 130), (0, 5), 1.0847, 2.867, 2.549),
    ((30, 410, 1000, 380, 25), (0, 2), -1.0642, -3.766, 5.864),
    ((55, 160, 260, 210, 85), (-3, 10), 5.8548, 24.859, 13.446),
    ((400, 900, 700, 300, 50), (-120, -100), 15.316, -98.669, 7.494),
    ((0, 35, 140, 60, 3), (0, 20), 4.6034, 22.658, 14.587),
    ((12, 9, 14, 11, 30), (0, 50), 3.2092, 88.739, 62.931),
]


def elo(score):
    return -400 * math.log10(1 / score - 1)


@pytest.mark.parametrize(("counts", "bounds", "llr", "estimate", "margin"), FISHTEST)
def test_fishtest_gets_the_same(counts, bounds, llr, estimate, margin):
    rating = Rating.of(counts)
    assert Sprt(*bounds).llr(counts) == pytest.approx(llr, abs=1e-3)
    assert rating.elo == pytest.approx(estimate, abs=2e-3)
    assert (rating.high - rating.low) / 2 == pytest.approx(margin, rel=0.01)  # theirs is Gaussian


# Printed by fishtest's LLRcalc.LLR_normalized, which counts an unseen result as 0.001 pairs.
FISHTEST_NORMALISED = [
    ((120, 2400, 5100, 2550, 130), (0, 2), 1.479519),
    ((30, 410, 1000, 380, 25), (0.5, 2.5), -0.531815),
    ((55, 160, 260, 210, 85), (-1.75, 0.25), 0.832861),
    ((400, 900, 700, 300, 50), (0, 5), -23.270608),
    ((12, 9, 14, 11, 30), (0, 50), 3.377948),
    ((0, 35, 140, 60, 3), (0, 20), 3.044640),
    ((0, 0, 0, 0, 20), (0, 5), 0.402884),
    ((0, 0, 50, 0, 0), (0, 5), -0.017561),
]


@pytest.mark.parametrize(("counts", "bounds", "llr"), FISHTEST_NORMALISED)
def test_fishtest_gets_the_same_for_normalised_elo(counts, bounds, llr):
    tolerance = 1e-5 if all(counts) else 5e-3
    assert Sprt(*bounds, normalised=True).llr(counts) == pytest.approx(llr, abs=tolerance)
    mirrored = Sprt(-bounds[1], -bounds[0], normalised=True)
    assert mirrored.llr(counts[::-1]) == pytest.approx(-llr, abs=tolerance)


def searched(counts, score, rng):
    """The likelihood's maximum, by a random search among the distributions with this mean."""
    seen, best, most = np.array(counts) > 0, np.full(3, 0.01), -math.inf
    for width in np.geomspace(0.5, 1e-5, 90):
        inner = np.maximum(best + width * rng.normal(size=(600, 3)), 0)
        top = score - inner @ SCORES[1:4]
        p = np.column_stack([1 - top - inner.sum(1), inner, top])
        p = p[(p >= 0).all(1) & (p[:, seen] > 0).all(1)]
        values = np.log(p[:, seen]) @ np.array(counts)[seen]
        if len(p) and values.max() > most:
            best, most = p[values.argmax(), 1:4], values.max()
    return most - sum(n * math.log(n / sum(counts)) for n in counts if n)


def test_the_likelihood_is_the_maximum_also_with_unseen_results():
    rng = np.random.default_rng(1)
    for _ in range(15):
        counts = tuple(map(int, rng.integers(1, 12, 5) * (rng.random(5) < 0.6)))
        score = rng.uniform(0.2, 0.8)
        if any(counts):
            assert -1e-6 < log_likelihood(counts, score) - searched(counts, score, rng) < 0.05


def test_equal_results_leave_the_interval_open():
    """It ends where n such pairs in a row have the likelihood exp(-1.96^2 / 2)."""
    for n in 1, 10, 5000:
        share = math.exp(-(1.959964**2) / 2 / n)
        level, won, lost = (Rating.of(tuple(n * (i == k) for i in range(5))) for k in (2, 4, 0))
        assert (level.elo, level.high) == pytest.approx((0, elo(1 - share / 2)), abs=1e-3)
        assert (won.low, won.high) == pytest.approx((elo(share), math.inf), abs=1e-2)
        assert won.low < won.elo < math.inf
        assert (lost.low, lost.elo, lost.high) == pytest.approx((-math.inf, -won.elo, -won.low))


def test_changing_sides_changes_the_sign():
    rng = np.random.default_rng(2)
    for _ in range(40):
        counts = tuple(map(int, rng.integers(0, 10 ** rng.integers(1, 6), 5) + np.eye(5)[2]))
        ours, theirs = Rating.of(counts), Rating.of(counts[::-1])
        assert ours.low < ours.elo < ours.high
        assert (ours.low, ours.elo) == pytest.approx((-theirs.high, -theirs.elo), abs=1e-4)
        assert not ours.clearly_above(ours)


@pytest.mark.parametrize("truth", [(0.05, 0.2, 0.4, 0.25, 0.1), (0, 0.01, 0.04, 0.15, 0.8)])
def test_the_interval_holds_the_truth_95_times_in_100(truth):
    samples = np.random.default_rng(3).multinomial(60, truth, 500).tolist()
    ratings = [Rating.of(tuple(counts)) for counts in samples]
    assert 0.92 < np.mean([r.low < elo(SCORES @ truth) < r.high for r in ratings]) < 0.98


def test_the_sprt_errs_5_times_in_100():
    rng, weak = np.random.default_rng(4), np.array([0.1, 0.2, 0.4, 0.2, 0.1])
    strong = np.array([0.05, 0.15, 0.3, 0.3, 0.2])
    test, errors = Sprt(0, elo(SCORES @ strong)), 0
    assert round(SPRT_BOUND, 2) == 2.94
    for truth, wrong in [(weak, "H1"), (strong, "H0")] * 200:
        counts = rng.multinomial(1, truth)
        while not (accepted := test.accepted(tuple(counts.tolist()))):
            counts += rng.multinomial(1, truth)
        errors += accepted == wrong
    assert 0.01 < errors / 400 < 0.07
