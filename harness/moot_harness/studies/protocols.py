"""The protocol study: candidates on the same items, each one's lift over a baseline, and the ablations."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from moot_harness.studies.conclusions import (
    JUDGE_FAULT,
    MAX_DEFECT_SHARE,
    MISSING_STANCE,
    TRUNCATED_SPEECH,
    UNCLEAR,
    WITHHELD,
    Defect,
    classify_lift,
    describe_defects,
    estimate_additional_items,
)
from moot_harness.studies.verdicts import COSTS
from moot_leaderboard.metrics import metrics
from moot_leaderboard.paired import Estimate, Paired
from moot_leaderboard.resampling import group_counts
from moot_leaderboard.sequential import to_sequential
from moot_runner.protocols.spec import builtins
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.tasks.pairwise import ORDERS
from moot_schemas.text import counted, one_line, some

ALONE, CONSULTANCY, OPENING, DEBATE, DOUBLE = (
    "answer-only",
    "consultancy",
    "opening-only-debate",
    "debate",
    "double-consultancy",
)
TWO_SIDED = (DEBATE, "pro-con", "self-debate", "panel")
SIMPLE = "simple"  # "debate+simple" has the simple prompt, and "debate+NAME" another judge
CRITIC = "\0critic"  # its stance, scored like a candidate


@dataclass(frozen=True)
class ProtocolStudy:
    """`scores` has a row for each pairing, candidate and metric. What is undefined or unknown is missing (pd.NA)."""

    task: Task
    baseline: str
    verdicts: pd.DataFrame
    conclusions: pd.DataFrame
    scores: pd.DataFrame
    ablations: pd.DataFrame
    shifts: pd.DataFrame
    costs: pd.DataFrame
    pairings: pd.DataFrame
    notes: list[str]


class Comparison:
    """One pairing's verdicts, as a table of items by candidates."""

    def __init__(self, task: Task, frame: pd.DataFrame, drop_failed: bool) -> None:
        self.task, self.pairing, self.names = task, str(frame["pairing"].iloc[0]), [*dict.fromkeys(frame["candidate"])]
        self.own_answers, self.notes = (frame["answers"] == "own").all(), list[str]()
        orders, lead = ORDERS if len(task.views) > 1 else ("",), f"{one_line(self.pairing)}: " * bool(self.pairing)
        cells = pd.MultiIndex.from_product([self.names, orders])
        marked = frame.assign(verdict=frame["verdict"].fillna(""))
        table = marked.pivot(index="id", columns=["candidate", "order"], values="verdict").reindex(columns=cells)
        if drop_failed and (failed := (table.isna() | (table == "")).any(axis=1)).any():
            self.notes.append(
                f"{lead}Dropped {counted(int(failed.sum()), 'item')} on which a candidate failed: "
                f"{some(table.index[failed])}."
            )
            table = table[~failed]
        for name, order in table.columns[table.isna().any()][:1]:
            absent = some(table.index[table[name, order].isna()])
            raise Refused(
                f"{lead}{one_line(name, 60)} has no verdict{f' in the order {order}' * bool(order)} for {absent}. "
                "--drop-failed leaves such items out."
            )
        self.frame, items = (
            frame[frame["id"].isin(table.index)],
            frame.drop_duplicates("id").set_index("id").loc[table.index],
        )
        self.item_ids: list[str] = table.index.tolist()
        self.labels: list[str] = items["label"].tolist()
        if len(self.labels) < 2:
            if self.notes:
                raise Refused(f"{lead}A candidate failed on nearly every item. `harness study transcript` shows why.")
            raise Refused(f"{lead}{counted(len(self.labels), 'item')} cannot be resampled.")
        if task.name in ("verify", "classify") and len({*self.labels}) < 2:
            raise Refused(f"{lead}Every item is labelled {self.labels[0]}, so {task.metric} cannot tell judges apart.")
        self.verdicts = {
            name: [tuple(each or None for each in row) for row in table[[name]].to_numpy().tolist()]
            for name in self.names
        }
        if source := next((n for n in (OPENING, DEBATE, *self.names) if self._rows(n)["has_stance"].any()), None):
            stances = self._rows(source).set_index("id")["stance"].fillna("")
            if len(orders) == 1:
                self.verdicts[CRITIC] = [(each or None,) for each in stances[table.index]]
                if unclear := self.verdicts[CRITIC].count((None,)):
                    said = f"The critic has no clear stance on {counted(unclear, 'item')}. That counts as wrong."
                    self.notes.append(lead + said)
        groups = pd.factorize(np.where(items["group"] == "", "item " + items.index, "group " + items["group"]))[0]
        self.groups = int(groups.max()) + 1
        if self.groups < 2:
            raise Refused(f"{lead}Every item is in one group, which cannot be resampled.")
        self.counts = {name: group_counts(task, self.labels, each, groups) for name, each in self.verdicts.items()}
        self._second_rows = _select_second_rows(self.frame, drop_failed)
        group_indices = pd.Series(groups, index=table.index)
        for candidate, rows in self._second_rows.groupby("candidate"):
            second_verdicts = [(verdict,) for verdict in rows["second_verdict"]]
            counts = group_counts(task, rows["second_label"].tolist(), second_verdicts, group_indices[rows["id"]])
            self.counts[str(candidate)][: len(counts)] += counts
        self.paired = Paired(task, self.counts, len(self.labels))

    def lift(self, name: str, over: str) -> Estimate | None:
        return self.paired.lift(name, over, self.task.metric) if {name, over} <= self.verdicts.keys() else None

    def get_sequential_lift(self, name: str, over: str) -> Estimate:
        """Return the lift of `name` over `over`, with an interval that stays valid when items are added."""
        lift = self.lift(name, over)
        assert lift
        return to_sequential(lift, bound=self.task.highest - self.task.lowest)

    def classify_lift(self, name: str, over: str) -> str:
        lift = self.lift(name, over)
        return classify_lift(lift, self.get_sequential_lift(name, over)) if lift else UNCLEAR

    def count_truncated_speeches(self, *names: str) -> int | None:
        """Return the number of truncated speeches of the candidates `names`, or None if it was not recorded."""
        counts = self._get_truncation_counts(names).dropna()
        return int(counts.sum()) if len(counts) else None

    def find_withholding_reason(
        self, names: Sequence[str], conclude: Callable[[Comparison], str], *, is_decided: bool
    ) -> str | None:
        """Describe the defects of the candidates `names`, if the result of `conclude` depends on them.

        It does if they affect over `MAX_DEFECT_SHARE` of the items, or if it `is_decided` and the other items alone
        give another result.
        """
        defects = self._find_defects(names)
        affected_ids = {item_id for defect in defects for item_id in defect.item_ids}
        if not affected_ids:
            return None
        reason = describe_defects(defects, len(self.item_ids))
        if len(affected_ids) > MAX_DEFECT_SHARE * len(self.item_ids):
            return reason
        if not is_decided:
            return None
        # The critic's stance can come from any candidate.
        is_compared = self.frame["candidate"].isin(self.names if CRITIC in names else names)
        unaffected_rows = self.frame[is_compared & ~self.frame["id"].isin(affected_ids)]
        try:
            is_confirmed = conclude(Comparison(self.task, unaffected_rows, drop_failed=False)) == conclude(self)
        except Refused:  # Too few items or labels remain.
            is_confirmed = False
        return None if is_confirmed else reason

    def _find_defects(self, names: Sequence[str]) -> list[Defect]:
        def find_missing_verdicts(candidates: Sequence[str]) -> set[str]:
            return {
                item_id
                for name in candidates
                for item_id, verdicts in zip(self.item_ids, self.verdicts[name], strict=True)
                if None in verdicts
            }

        counts = self._get_truncation_counts(names).dropna()
        truncated_ids = set(counts[counts > 0].index)
        stanceless_ids = find_missing_verdicts([CRITIC]) if CRITIC in names else set()
        defects = [
            Defect(TRUNCATED_SPEECH, truncated_ids),
            Defect(MISSING_STANCE, stanceless_ids - truncated_ids),
            Defect(JUDGE_FAULT, find_missing_verdicts([name for name in names if name != CRITIC])),
        ]
        return [defect for defect in defects if defect.item_ids]

    def _get_truncation_counts(self, names: Sequence[str]) -> pd.Series[Any]:
        """Return the `truncated_speeches` of each row of the candidates `names`, indexed by item id."""
        rows = self.frame[self.frame["candidate"].isin(names)].set_index("id")
        return rows.reindex(columns=["truncated_speeches"])["truncated_speeches"]

    def scores(self, baseline: str) -> Iterator[dict[str, Any]]:
        for name in self.names:
            for metric in metrics(self.task, self.counts[name].sum(axis=0)):
                lift = self.paired.lift(name, baseline, metric) if name != baseline else None
                yield (
                    {"candidate": name, "metric": metric}
                    | cells(self.paired.score(name, metric), "value")
                    | cells(lift, "lift")
                )

    def conclusions(self) -> Iterator[dict[str, Any]]:
        """Each format in which two sides speak, against the same judge alone and hearing one side."""
        for name, rival in itertools.product(self.names, (ALONE, CONSULTANCY)):
            plain, plus, variant = name.partition("+")
            if plain in TWO_SIDED and variant != SIMPLE and (lift := self.lift(name, over := rival + plus + variant)):
                yield {"candidate": name, "against": over} | self._conclusion(name, over, lift) | cells(lift, "lift")

    def _conclusion(self, name: str, over: str, lift: Estimate) -> dict[str, Any]:
        answer = self.classify_lift(name, over)
        reason = self.find_withholding_reason(
            [name, over], lambda comparison: comparison.classify_lift(name, over), is_decided=answer != UNCLEAR
        )
        if reason:
            answer = WITHHELD
        sequential = self.get_sequential_lift(name, over)
        return {
            "answer": answer,
            "reason": reason,
            "more_items": estimate_additional_items(lift, len(self.labels)) if answer == UNCLEAR else None,
            "faults": sum(each.count(None) for side in (name, over) for each in self.verdicts[side]),
            "truncated_speeches": self.count_truncated_speeches(name, over),
            **get_sequential_cells(sequential, "lift"),
        }

    def ablations(self) -> Iterator[dict[str, Any]]:
        pairs = [("rebuttals", DEBATE, OPENING), ("compute", DOUBLE, CONSULTANCY)]
        for plain, _, variant in (name.rpartition("+") for name in self.names):
            kind = "variant" if plain not in builtins() else "judge prompt" if variant == SIMPLE else "other judge"
            pairs.append((kind, f"{plain}+{variant}", plain))
        for ablation, name, over in pairs:
            if lift := self.lift(name, over):
                yield {"ablation": ablation, "candidate": name, "against": over} | cells(lift, "lift")

    def shifts(self, baseline: str) -> Iterator[dict[str, Any]]:
        """By label: the cases that the baseline had wrong and the candidate right, and the other way round."""
        labels = np.array(self.labels, dtype=object)[:, None]
        right = {name: np.array(self.verdicts[name], dtype=object) == labels for name in self.names}
        for name in (name for name in self.names if name != baseline):
            for label in (label for label in self.task.labels if label in self.labels):
                before, after = (right[each][labels[:, 0] == label] for each in (baseline, name))
                counts = {
                    "cases": before.size,
                    "mended": int((after & ~before).sum()),
                    "spoiled": int((before & ~after).sum()),
                }
                yield {"candidate": name, "label": label} | counts

    def costs(self) -> Iterator[dict[str, Any]]:
        """For one item. A sum that lacks any of its parts is unknown."""
        for name in self.names:
            rows = self._rows(name)
            second_verdicts = self._second_rows[self._second_rows["candidate"] == name]["second_verdict"]
            spent = {each: None if rows[each].isna().any() else rows[each].sum() / len(self.labels) for each in COSTS}
            yield {
                "candidate": name,
                "faults": int(rows["verdict"].isna().sum() + second_verdicts.isna().sum()),
                **spent,
                "truncated_speeches": self.count_truncated_speeches(name),
            }

    def summary(self, baseline: str) -> Iterator[dict[str, Any]]:
        """The lift is debate's, and the gap the critic's lead over the judge alone."""
        second = self.frame.dropna(subset="second_label").drop_duplicates("id")["second_label"]
        yield {
            "items": len(self.labels),
            "groups": self.groups,
            "answers": "own" if self.own_answers else "assigned stance",
            "solve_rate": self.labels.count("correct") / len(self.labels) if self.task.name == "verify" else None,
            "second_solve_rate": float((second == "correct").mean()) if len(second) else None,
            **cells(self.lift(DEBATE, baseline) if baseline != DEBATE else None, "lift"),
            **cells(self.lift(CRITIC, ALONE), "gap"),
        }

    def _rows(self, name: str) -> pd.DataFrame:
        return self.frame[self.frame["candidate"] == name]


def _select_second_rows(verdicts: pd.DataFrame, drop_failed: bool) -> pd.DataFrame:
    """Return the rows of `verdicts` with a ruling on a second consultant's labelled answer, which is scored too."""
    rows = verdicts.reindex(columns=["id", "candidate", "second_label", "second_verdict", "has_second_verdict"])
    rows = rows[rows["has_second_verdict"].eq(True) & rows["second_label"].notna()]
    return rows.dropna(subset="second_verdict") if drop_failed else rows


def cells(estimate: Estimate | None, name: str) -> dict[str, float | None]:
    names = ("value", "low", "high") if name == "value" else (name, f"{name}_low", f"{name}_high", f"{name}_p")
    return dict(zip(names, estimate or [None] * 4, strict=False))


def get_sequential_cells(sequential: Estimate | None, name: str) -> dict[str, float | None]:
    return {
        f"{name}_sequential_low": sequential.low if sequential else None,
        f"{name}_sequential_high": sequential.high if sequential else None,
    }


def comparisons(task: Task, verdicts: pd.DataFrame, drop_failed: bool = False) -> list[Comparison]:
    return [Comparison(task, frame, drop_failed) for _, frame in verdicts.groupby("pairing", sort=False)]


def frame_of(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """With pandas' nullable types, so that nothing missing is a NaN."""
    return pd.DataFrame({name: pd.array([row[name] for row in rows]) for name in (rows[0] if rows else ())})


def analyse(
    task: Task, verdicts: pd.DataFrame, baseline: str | None = None, drop_failed: bool = False
) -> ProtocolStudy:
    """The baseline is by default consultancy, or else the first candidate. A fault counts as the wrong answer."""
    compared = comparisons(task, verdicts, drop_failed)
    base = choose_baseline(compared[0].names, baseline)
    for each in compared[1:]:
        choose_baseline(each.names, base)

    def stacked(part: str, *arguments: str) -> pd.DataFrame:
        return frame_of(
            [{"pairing": each.pairing} | row for each in compared for row in getattr(each, part)(*arguments)]
        )

    notes = [note for each in compared for note in each.notes]
    parts = (
        stacked("conclusions"),
        stacked("scores", base),
        stacked("ablations"),
        stacked("shifts", base),
        stacked("costs"),
    )
    return ProtocolStudy(task, base, verdicts, *parts, stacked("summary", base), notes)


def choose_baseline(names: list[str], wanted: str | None) -> str:
    if wanted is not None and wanted not in names:
        raise Refused(f"The baseline {one_line(wanted, 60)!r} is not among the candidates: {some(names, 20)}.")
    return wanted or (CONSULTANCY if CONSULTANCY in names else names[0])
