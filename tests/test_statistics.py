"""Metrics by hand, and intervals and tests against SciPy, exact answers and seeded simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from moot_harness.exams.power import detectable_gap
from moot_leaderboard import resampling
from moot_leaderboard.differences import combine, holm, p_values
from moot_leaderboard.metrics import headline, metrics
from moot_leaderboard.resampling import interval, paired_error, resample
from moot_schemas.tasks import TASKS, shaped

VERIFY, PAIRWISE = TASKS["verify"], TASKS["pairwise"]


def totals(task, *items):
    return np.sum([task.count(label, verdicts) for label, *verdicts in items], axis=0, dtype=float)


def judged(positive, right):
    """The counts of each group, from arrays of groups by items."""
    cells = (positive & right, positive & ~right, ~positive & ~right, ~positive & right)
    return np.stack([cell.sum(axis=1) for cell in cells], axis=1).astype(float)


def test_buckets_keep_each_group_whole_and_the_interval_as_wide():
    groups, right = np.repeat(np.arange(9000), 3), np.repeat(np.random.default_rng(0).random(9000) < 0.8, 3)
    buckets = resampling.bucketed(groups, 1)
    assert (buckets[::3] == buckets.reshape(-1, 3).T).all() and {*np.bincount(buckets)} == {12, 15}
    counts = resampling.group_counts(TASKS["choice"], ["0"] * len(groups), zip(np.where(right, "0", "1")), buckets)
    assert resample(TASKS["choice"], counts, 1).replicates.std() == pytest.approx(math.sqrt(0.16 / 9000), rel=0.06)


def p_of(one, other):
    groups = len(one)
    error = paired_error(VERIFY, resample(VERIFY, one, 1), resample(VERIFY, other, 1), groups)
    difference = headline(VERIFY, one.sum(axis=0)) - headline(VERIFY, other.sum(axis=0))
    return float(p_values(difference, *combine(error))[0])


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 1000)


def test_verify_metrics():
    values = metrics(VERIFY, np.array([45.0, 5, 45, 5]))  # says "correct" nine times in ten, on balanced labels
    assert values == pytest.approx(
        {"macro_f1": 0.405, "f1_correct": 0.643, "f1_incorrect": 0.167, "accuracy": 0.5}
        | {"false_positive_rate": 0.9, "false_negative_rate": 0.1, "youden_j": 0},
        abs=0.001,
    )


def test_a_fault_is_the_wrong_answer_and_never_a_default_label():
    assert list(totals(VERIFY, ("correct", None), ("incorrect", None))) == [0, 1, 1, 0]


def test_an_undefined_metric_is_null():
    values = metrics(VERIFY, totals(VERIFY, ("correct", "correct")))
    assert (values["macro_f1"], values["false_positive_rate"], values["youden_j"]) == (1, None, None)


def test_pairwise_metrics():
    items = [("a", "a", "a"), ("a", "a", "b"), ("b", "b", "tie"), ("b", None, None), ("tie", "tie", "tie")]
    assert metrics(PAIRWISE, totals(PAIRWISE, *items)) == pytest.approx(
        {"accuracy": 0.6, "right_in_both_orders": 0.4, "consistency": 0.4, "first_slot_rate": 0.3, "net_vote": 0.6}
    )


@pytest.mark.parametrize("groups", [500, 5000])
def test_intervals_and_paired_errors_agree_with_scipy(groups):
    chance = np.random.default_rng(groups)
    positive, ease = chance.random((groups, 3)) < 0.4, chance.beta(3, 1, (groups, 1))
    one, other = (judged(positive, chance.random((groups, 3)) < ease * skill) for skill in (1, 0.9))

    def scores(picked):
        ours, theirs = (headline(VERIFY, counts[picked].sum(axis=0)) for counts in (one, other))
        return np.array([ours, ours - theirs])

    theirs = stats.bootstrap((np.arange(groups),), scores, n_resamples=4000, method="percentile", random_state=1)
    samples = resample(VERIFY, one, 7), resample(VERIFY, other, 7)
    low, high = (end[0] for end in theirs.confidence_interval)
    assert interval(VERIFY, scores(slice(None))[0], samples[0], 3 * groups, groups) == pytest.approx(
        (low, high), abs=0.05 * (high - low)
    )
    assert paired_error(VERIFY, *samples, groups) == pytest.approx(theirs.standard_error[1], rel=0.07)


@pytest.mark.parametrize(
    ("groups", "size", "share", "accuracy", "most"),
    [(200, 4, 0.4, 0.75, 0.97), (80, 1, 0.5, 0.955, 1), (20, 1, 0.5, 0.9, 1), (300, 1, 0.03, 0.99, 1)],
)
def test_intervals_cover_the_truth_even_on_small_or_nearly_perfect_exams(quick, groups, size, share, accuracy, most):
    chance, covered = np.random.default_rng(0), 0
    truth = headline(VERIFY, np.outer([share, 1 - share], [accuracy, 1 - accuracy]).ravel()[[0, 1, 3, 2]])
    for seed in range(1000):
        ease = chance.beta(2 * accuracy, 2 * (1 - accuracy), (groups, 1))
        counts = judged(chance.random((groups, size)) < share, chance.random((groups, size)) < ease)
        low, high = interval(
            VERIFY, headline(VERIFY, counts.sum(axis=0)), resample(VERIFY, counts, seed), groups * size, groups
        )
        covered += low <= truth <= high
    assert 0.93 <= covered / 1000 <= most


def test_the_interval_of_several_runs_is_around_their_mean():
    positive = np.arange(2000).reshape(-1, 1) % 2 == 0
    constants = [resample(VERIFY, judged(positive, positive == said), 1) for said in (True, False)]
    assert interval(VERIFY, 1 / 3, resampling.Sample.mean(constants), 2000, 2000) == pytest.approx(
        (1 / 3,) * 2, abs=0.01
    )


def test_a_perfect_score_has_wilsons_interval():
    counts = np.array([PAIRWISE.count("a", ("a", "a"))] * 80, dtype=float)
    wilson = stats.binomtest(80, 80).proportion_ci(method="wilson")
    assert interval(PAIRWISE, 1, resample(PAIRWISE, counts, 1), 80, 80) == pytest.approx(wilson)


@pytest.mark.parametrize("size", [1, 4])
def test_few_disagreements_are_significant_only_where_the_exact_sign_test_says_so(quick, size):
    positive = np.arange(80 * size).reshape(80, size) % 2 == 0

    def wrong_on(groups):
        return judged(positive, np.repeat(~np.isin(np.arange(80), groups)[:, None], size, axis=1))

    assert p_of(wrong_on([]), wrong_on([])) == 1
    assert p_of(wrong_on([]), wrong_on(range(4))) == pytest.approx(0.125, abs=0.02)
    for wins in range(1, 20):
        for losses in range(min(wins, 8)):
            p = p_of(wrong_on(range(40, 40 + losses)), wrong_on(range(wins)))
            exact = stats.binomtest(wins, wins + losses).pvalue
            assert (p < 0.05) == (exact < 0.05) or 0.04 < exact < 0.06


@pytest.mark.parametrize(("groups", "accuracy"), [(30, 0.9), (200, 0.75)])
def test_equal_judges_differ_no_more_often_than_chance_allows(quick, groups, accuracy):
    chance, found = np.random.default_rng(1), 0
    for _ in range(600):
        positive = chance.random((groups, 2)) < 0.5
        found += p_of(*(judged(positive, np.repeat(chance.random((groups, 1)) < accuracy, 2, 1)) for _ in "ab")) < 0.05
    assert found / 600 <= 0.07


def test_without_exam_noise_rows_of_several_runs_are_compared_by_welchs_test():
    one, other = np.array([0.70, 0.74, 0.77]), np.array([0.60, 0.62, 0.69, 0.58])
    error, freedom = combine(0, *((stats.sem(runs), len(runs)) for runs in (one, other)))
    welch = stats.ttest_ind(one, other, equal_var=False)
    assert p_values(np.array(one.mean() - other.mean()), error, freedom)[0] == pytest.approx(welch.pvalue)
    assert math.isinf(combine(0.01, (0, 1))[1])


def test_the_quick_way_to_many_paired_errors_gives_the_same_ones(quick):
    chance, positive = np.random.default_rng(0), np.arange(400).reshape(-1, 1) % 2 == 0
    accuracies = (0.99, 0.99, 0.95, 0.9, 0.85, 0.5)
    one, *others = (resample(VERIFY, judged(positive, chance.random((400, 1)) < each), 1) for each in accuracies)
    found = resampling.paired_errors(VERIFY, one, others, 400)
    assert [*found] == [resampling.paired_error(VERIFY, one, other, 400) for other in others]


def test_holm():
    p = np.array([[0.04, 0.01, 0.03, 0.5, 1], [0.04, 0.01, 0.02, 1, 0.016], [0.02, 0.02, 0.02, 0.02, 1]])
    assert holm(stats.norm.isf(p / 2), 4).astype(int).tolist() == [[0, 1, 0, 0, 0], [1, 1, 1, 0, 1], [0] * 5]


def kappa_of(task, labels, verdicts):
    return metrics(task, totals(task, *zip(labels, verdicts, strict=True)))["kappa"]


@pytest.mark.parametrize("ratings", [False, True])
def test_kappa_is_cohens_and_no_fault_beats_any_verdict(ratings):
    task, chance = shaped("classify", (), ("1", "2", "3", "4"), ratings), np.random.default_rng(0)
    for _ in range(20):
        truth = chance.choice(4, 30, p=[0.6, 0.2, 0.15, 0.05])
        said = np.where(chance.random(30) < chance.random(), truth, chance.choice(4, 30))
        seen = np.histogram2d(truth, said, [range(5)] * 2)[0]
        gaps = np.subtract.outer(range(4), range(4))
        weights = gaps**2 if ratings else gaps != 0
        by_hand = 1 - (weights * seen).sum() / (weights * stats.contingency.expected_freq(seen)).sum()
        labels, verdicts = ([str(each + 1) for each in side] for side in (truth, said))
        assert kappa_of(task, labels, verdicts) == pytest.approx(by_hand)
        outcomes = [kappa_of(task, labels, [first, *verdicts[1:]]) for first in (None, *task.labels)]
        assert outcomes[0] <= min(outcomes[1:]) + 1e-12


@pytest.mark.parametrize(("groups", "size", "share"), [(400, 1, 0.5), (250, 4, 0.25)])
def test_the_gap_that_init_reports_is_found_four_times_in_five(quick, groups, size, share):
    chance, found = np.random.default_rng(2), 0
    positive = chance.random((groups, size)) < share
    gap = detectable_gap(VERIFY, ["incorrect", "correct"], positive.ravel().astype(int), np.arange(groups).repeat(size))

    def expected(accuracy):
        return headline(VERIFY, np.outer([share, 1 - share], [accuracy, 1 - accuracy]).ravel()[[0, 1, 3, 2]])

    lead = gap * 0.02 / (expected(0.81) - expected(0.79))  # the same gap, in accuracy
    for _ in range(300):
        kinds = chance.choice(4, (groups, 1), p=[0.7, 0.1 + lead / 2, 0.1 - lead / 2, 0.1]).repeat(size, axis=1)
        found += p_of(judged(positive, kinds <= 1), judged(positive, kinds % 2 == 0)) < 0.05
    assert 0.73 <= found / 300 <= 0.88
