"""The queues that runs share for their checks and scoring, and the faults that the runs have met."""

import logging
import math
import os
import time

from moot_harness.grading.slots import SlotPool
from moot_schemas.errors import MootError

OUR_FAULT = "The harness failed, which does not count against you. Any earlier choice stands."


class Queues:
    """A run asks for one slot at a time, so runs take turns however much each submits.

    Without an explicit `concurrency`, long work gets extra slots of `slot_memory` bytes each. Where the queues are
    `shared`, the cause of a fault goes to the log alone, as it may name the operator's files.
    """

    def __init__(self, concurrency: int | None = None, slot_memory: int | None = None, *, shared: bool = False) -> None:
        core_count = os.process_cpu_count() or 1
        self.checking = SlotPool(max(concurrency or core_count, 2), slot_memory)
        self.scoring = SlotPool(concurrency) if concurrency else SlotPool(core_count, slot_memory)
        self.checks_per_run = 1 if shared else 2
        self.open_run_count = 1
        self.last_fault_time = -math.inf
        self._shared = shared

    def position(self, run: str, own_ahead: int) -> int:
        """Estimate the queue position of a candidate that has `own_ahead` candidates of its `run` before it."""
        waiting_runs = self.scoring.get_waiting_owners()
        if run not in waiting_runs:
            return (own_ahead + 1) * (len(waiting_runs) + 1)
        return 1 + waiting_runs.index(run) + own_ahead * len(waiting_runs)

    def excuse(self, run: str, error: MootError) -> str:
        """Record a fault of ours in `run`, and return the message for its entrant."""
        self.last_fault_time = time.monotonic()
        if not self._shared:
            return f"{OUR_FAULT} {error}"
        logging.getLogger("moot").warning("fault", extra={"facts": {"run": run, "cause": str(error)}})
        return OUR_FAULT
