"""A study's lifts, against SciPy, exact answers and seeded simulations."""

import numpy as np
import pytest
from scipy import stats

from moot_leaderboard import resampling
from moot_leaderboard.metrics import headline
from moot_leaderboard.paired import Paired, mean_of, sign_flip
from test_statistics import VERIFY, judged


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 1000)


def two_judges(chance, groups, size, accuracies):
    """A group's ease is the same for both, and its items go together."""
    positive, ease = chance.random((groups, size)) < 0.5, chance.uniform(-1, 1, (groups, 1))
    return [judged(positive, chance.random((groups, size)) < each + (1 - each) * ease) for each in accuracies]


def lift(one, other, seed=0):
    return Paired(VERIFY, {"one": one, "other": other}, int(one.sum()), seed).lift("one", "other", "macro_f1")


@pytest.mark.parametrize(("groups", "size"), [(300, 3), (1000, 1), (3000, 8)])
def test_a_lift_and_its_interval_agree_with_scipy(groups, size):
    one, other = two_judges(np.random.default_rng(groups), groups, size, (0.8, 0.7))

    def difference(picked):
        return headline(VERIFY, one[picked].sum(axis=0)) - headline(VERIFY, other[picked].sum(axis=0))

    theirs = stats.bootstrap((np.arange(groups),), difference, n_resamples=4000, method="percentile", random_state=1)
    low, high = theirs.confidence_interval
    ours = lift(one, other)
    assert ours.value == pytest.approx(difference(slice(None)))
    assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.05 * (high - low))


@pytest.mark.parametrize(
    ("groups", "size", "accuracies", "most"),
    [(200, 4, (0.8, 0.7), 0.97), (200, 4, (0.75, 0.75), 0.97), (25, 1, (0.85, 0.7), 1), (150, 1, (0.99, 0.97), 1)],
)
def test_a_lifts_interval_covers_the_truth(quick, groups, size, accuracies, most):
    chance, truth = np.random.default_rng(0), accuracies[0] - accuracies[1]  # on balanced labels macro-F1 is accuracy
    found = [lift(*two_judges(chance, groups, size, accuracies), seed) for seed in range(1000)]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) <= most
    if not truth:
        assert np.mean([each.p < 0.05 for each in found]) <= 0.065


def test_equal_judges_on_few_items_differ_no_more_often_than_chance_allows(quick):
    chance = np.random.default_rng(1)
    assert np.mean([lift(*two_judges(chance, 30, 1, (0.8, 0.8)), seed).p < 0.05 for seed in range(500)]) <= 0.05


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (6, 0), (9, 3), (20, 9)])
def test_the_sign_flip_test_is_exact(wins, losses):
    exact = stats.binomtest(wins, wins + losses).pvalue if wins else 1
    assert sign_flip(np.array([0.1] * wins + [-0.1] * losses)) == pytest.approx(exact)


@pytest.mark.parametrize(("units", "most"), [(150, 0.97), (10, 1)])
def test_the_interval_of_a_mean_covers_it_when_values_go_together(quick, units, most):
    chance, covered = np.random.default_rng(2), 0
    for seed in range(600):
        values = (0.1 + chance.normal(0, 0.2, (units, 1)) + chance.normal(0, 0.2, (units, 3))).ravel()
        found = mean_of(values, np.arange(units).repeat(3), seed)
        covered += found.low <= 0.1 <= found.high
    assert 0.93 <= covered / 600 <= most
