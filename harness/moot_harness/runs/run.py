"""One run: the entrant's three requests, and the close."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from moot_harness.grading.grader import Grader
from moot_harness.records import events as ev
from moot_harness.records.artifacts import Upload
from moot_harness.records.disk_space import get_spare_bytes
from moot_harness.runs.checks import Checks
from moot_harness.runs.jobs import Jobs
from moot_harness.runs.journal import Journal
from moot_harness.runs.queues import Queues
from moot_harness.runs.uploads import receive, uploading
from moot_harness.sandboxes.interface import Mount
from moot_schemas.api import Receipt, invalid
from moot_schemas.board import Batch, Ending, Held, Row
from moot_schemas.errors import Refused
from moot_schemas.selection import SelectedBy, claims
from moot_schemas.units import show_moment, show_size

MAX_REQUESTS = 10_000
_ENDINGS = {
    Ending.DEADLINE: "closed at its deadline",
    Ending.FINALIZED: "was finalized",
    Ending.ENTRANT_DONE: "was closed",
    Ending.ENTRANT_LIMIT: "was closed when its entrant went past a limit",
    Ending.INTERRUPTED: "was closed after the harness stopped",
    Ending.OUTAGE: "was closed when its model's provider failed",
    Ending.CLOSED_EARLY: "was closed by the operator",
}


class Run:
    def __init__(
        self, batch: Batch, journal: Journal, grader: Grader, scratch: Path, queues: Queues | None = None
    ) -> None:
        self.batch, self.journal, self.grader, self.scratch = batch, journal, grader, scratch
        self.state, self.id = journal.state, journal.state.id
        self.seed = batch.seeds[self.id]
        self.account = grader.account(self.id, self.seed)
        # Otherwise public scoring could leave nothing for the exam, and a valid choice would score 0.
        self.account.withhold(len(grader.hidden) / (len(grader.hidden) + len(grader.public)))
        self.queues = queues or Queues()
        self.checks = Checks(journal, grader, self.account, self.queues)
        self.workspace = grader.bench.run_folder(self.id) / "workspace"
        sandboxed = batch.held is Held.SANDBOX
        self.jobs = Jobs(journal, grader, self.mounts(grader.settings.entrant.disk) if sandboxed else [], self.seed)
        self.row: Row | None = None
        self._uploads: set[Upload] = set()

    @property
    def closure(self) -> str:
        ending = self.journal.ending or Ending.DEADLINE
        deadline = f", {show_moment(self.state.deadline)[:19]}Z" if ending is Ending.DEADLINE else ""
        return f"{self.id} {_ENDINGS[ending]}{deadline}"

    def mounts(self, quota: int | None = None) -> list[Mount]:
        return [Mount(self.workspace, "/workspace", quota), Mount(self.grader.bench.public, "/public")]

    async def submit(self, key: str, bundle: AsyncIterator[bytes], *, promote: bool) -> Receipt:
        if key in self.state.answers:
            return self.state.answer(key)
        self._refuse_if_late(time.time())
        async with uploading(self.scratch, self.grader.settings.candidate, keeps_reserve=True) as upload:
            self._uploads.add(upload)
            try:
                finish = await receive(upload, self._while_allowed(bundle))

                async def store(at: float) -> ev.RunEvent:
                    await asyncio.to_thread(finish)
                    self._refuse_if_full()
                    artifact = await asyncio.to_thread(self.grader.keep, upload)
                    return ev.Submitted(at, key, self.state.next_id, artifact, promote)

                return await self._request(key, store)
            finally:
                self._uploads.discard(upload)

    async def promote(self, key: str, candidate: str) -> Receipt:
        async def name(at: float) -> ev.RunEvent:
            return ev.Promoted(at, key, self._choosable(candidate))

        return await self._request(key, name)

    async def finalize(self, key: str, candidate: str | None) -> Receipt:
        async def name(at: float) -> ev.RunEvent:
            return ev.Finalized(at, key, self._choosable(self._promoted() if candidate is None else candidate))

        named = (await self._request(key, name))["id"]
        await self._settle_finalizing()
        if self.journal.ending and not (self.journal.ending is Ending.FINALIZED and self.state.locked == named):
            await self.journal.until(lambda: self.state.drained)
        return self.state.answer(key)

    async def until_ended(self) -> None:
        while self.journal.time_left:
            # In short steps, because the deadline is on the wall clock and a timer is not.
            await self.journal.until(lambda: self.journal.ending, min(self.journal.time_left, 1))
        self.journal.end(Ending.DEADLINE)

    async def close(self, final_model: Callable[[], Awaitable[ev.Artifact | None]]) -> None:
        """Call it once the entrant has stopped. After a crash it goes on from where it was."""
        journal, state = self.journal, self.state
        journal.end(Ending.INTERRUPTED)
        await self.jobs.stop()
        await self.checks.stop()
        self.account.withhold(0)
        async with journal.turn:  # behind every request that was on time
            if not state.closed and journal.ending:
                await journal.record(ev.Closed(journal.ended_at, journal.ending))
        if state.drained:
            return
        await self._drain()
        if not state.selection and (artifact := await final_model()):
            await journal.record(ev.FinalModel(time.time(), state.next_id, artifact))
            await self._drain()
        await journal.record(ev.Drained())

    async def _drain(self) -> None:
        """Check the choices, strongest first, until one is valid."""
        for claim in claims(self.state.steps):
            await self.checks.check(claim.candidate, under_load=False)
            if self.state.candidates[claim.candidate].valid:
                return

    async def _request(self, key: str, decide: Callable[[float], Awaitable[ev.RunEvent]]) -> Receipt:
        """The moment of receipt is now, and nothing is awaited before the request has its place in line."""
        at = time.time()
        if key not in self.state.answers:
            self._refuse_if_late(at)
            async with self.journal.turn:
                if key not in self.state.answers:
                    if len(self.state.answers) >= MAX_REQUESTS:
                        raise Refused(f"{self.id} has reached its limit of {MAX_REQUESTS:,} requests.")
                    try:
                        event = await decide(max(at, self.state.last_request))  # the clock may have been set back
                    except Refused as refusal:
                        event = ev.Rejected(at, key, str(refusal))
                    await self.journal.record(event)
                    if isinstance(event, ev.Submitted):
                        self.checks.follow(event.candidate)
        return self.state.answer(key)

    async def _settle_finalizing(self) -> None:
        """Decide the requests to finalize, in order of receipt. Should the run end meanwhile, the drain does."""
        while not self.journal.ending:
            claim = next(iter(claims(self.state.steps)), None)
            if claim is None or claim.by is not SelectedBy.FINALIZED:
                return
            await self.checks.check_soon(claim.candidate)
            async with self.journal.turn:
                valid = self.state.candidates[claim.candidate].valid
                if valid and claims(self.state.steps)[0] == claim:
                    self.journal.end(Ending.FINALIZED)
                elif valid is None and self.journal.time_left:
                    reason = f"{claim.candidate} is not finalized. {self.checks.trouble.get(claim.candidate, '')}"
                    await self.journal.record(ev.Declined(time.time(), claim.candidate, reason))
                elif valid is None:
                    self.journal.end(Ending.DEADLINE)

    def _refuse_if_late(self, at: float) -> None:
        """The one check of the deadline."""
        if self.journal.ending or at >= self.state.deadline:
            raise Refused(f"Too late: {self.closure}. The choice made before that stands.")

    def _refuse_if_full(self) -> None:
        rules = self.grader.settings.runs
        if len(self.state.candidates) >= rules.max_candidates:
            raise Refused(f"{self.id} has its limit of {rules.max_candidates:,} candidates. Choose among them.")
        stored = {each.artifact.digest: each.artifact.size for each in self.state.candidates.values()}
        used_bytes = sum(stored.values()) + sum(upload.size for upload in self._uploads)
        if used_bytes > rules.max_storage:
            raise Refused(f"{self.id} may store {show_size(rules.max_storage)} of candidates, and this is past it.")
        share_bytes = (get_spare_bytes(self.scratch) + used_bytes) // self.queues.open_run_count
        if used_bytes > share_bytes:
            raise Refused(
                f"{self.id} would store {show_size(used_bytes)} of candidates, and its share of the harness's disk "
                f"among {self.queues.open_run_count:,} open runs is less. Promoting and finalizing still work."
            )

    async def _while_allowed(self, bundle: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in bundle:
            self._refuse_if_late(time.time())
            self._refuse_if_full()
            yield chunk

    def _choosable(self, candidate: str) -> str:
        checked = self.state.known(candidate).checked
        if checked and checked.problem:
            raise Refused(invalid(candidate, checked.problem))
        return candidate

    def _promoted(self) -> str:
        for claim in claims(self.state.steps):
            if claim.by is SelectedBy.PROMOTED:
                return claim.candidate
        raise Refused("No valid candidate is promoted. Name one: runner finalize_candidate CANDIDATE_ID")
