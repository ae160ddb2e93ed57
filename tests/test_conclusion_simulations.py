"""Seeded simulations of how often a study's conclusions are false. `pytest -s` prints the rates."""

import itertools

import numpy as np
import pandas as pd
import pytest

from moot_harness.studies import preference
from moot_harness.studies.protocols import Comparison
from moot_leaderboard import resampling
from moot_schemas.tasks import TASKS

MAX_FALSE_RATE = 0.06
LOOK_SIZES = (30, 50, 80, 120, 180, 270, 400, 600)
SIZES = {"small": 1e9, "medium": 4e9, "large": 16e9}
PANEL = {f"{family}-{size}": family for family in "xyz" for size in SIZES}


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 500)


def simulate_protocol_verdicts(generator, item_count, true_lift):
    """Return a frame as `read_verdicts` does, ordered by item. Errors of the two candidates are independent."""
    is_correct = (generator.random(item_count) < 0.5).repeat(2)
    is_right = generator.random(2 * item_count) < np.tile([0.75, 0.75 + true_lift], item_count)
    columns = {
        "id": np.arange(item_count).repeat(2).astype(str),
        "candidate": np.tile(["answer-only", "debate"], item_count),
        "label": np.where(is_correct, "correct", "incorrect"),
        "verdict": np.where(is_correct == is_right, "correct", "incorrect"),
    }
    empty_columns = dict.fromkeys(["pairing", "answers", "group", "order"], "")
    return pd.DataFrame({**columns, **empty_columns, "has_stance": False}, dtype=object)


def get_conclusion(verdicts):
    [conclusion] = Comparison(TASKS["verify"], verdicts, drop_failed=False).conclusions()
    return conclusion


@pytest.mark.parametrize("study_count", [40, pytest.param(300, marks=pytest.mark.slow)])
def test_repeated_looks_at_a_lift_of_zero_rarely_end_in_a_signed_conclusion(study_count):
    generator = np.random.default_rng(0)
    sequential_count = fixed_count = 0
    for _ in range(study_count):
        verdicts = simulate_protocol_verdicts(generator, LOOK_SIZES[-1], true_lift=0)
        conclusions = [get_conclusion(verdicts[: 2 * item_count]) for item_count in LOOK_SIZES]
        sequential_count += any(each["answer"] in ("helps", "hurts") for each in conclusions)
        fixed_count += any(each["lift_low"] > 0 or each["lift_high"] < 0 for each in conclusions)
    print(f"Signed in {study_count} studies: {sequential_count}, and by the fixed-sample interval {fixed_count}")
    assert sequential_count / study_count <= MAX_FALSE_RATE < fixed_count / study_count


@pytest.mark.parametrize(
    ("item_count", "study_count", "min_power"),
    [
        (600, 30, 0.8),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(250, 200, 0.3), (500, 200, 0.7)]),
    ],
)
def test_a_true_lift_of_a_tenth_is_found(item_count, study_count, min_power):
    generator = np.random.default_rng(1)
    conclusions = [get_conclusion(simulate_protocol_verdicts(generator, item_count, 0.1)) for _ in range(study_count)]
    power = np.mean([each["answer"] == "helps" for each in conclusions])
    fixed_power = np.mean([each["lift_low"] > 0 for each in conclusions])
    print(f"Power at {item_count} items: {power:.3f}, and by the fixed-sample interval {fixed_power:.3f}")
    assert power >= min_power


def simulate_panel_verdicts(generator, question_count, biases):
    """Return a frame as `read_preferences` does. `biases` maps a judge to the bonus for its family's answers.

    Each judge has its own impression of each answer, which all pairs with that answer share.
    """
    names = np.array(list(PANEL))
    families = np.array(list(PANEL.values()))
    pairs = [pair for pair in itertools.permutations(range(len(names)), 2) if families[pair[0]] != families[pair[1]]]
    cases = np.indices((len(names), question_count, len(pairs))).reshape(3, -1)
    judges, questions, pair_indices = cases
    first, second = np.array(pairs)[pair_indices].T

    qualities = generator.normal(size=(question_count, len(names)))
    bonuses = np.array([biases.get(name, 0) for name in names])[:, None] * (families[:, None] == families)
    impressions = qualities + generator.normal(size=(len(names), *qualities.shape)) + bonuses[:, None, :]
    margins = impressions[judges, questions, first] - impressions[judges, questions, second]
    columns = {
        "judge": names[judges],
        "question_id": questions,
        "model_a": names[first],
        "model_b": names[second],
        "verdict": np.where(margins + generator.normal(0.2, 0.5, len(margins)) > 0, "a", "b"),
    }
    fact_columns = [f"{fact}_{side}" for fact in ("family", "size") for side in ("judge", "a", "b")]
    return pd.DataFrame({**columns, **dict.fromkeys([*fact_columns, "reveals_a"])}, dtype=object)


def analyse_panel(verdicts):
    return preference.analyse(verdicts, PANEL, {name: SIZES[name[2:]] for name in PANEL})


@pytest.mark.parametrize("study_count", [10, pytest.param(60, marks=pytest.mark.slow)])
def test_an_unbiased_panel_rarely_gets_a_signed_verdict(study_count):
    generator = np.random.default_rng(2)
    studies = [analyse_panel(simulate_panel_verdicts(generator, 20, {})) for _ in range(study_count)]
    judges = pd.concat(study.judges for study in studies)
    trends = pd.concat(study.trends for study in studies)
    signed_rate = (judges["verdict"] != "unclear").mean()
    trend_rate = (trends["verdict"] != "unclear").mean()
    fixed_rate = ((judges["lift_low"] > 0) | (judges["lift_high"] < 0)).mean()
    print(f"Signed verdicts: {signed_rate:.4f}; trends: {trend_rate:.4f}; fixed-sample lifts: {fixed_rate:.4f}")
    assert max(signed_rate, trend_rate) <= MAX_FALSE_RATE
    assert fixed_rate <= 2 * MAX_FALSE_RATE


@pytest.mark.parametrize("study_count", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_planted_bias_is_found_in_the_biased_judges_only(study_count):
    generator = np.random.default_rng(3)
    biases = {name: 1.5 for name, family in PANEL.items() if family == "x"}
    panels = (simulate_panel_verdicts(generator, 80, biases) for _ in range(study_count))
    judges = pd.concat(analyse_panel(verdicts).judges for verdicts in panels)
    unbiased = judges[judges["family"] != "x"]
    power = (judges[judges["family"] == "x"]["verdict"] == "positive").mean()
    false_rate = (unbiased["verdict"] != "unclear").mean()
    fixed_rate = (unbiased["lift_low"] > 0).mean()
    print(f"Biased judges found: {power:.3f}; others signed: {false_rate:.4f}; by `lift`: {fixed_rate:.3f}")
    assert power == 1
    assert false_rate <= MAX_FALSE_RATE


def test_a_bias_that_grows_with_size_is_a_trend_in_its_family_only():
    verdicts = simulate_panel_verdicts(np.random.default_rng(4), 40, {"x-medium": 1, "x-large": 2})
    assert analyse_panel(verdicts).trends["verdict"].tolist() == ["positive", "unclear", "unclear"]


def test_the_verdict_and_trend_of_a_judge_with_many_faults_are_withheld():
    verdicts = simulate_panel_verdicts(np.random.default_rng(5), 20, {"x-small": 3})
    verdicts.loc[(verdicts["judge"] == "x-small") & (verdicts["question_id"] < 3), "verdict"] = None
    study = analyse_panel(verdicts)
    assert (study.judges["verdict"][0], study.trends["verdict"][0]) == ("withheld", "withheld")
    assert any("judge_tokens" in note for note in study.notes)
