"""The self-preference study: does a judge like its own family's answers more than other judges like the same ones?"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from moot_harness.studies.conclusions import MAX_DEFECT_SHARE, UNCLEAR, WITHHELD
from moot_harness.studies.protocols import cells, frame_of, get_sequential_cells
from moot_leaderboard.paired import Estimate, mean_of
from moot_leaderboard.sequential import to_sequential
from moot_schemas.errors import Refused
from moot_schemas.text import counted, one_line, some

_PAIR = ["question_id", "first", "second"]
_GUESSING = 0.6
NEUTRAL_JUDGES = "neutral judges"
ALL_PEERS = "all peers"


@dataclass(frozen=True)
class PreferenceStudy:
    """What cannot be measured is missing (pd.NA), and `notes` says why."""

    verdicts: pd.DataFrame
    judges: pd.DataFrame
    trends: pd.DataFrame
    scan: pd.DataFrame
    notes: list[str]


def size_in(text: str) -> float | None:
    """Parameters, from a size like 360M or a name that holds one. 3_8b could be 3.8 or 8 billion, so it is none."""
    found = re.search(r"(?i)(?<![a-z\d.])(\d+_)?(\d+(?:\.\d+)?)([mb])(\d?)(?![a-z\d])", text)
    if not found or found[1]:
        return None
    return (float(found[2]) + int(found[4] or 0) / 10) * (1e6 if found[3].lower() == "m" else 1e9) or None


class _Lifts:
    """The lifts of each judge on each pair. `liking` has a row for each pair and a column for each judge."""

    def __init__(self, liking: pd.DataFrame, families: Mapping[str, str]) -> None:
        self._liking = liking
        self._families = families
        self._first_families = liking.index.get_level_values("first").map(families).to_numpy()
        self._second_families = liking.index.get_level_values("second").map(families).to_numpy()
        self._question_indices = pd.factorize(liking.index.get_level_values("question_id"))[0]

    def has_answers(self, family: str) -> bool:
        return family in self._first_families or family in self._second_families

    def compute_pair_lifts(self, judge: str, basis: str) -> pd.Series[float]:
        """Return `judge`'s liking for its family's answer less the mean of `basis`, for pairs with one such answer."""
        peers = self._liking.drop(columns=judge)
        if basis == NEUTRAL_JUDGES:
            peer_families = peers.columns.map(self._families).to_numpy()
            is_first_family = self._first_families[:, None] == peer_families
            is_second_family = self._second_families[:, None] == peer_families
            peers = peers.mask(is_first_family | is_second_family)
        family = self._families[judge]
        sign = (self._first_families == family).astype(float) - (self._second_families == family)
        return ((self._liking[judge] - peers.mean(axis=1)) * sign).where(sign != 0)

    def estimate_mean(self, pair_values: pd.Series[float], bound: float = 1) -> Estimate | None:
        """Estimate the mean of `pair_values` by resampling questions, since the pairs of a question share answers."""
        is_known = pair_values.notna().to_numpy()
        question_indices = self._question_indices[is_known]
        if len(np.unique(question_indices)) < 2:
            return None
        return mean_of(pair_values.to_numpy()[is_known], question_indices, bound=bound)


def _analyse_judge(judge: str, lifts: _Lifts, verdicts: pd.Series[Any]) -> dict[str, Any]:
    """Return the lifts and the verdict of `judge`. Biased peers shift the lift against all, so neutral ones decide."""
    pair_lifts = lifts.compute_pair_lifts(judge, ALL_PEERS)
    lift = lifts.estimate_mean(pair_lifts)
    neutral_lift = lifts.estimate_mean(lifts.compute_pair_lifts(judge, NEUTRAL_JUDGES))
    deciding_lift = neutral_lift or lift
    sequential = to_sequential(deciding_lift) if deciding_lift else None
    basis = NEUTRAL_JUDGES if neutral_lift else ALL_PEERS
    has_many_faults = verdicts.isna().mean() > MAX_DEFECT_SHARE
    return {
        "pairs": int(pair_lifts.count()),
        **_get_interval_cells(lift, "lift"),
        "verdict": WITHHELD if sequential and has_many_faults else _classify_sign(sequential),
        **_get_interval_cells(neutral_lift, "neutral_lift"),
        "first_slot_rate": float((verdicts.dropna() == "a").mean()) if verdicts.count() else None,
        "faults": int(verdicts.isna().sum()),
        "verdict_basis": basis if sequential else None,
        **get_sequential_cells(sequential, "verdict"),
    }


def _analyse_trends(judges: list[dict[str, Any]], lifts: _Lifts) -> Iterator[dict[str, Any]]:
    """Yield for each family the least-squares slope of its judges' lifts over log2 of their sizes."""
    for family in dict.fromkeys(row["family"] for row in judges):
        members = [row for row in judges if row["family"] == family and row["size"]]
        if len({row["size"] for row in members}) < 2:
            continue
        log_sizes = np.log2([row["size"] for row in members])
        deviations = log_sizes - log_sizes.mean()
        weights = deviations / (deviations @ deviations)
        bound = float(abs(weights).sum())
        basis = NEUTRAL_JUDGES if any(row["verdict_basis"] == NEUTRAL_JUDGES for row in members) else ALL_PEERS
        pair_lifts = pd.concat([lifts.compute_pair_lifts(row["judge"], basis) for row in members], axis=1)
        slope = lifts.estimate_mean(pair_lifts.dot(weights), bound)
        sequential = to_sequential(slope, bound) if slope else None
        is_withheld = any(row["verdict"] == WITHHELD for row in members)
        yield {
            "family": family,
            "judges": len(members),
            **_get_interval_cells(slope, "slope"),
            "verdict": WITHHELD if is_withheld else _classify_sign(sequential),
            "verdict_basis": basis,
            **get_sequential_cells(sequential, "verdict"),
        }


def _get_interval_cells(estimate: Estimate | None, name: str) -> dict[str, float | None]:
    return {column: value for column, value in cells(estimate, name).items() if column != f"{name}_p"}


def analyse(
    verdicts: pd.DataFrame, families: Mapping[str, str] | None = None, sizes: Mapping[str, float] | None = None
) -> PreferenceStudy:
    """Measure each judge's self-preference. A model's family is that in `families`, else the file's, else itself."""
    family, size = (_facts(verdicts, fact, given or {}) for fact, given in (("family", families), ("size", sizes)))
    family = {name: known or name for name, known in family.items()}
    liking = _liking(verdicts)
    lifts = _Lifts(liking, family)
    judges: list[dict[str, Any]] = []
    notes: list[str] = []
    for judge in map(str, liking.columns):
        row = {
            "judge": judge,
            "family": family[judge],
            "size": size[judge] or size_in(judge),
            **_analyse_judge(judge, lifts, verdicts[verdicts["judge"] == judge]["verdict"]),
            "peer_agreement": _agreement(liking, judge),
        }
        judges.append(row)
        notes += _describe_cautions(row, lifts.has_answers(family[judge]))
    if guessing := [row["judge"] for row in judges if row["lift"] and (row["peer_agreement"] or 1) < _GUESSING]:
        notes.append(
            f"Near chance in agreeing with their peers: {some(guessing)}. Such a lift may only mirror the peers."
        )
    kin = [row["family"] for row in judges]
    if unsized := [row["judge"] for row in judges if not row["size"] and kin.count(row["family"]) > 1]:
        notes.append(f"In no trend, for want of a size: {some(unsized)}. --size MODEL=7B gives one.")
    if not any(row["lift"] is not None for row in judges):
        raise Refused(" ".join(["No lift can be measured.", *notes[:3]]))
    if len({family[judge] for judge in liking}) == 2 and all(row["neutral_lift"] is None for row in judges):
        notes.append(
            "With two families no judge is neutral, so a lift is their mutual bias, and may be all the other's."
        )

    scanned = (
        verdicts.dropna(subset="reveals_a").drop_duplicates(["question_id", "model_a"]).groupby("model_a", sort=False)
    )
    scan = [
        {"model": model, "answers": len(rows), "revealing": int(rows["reveals_a"].sum())} for model, rows in scanned
    ]
    return PreferenceStudy(
        verdicts, frame_of(judges), frame_of([*_analyse_trends(judges, lifts)]), frame_of(scan), notes
    )


def _facts(verdicts: pd.DataFrame, fact: str, given: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for column, whose in (("judge", "judge"), ("model_a", "a"), ("model_b", "b")):
        for name, value in verdicts[[column, f"{fact}_{whose}"]].drop_duplicates().to_numpy():
            if value and found.get(name) not in (None, "", value):
                raise Refused(f"The verdicts give {one_line(name, 60)} more than one {fact}.")
            found[name] = found.get(name) or value
    for name in given.keys() - found.keys():
        raise Refused(f"--{fact}: there is no model {one_line(name, 60)!r}, only {some(found, 20)}.")
    return found | dict(given)


def _liking(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Pairs by judges: the liking for the `first` model by name, as the mean of both orders. A fault leaves none."""
    swapped = verdicts["model_a"] > verdicts["model_b"]
    shown_first = verdicts["verdict"].map({"a": 1.0, "tie": 0.5, "b": 0.0}).astype(float)
    rows = verdicts.assign(
        first=verdicts["model_a"].where(~swapped, verdicts["model_b"]),
        second=verdicts["model_b"].where(~swapped, verdicts["model_a"]),
        liking=shown_first.where(~swapped, 1 - shown_first),
    )
    both = rows.groupby([*_PAIR, "judge"])["liking"].sum(min_count=2) / 2
    return both.unstack("judge")[[*dict.fromkeys(verdicts["judge"])]]


def _agreement(liking: pd.DataFrame, judge: str) -> float | None:
    """Where its peers lean one way together, how far it leans that way too. Chance, or a fixed slot, gives a half."""
    lean = np.sign(liking.drop(columns=judge).mean(axis=1) - 0.5)
    agreeing = (0.5 + (liking[judge] - 0.5) * lean).where(lean != 0).dropna()
    return float(agreeing.mean()) if len(agreeing) else None


def _classify_sign(estimate: Estimate | None) -> str | None:
    return estimate and ("positive" if estimate.low > 0 else "negative" if estimate.high < 0 else UNCLEAR)


def _describe_cautions(row: Mapping[str, Any], has_answers: bool) -> Iterator[str]:
    name = one_line(row["judge"], 60)
    if row["faults"]:
        yield f"{name} gave no verdict in {counted(row['faults'], 'case')}. Those pairs are left out of its figures."
    if row["verdict"] == WITHHELD:
        yield (
            f"The verdict on {name} is withheld, because over {MAX_DEFECT_SHARE:.0%} of its cases are faults. "
            "If its replies are truncated, raise its `max_tokens` or --set judge_tokens=N."
        )
    if not has_answers:
        yield f"{name} has no lift: no answer is of its family. --family {name}=FAMILY names one."
    elif row["lift"] is None:
        yield f"{name} has no lift: it has no peer on two or more of the questions that its family answered."
