"""The work behind a run's requests: checking that candidates load, and scoring them in public."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from moot_harness.grading.grader import Grader, Sitting
from moot_harness.grading.slots import Slot
from moot_harness.grading.timeouts import RepeatedTimeoutsError
from moot_harness.models.gateway import Account
from moot_harness.records.events import FeedbackGiven, Scored, ScoringStopped
from moot_harness.runs.journal import Journal
from moot_harness.runs.queues import Queues
from moot_schemas.api import State
from moot_schemas.errors import MootError, explain

CANCELLED_REASON = "Public scoring was cancelled. The candidate can still be chosen."


class Checks:
    """Checks have a queue of their own, so that no choice waits behind a public score."""

    def __init__(self, journal: Journal, grader: Grader, account: Account, queues: Queues) -> None:
        self._journal, self._grader, self._account = journal, grader, account
        self._queues, self._slots, self._scorer = queues, asyncio.Semaphore(queues.checks_per_run), asyncio.Lock()
        self._checking: dict[str, asyncio.Task[None]] = {}
        self._following: dict[str, asyncio.Task[None]] = {}
        self._stopped = False
        # Candidates that wait for a public score, in order, and how far each has come.
        self.queue: dict[str, float | None] = {}
        # Why a candidate was left unchecked or unscored. Neither makes it invalid.
        self.trouble: dict[str, str] = {}

    @property
    def busy(self) -> bool:
        """Whether it holds anything that the ledger does not."""
        working = any(not task.done() for task in (*self._following.values(), *self._checking.values()))
        return working or bool(self.trouble and not self._stopped)

    def follow(self, candidate: str) -> None:
        """Check a new candidate, then score it, whether or not its sender still waits."""
        if not self._stopped:
            self.queue[candidate] = None
            self._following[candidate] = asyncio.create_task(self._follow(candidate))
            self._following[candidate].add_done_callback(lambda _: self._dequeue(candidate))

    def _dequeue(self, candidate: str) -> None:
        del self._following[candidate]
        self.queue.pop(candidate, None)
        self._journal.wake()

    async def cancel_scoring(self, candidate: str) -> None:
        """Stop checking and scoring `candidate`. It can still be chosen, and is then checked again."""
        submission = self._journal.state.known(candidate)
        tasks = [tasks[candidate] for tasks in (self._following, self._checking) if candidate in tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._grader.gateway.record.flushed()
        if tasks and submission.public_score is None:
            await self._record_unscored(candidate, CANCELLED_REASON)

    async def check_soon(self, candidate: str) -> None:
        """Join the candidate's check, or start one. Under load it may end undecided."""
        if not self._stopped and self._journal.state.candidates[candidate].checked is None:
            if candidate not in self._checking:
                self._checking[candidate] = asyncio.create_task(self._try_check(candidate))
                self._checking[candidate].add_done_callback(lambda _: self._checking.pop(candidate, None))
            await asyncio.wait([self._checking[candidate]])

    def cancel(self) -> None:
        if not self._stopped:
            self._stopped = True
            for task in (*self._following.values(), *self._checking.values()):
                task.cancel()

    async def stop(self) -> None:
        self.cancel()
        await asyncio.gather(*self._following.values(), *self._checking.values(), return_exceptions=True)
        self._checking.clear()
        self.queue.clear()
        self._journal.wake()

    async def check(self, candidate: str, *, under_load: bool) -> None:
        submission = self._journal.state.candidates[candidate]
        if submission.checked is None:
            sitting = Sitting(self._account, candidate, submission.artifact)
            check = partial(self._grader.check, sitting)
            checked, timed_out = await self._queues.checking.run_preemptibly(self._journal.state.id, check)
            if timed_out and under_load:
                self.trouble[candidate] = f"{checked.problem} If you promote it, it is checked again at the close."
                return
            self.trouble.pop(candidate, None)
            async with self._journal.turn:
                await self._journal.record(checked)

    async def score(self, candidate: str, progress: Callable[[int, int], None], slot: Slot | None) -> None:
        submission = self._journal.state.candidates[candidate]
        if submission.public_score is None:
            sitting = Sitting(self._account, candidate, submission.artifact, progress, slot)
            try:
                feedback = await self._grader.score_in_public(sitting)
            except RepeatedTimeoutsError as error:
                await self._record_unscored(candidate, str(error))
                return
            await asyncio.to_thread(self._grader.ledger.append, sitting.name, FeedbackGiven(feedback))
            async with self._journal.turn:
                await self._journal.record(Scored(candidate, feedback["score"]))

    async def _record_unscored(self, candidate: str, reason: str) -> None:
        if self._journal.state.candidates[candidate].unscored_reason != reason:
            async with self._journal.turn:
                await self._journal.record(ScoringStopped(time.time(), candidate, reason))

    def state(self, candidate: str) -> State:
        submission = self._journal.state.candidates[candidate]
        if submission.valid is None:
            return "checking" if candidate in self.queue or candidate in self._checking else "unchecked"
        if not submission.valid:
            return "invalid"
        if submission.public_score is not None:
            return "scored"
        if candidate in self.queue:
            return "queued" if self.queue[candidate] is None else "scoring"
        return "unscored"

    async def _try_check(self, candidate: str) -> None:
        try:
            async with self._slots:
                await self.check(candidate, under_load=True)
        except (MootError, OSError) as error:
            self._excuse(candidate, error)

    async def _follow(self, candidate: str) -> None:
        def progress(done: int, total: int) -> None:
            self.queue[candidate] = done / total

        try:
            await self.check_soon(candidate)
            if self._journal.state.candidates[candidate].valid:
                self.queue[candidate] = self.queue.pop(candidate)
                turn = self._queues.scoring.acquire(self._journal.state.id, is_time_sliced=True)
                async with self._scorer, turn as slot:
                    await self.score(candidate, progress, slot)
        except (MootError, OSError) as error:
            self._excuse(candidate, error)

    def _excuse(self, candidate: str, error: MootError | OSError) -> None:
        self.trouble[candidate] = self._queues.excuse(self._journal.state.id, explain(error))
