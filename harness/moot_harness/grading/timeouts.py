"""Stops public scoring of a candidate that keeps timing out. The hidden exam never stops early."""

from collections.abc import Iterable

from moot_harness.records.events import Outcome
from moot_schemas.errors import Refused
from moot_schemas.units import show_duration
from moot_schemas.wire import Fault

MIN_TIMEOUT_COUNT = 3


class RepeatedTimeoutsError(Refused):
    """The candidate is still valid, but has no public score."""


class TimeoutGuard:
    """Counts the outcomes of one split of `case_count` cases."""

    def __init__(self, case_count: int, item_time: float) -> None:
        self._case_count = case_count
        self._item_time = item_time
        self._outcome_count = 0
        self._timeout_count = 0

    def check(self, outcomes: Iterable[Outcome]) -> None:
        """Add `outcomes`, and raise if cases remain and over half of the outcomes so far are timeouts."""
        for outcome in outcomes:
            self._outcome_count += 1
            if outcome.fault is Fault.TIMEOUT:
                self._timeout_count += 1
        keeps_timing_out = self._timeout_count >= MIN_TIMEOUT_COUNT and 2 * self._timeout_count > self._outcome_count
        if keeps_timing_out and self._outcome_count < self._case_count:
            raise RepeatedTimeoutsError(
                f"Public scoring stopped: {self._timeout_count} of the first {self._outcome_count} cases exceeded "
                f"`item_time` ({show_duration(self._item_time)}). The candidate is valid, and can still be chosen."
            )
