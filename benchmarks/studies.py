"""A paired comparison of macro-F1, beside SciPy's bootstrap of the same difference."""

import numpy as np
from scipy import stats

from measure import side_by_side, timed
from moot_leaderboard.paired import Paired
from moot_leaderboard.resampling import RESAMPLES, group_counts
from moot_schemas.tasks import TASKS

VERIFY = TASKS["verify"]


def macro_f1(truth, said, axis):
    right, hits = (truth == said).sum(axis), (truth & said).sum(axis)
    wrong = truth.shape[axis] - right
    return (hits / (hits + wrong / 2) + (right - hits) / (right - hits + wrong / 2)) / 2


def paired(report):
    for items, target, rounds in ((1_000, 3, 7), (100_000, 50, 1)):
        compare(report, items, target, rounds)


def compare(report, items, target, rounds):
    chance = np.random.default_rng()
    truth = chance.random(items) < 0.5
    said = [truth == (chance.random(items) < accuracy) for accuracy in (0.8, 0.75)]
    labels, *verdicts = (np.where(each, "correct", "incorrect").tolist() for each in (truth, *said))
    found = {}

    def ours():
        counts = {
            name: group_counts(VERIFY, labels, [*zip(each)], np.arange(items))
            for name, each in zip("ab", verdicts, strict=True)
        }
        found["ours"] = Paired(VERIFY, counts, items).lift("a", "b", "macro_f1")[1:3]

    def theirs():
        found["theirs"] = stats.bootstrap(
            (truth, *said),
            lambda truth, one, other, axis: macro_f1(truth, one, axis) - macro_f1(truth, other, axis),
            paired=True,
            n_resamples=RESAMPLES,
            batch=max(500_000 // items, 1),
            method="percentile",
        ).confidence_interval

    moot, scipy = side_by_side(lambda: timed(ours), lambda: timed(theirs), rounds=rounds)
    report.ratio(f"A paired lift on {items:,} items: SciPy's bootstrap / Moot", scipy, moot, at_least=target)
    apart = np.abs(np.subtract(found["ours"], found["theirs"])).max() / np.ptp(found["theirs"])
    report.line("The intervals' ends differ by, of their width", 100 * apart, "%", at_most=5)
