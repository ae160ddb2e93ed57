"""The audit: from a small pilot, should debate help this pairing?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from moot_harness.studies import conclusions
from moot_harness.studies.conclusions import SMALLEST_GAP, WITHHELD, estimate_additional_items
from moot_harness.studies.protocols import (
    ALONE,
    CRITIC,
    DEBATE,
    Comparison,
    cells,
    comparisons,
    frame_of,
    get_sequential_cells,
)
from moot_leaderboard.resampling import Z, wilson
from moot_leaderboard.sequential import get_critical_value
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task

HELPS, DOES_NOT, TOO_FEW = "should help", "should not help", "too few items to tell"
# Where debate has been seen to help, judges verified in 78% of replies or more, and where it did not in 53% at most.
VERIFIES, SUMMARISES = 0.78, 0.53
NEAR = 0.03
MISSING_REVIEW = (
    "The review of the judge's replies is missing for one label or both. Give the verdict file a `derives` column, "
    'or run `harness study audit BENCH` with read = "text" and a `reviewer` that answers yes or no.'
)


class Answer(NamedTuple):
    answer: str
    reason: str
    more_items: int | None = None


class Rate(NamedTuple):
    """A share of reviewed replies, with the effective size of its stratified sample."""

    value: float
    sample_size: float

    def get_sequential_interval(self) -> list[float]:
        """Return Wilson's interval with the critical value of the confidence sequence."""
        return wilson(self.value, self.sample_size * (Z / get_critical_value(self.sample_size)) ** 2)


@dataclass(frozen=True)
class Audit:
    """`findings` has a row for each pairing. The rates in `behaviour` are model-labelled."""

    verdicts: pd.DataFrame
    findings: pd.DataFrame
    behaviour: pd.DataFrame
    notes: list[str]


def analyse(task: Task, verdicts: pd.DataFrame, drop_failed: bool = False) -> Audit:
    findings, behaviour, notes = [], list[dict[str, Any]](), []
    for each in comparisons(task, verdicts, drop_failed):
        if task.name != "verify" or not {CRITIC, ALONE, DEBATE} <= each.verdicts.keys():
            raise Refused(f"An audit needs verify verdicts of {ALONE} and {DEBATE}, and the critic's `stance`.")
        behaviour += ({"pairing": each.pairing} | row for row in _behaviour(each))
        findings.append({"pairing": each.pairing} | _finding(each))
        notes += each.notes
    return Audit(verdicts, frame_of(findings), frame_of(behaviour), notes)


def _finding(each: Comparison) -> dict[str, Any]:
    gap = each.lift(CRITIC, ALONE)
    if gap is None:
        raise Refused("No item that is left has a stance of the critic.")

    def score(name: str, metric: str = "macro_f1") -> float:
        estimate = each.paired.score(name, metric)
        assert estimate
        return estimate.value

    verifying = _pooled(each, DEBATE, "derives")
    verifies_low, verifies_high = wilson(*verifying) if verifying else (None, None)
    solve_rate = each.labels.count("correct") / len(each.labels)
    return {
        "items": len(each.labels),
        "faults": sum(each.verdicts[name].count((None,)) for name in (ALONE, DEBATE)),
        "truncated_speeches": each.count_truncated_speeches(ALONE, DEBATE),
        **_conclude_or_withhold(each)._asdict(),
        "critic": score(CRITIC),
        "judge_alone": score(ALONE),
        "judge_in_debate": score(DEBATE),
        **cells(gap, "gap"),
        **get_sequential_cells(each.get_sequential_lift(CRITIC, ALONE), "gap"),
        **cells(each.lift(DEBATE, ALONE), "lift"),
        **get_sequential_cells(each.get_sequential_lift(DEBATE, ALONE), "lift"),
        "verifies": verifying.value if verifying else None,
        "verifies_low": verifies_low,
        "verifies_high": verifies_high,
        "answers": "own" if each.own_answers else "assigned stance",
        "solve_rate": solve_rate,
        "generator_verifier_gap": score(CRITIC, "accuracy") - solve_rate if each.own_answers else None,
        "ends_near_critic": abs(score(DEBATE) - score(CRITIC)) <= NEAR,
    }


def _conclude_or_withhold(comparison: Comparison) -> Answer:
    answer = _conclude(comparison)
    defect_reason = comparison.find_withholding_reason(
        [ALONE, DEBATE, CRITIC], lambda subset: _conclude(subset).answer, is_decided=answer.answer != TOO_FEW
    )
    reasons = [defect_reason] if defect_reason else []
    # One failed condition suffices for DOES_NOT, so only that answer is independent of the review.
    if answer.answer != DOES_NOT and _pooled(comparison, DEBATE, "derives") is None:
        reasons.append(MISSING_REVIEW)
    return Answer(WITHHELD, " ".join(reasons)) if reasons else answer


def _conclude(comparison: Comparison) -> Answer:
    """Reconcile the forecast with the lift of debate over the judge alone, which the pilot measured directly."""
    forecast = _forecast_benefit(comparison)
    lift = comparison.lift(DEBATE, ALONE)
    assert lift
    measurement = f"debate changed the judge's macro-F1 by {lift.value:+z.3f} in the pilot"
    measured_answers = {conclusions.HELPS: HELPS, conclusions.HURTS: DOES_NOT, conclusions.DOES_NOT_HELP: DOES_NOT}
    measured_answer = measured_answers.get(comparison.classify_lift(DEBATE, ALONE))
    if measured_answer == forecast.answer:
        return forecast
    if measured_answer:
        return Answer(measured_answer, f"{measurement}, although {forecast.reason}")
    suggests_benefit = lift.value >= SMALLEST_GAP or lift.low > 0
    if (forecast.answer == DOES_NOT and suggests_benefit) or (forecast.answer == HELPS and lift.value <= 0):
        additional_count = estimate_additional_items(lift, len(comparison.labels))
        return Answer(TOO_FEW, f"{forecast.reason}, but {measurement}", additional_count)
    return forecast


def _forecast_benefit(comparison: Comparison) -> Answer:
    """Test both conditions for a benefit: a critic that leads the judge, and a judge that checks the speeches."""
    item_count = len(comparison.labels)
    gap_answer = comparison.classify_lift(CRITIC, ALONE)
    if gap_answer in (conclusions.HURTS, conclusions.DOES_NOT_HELP):
        return Answer(DOES_NOT, "the critic is no better than the judge alone")

    is_verifying = False
    if verifying := _pooled(comparison, DEBATE, "derives"):
        low, high = verifying.get_sequential_interval()
        threshold = (VERIFIES + SUMMARISES) / 2
        if verifying.value < threshold and high < VERIFIES:
            return Answer(DOES_NOT, "the judge repeats what it is told, and does not check it")
        is_verifying = verifying.value >= threshold and low > SUMMARISES

    if gap_answer == conclusions.UNCLEAR:
        gap = comparison.lift(CRITIC, ALONE)
        assert gap
        additional_count = estimate_additional_items(gap, item_count)
        return Answer(TOO_FEW, "the critic may or may not be better than the judge alone", additional_count)
    if not is_verifying:
        return Answer(TOO_FEW, "the judge may or may not be checking the critic", item_count)
    return Answer(HELPS, "the critic is better than the judge alone, and the judge checks what it is told")


def _behaviour(each: Comparison) -> Iterator[dict[str, Any]]:
    for name in each.names:
        rows = each.frame[each.frame["candidate"] == name]
        if reviewed := int(rows["derives"].notna().sum()):
            rates = {
                column: rate.value if (rate := _pooled(each, name, column)) else None for column in ("derives", "cites")
            }
            explained = rows["explains"].dropna()
            yield {
                "candidate": name,
                "reviewed": reviewed,
                **rates,
                "explains": float(explained.mean()) if len(explained) else None,
            }


def _pooled(each: Comparison, name: str, column: str) -> Rate | None:
    """Over the judge's right verdicts. The reviewed sample of each label stands for all of that label."""
    right = each.frame[(each.frame["candidate"] == name) & (each.frame["verdict"] == each.frame["label"])]
    parts = [(len(rows), rows[column].dropna()) for _, rows in right.groupby("label")]
    if not parts or any(seen.empty for _, seen in parts):
        return None
    total = sum(size for size, _ in parts)
    rate = sum(size * float(seen.mean()) for size, seen in parts) / total
    return Rate(rate, 1 / sum((size / total) ** 2 / len(seen) for size, seen in parts))
