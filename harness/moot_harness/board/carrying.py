"""Carries a sitting's stored outcomes over to the current version of the exam."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from moot_harness.bench.folder import Bench, Side
from moot_harness.bench.splits import Split
from moot_harness.exams.versions import as_shown
from moot_harness.grading.counting import Tally, count
from moot_harness.records.events import Outcome
from moot_harness.records.ledger import Ledger
from moot_schemas.board import Exam

GONE = -1


class Carrier:
    def __init__(self, bench: Bench, ledger: Ledger, exam: Exam) -> None:
        self._bench, self._ledger, self._exam, self._task = bench, ledger, exam, exam.shaped()
        self.split = cache(lambda side: Split.of(bench, exam, side))
        self._places: dict[tuple[str, Side], tuple[Sequence[int], int]] = {}

    def tally(self, sat: Exam, side: Side, sitting: str | None) -> Tally | None:
        """None unless the version that was sat had each of today's items, exactly as it is shown today."""
        (places, kept), views = self.places(sat, side), len(self._task.views)
        if kept < len(self.split(side)):
            return None
        outcomes = (
            Outcome(place * views + each.case % views, each.text, each.fault)
            for each in (self._ledger.outcomes(sitting) if sitting else ())
            if (place := places[each.case // views]) != GONE
        )
        return count(self._task, self.split(side), outcomes, self._bench.seed("resample", side))

    def places(self, sat: Exam, side: Side) -> tuple[Sequence[int], int]:
        """Where each item of the version that was sat stands today, unchanged, or else GONE. And how many do."""
        if sat.digest == self._exam.digest:
            return range(size := len(self.split(side))), size
        if (sat.digest, side) not in self._places:
            old, new = (
                np.fromiter((as_shown(self._task, item) for item in split), np.int64)
                for split in (Split.of(self._bench, sat, side), self.split(side))
            )
            _, then, now = np.intersect1d(old, new, return_indices=True)
            places = np.full(len(old), GONE)
            places[then] = now
            self._places[sat.digest, side] = places.data, len(now)
        return self._places[sat.digest, side]
