"""Takes one batch from wherever its ledger stands to a published row."""

import asyncio
import shutil
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.board.amending import rescore
from moot_harness.board.rows import Graded, graded, publish
from moot_harness.grading.grader import EXAM, Grader, Sitting
from moot_harness.grading.slots import Slot
from moot_harness.records import events as ev
from moot_harness.records.artifacts import copy_files
from moot_harness.records.public_log import PublicLog
from moot_harness.runs import workspace
from moot_harness.runs.entrant import attend
from moot_harness.runs.journal import Journal
from moot_harness.runs.observer import Observer, OpenRun
from moot_harness.runs.run import Run
from moot_harness.runs.state import INTERRUPTED_CAUSE
from moot_harness.together import together
from moot_schemas import __version__
from moot_schemas.board import Ending, Row, RunResult
from moot_schemas.errors import HarnessFault, MootError, Refused, explain
from moot_schemas.places import CLOSED_NOTE, typed
from moot_schemas.selection import Step
lazy from moot_harness.runs.agent_door import AgentDoor
lazy from moot_harness.runs.door import open_door


class Pending(HarnessFault):
    """A fault that has left a row unfinished. `cause` is for where the row is being tried again already."""

    def __init__(self, bench: Bench, row: str, error: MootError | OSError) -> None:
        self.cause = f"{str(explain(error)).rstrip('.')}. {row} is pending"
        super().__init__(f"{self.cause}; to finish it: harness resume {typed(bench.root)}")


@dataclass(frozen=True)
class Conductor:
    opened: ev.Opened
    grader: Grader
    log: PublicLog
    scratch: Path
    observer: Observer
    slot: Slot | None = None

    async def conduct(self) -> Row:
        batch, bench = self.opened.batch, self.grader.bench
        runs: list[Run] = []
        async with AsyncExitStack() as doors:
            try:
                results = await self._all_runs(runs, doors)
                sandboxes = self.grader.sandboxes
                versions = {"moot": __version__, "sandbox": sandboxes.version, "python": sandboxes.python.version}
                versions |= {"image": sandboxes.image} if sandboxes.image else {}
                row = await asyncio.to_thread(publish, self.log, self.grader.ledger, self.opened, results, versions)
                # The exam may have been amended while the batch was open.
                later = await asyncio.to_thread(rescore, bench, self.log, self.grader.ledger, only=row.id)
                row = later[0] if later else row
            except (MootError, OSError) as error:
                fault = Pending(bench, batch.row, error)
                for run in runs:
                    run.journal.fail(str(fault))
                raise fault from None
            for run in runs:
                run.row = row
                run.journal.wake()
                if bench.door(run.id).exists():
                    (bench.door(run.id) / CLOSED_NOTE).write_text(run.closure)
        shutil.rmtree(bench.row_folder(batch.row), ignore_errors=True)
        return row

    async def _all_runs(self, runs: list[Run], doors: AsyncExitStack) -> list[Graded]:
        """In order, so many at once. After a fault no further run starts, but those under way keep their time."""
        batch, plan, ledger = self.opened.batch, self.opened.plan, self.grader.ledger
        waiting, results, faults = iter(batch.seeds), dict[str, Graded](), list[MootError | OSError]()

        async def lane() -> None:
            while not faults and (name := next(waiting, None)):
                try:
                    journal = Journal(name, ledger, await asyncio.to_thread(ledger.events, name))
                    runs.append(run := Run(batch, journal, self.grader, self.scratch))
                    doors.push_async_callback(run.checks.stop)
                    doors.push_async_callback(run.jobs.abandon)
                    if not (run.state.started or batch.regrades):
                        await _skip_if_cut_short(run, runs)
                    await self._play(run, doors)
                    await run.close(partial(self._final_model, run))
                    if not _find_cut_short_cause(runs):
                        results[name] = await self._grade(run)
                except (MootError, OSError) as error:
                    faults.append(error)

        await together(*(lane() for _ in range(plan.parallel if isinstance(plan, ev.InSandbox) else 1)))
        if faults:
            raise faults[0]
        if _find_cut_short_cause(runs):  # The row uses no attempt, so even a seed that was graded shows no score.
            unscored = {run.id: self._result(run) for run in runs}
            return [(unscored[name], None) for name in batch.seeds]
        return [results[name] for name in batch.seeds]

    async def _play(self, run: Run, doors: AsyncExitStack) -> None:
        """A run that had started before a crash is not played again."""
        plan, budget = self.opened.plan, self.opened.settings.runs.budget
        if isinstance(plan, ev.Given):
            if not run.state.started:
                now, candidate = time.time(), run.state.next_id
                submitted = ev.Submitted(now, "submit", candidate, plan.artifact, promote=False)
                await run.journal.record(
                    ev.Started(now, now + budget), submitted, ev.Finalized(now, "finalize", candidate)
                )
            await run.checks.check(next(iter(run.state.candidates)), under_load=False)
            run.journal.end(Ending.FINALIZED if run.state.locked else Ending.ENTRANT_DONE)
        elif isinstance(plan, ev.Regrading):
            run.workspace = self.grader.bench.run_folder(played := self._played(run)) / "workspace"
            if not run.state.started:  # all but the public scores and the drain, which are made anew
                events = self.grader.ledger.events(played)
                await run.journal.record(*(each for each in events if isinstance(each, ev.Played)))
            assert run.state.closed
            run.journal.end(run.state.closed.ending)
        elif not run.state.started:
            if isinstance(plan, ev.InSandbox):
                await asyncio.to_thread(self._lay_workspace, run)
            agent = AgentDoor(run, plan.agent, self.observer) if isinstance(plan, ev.InSandbox) and plan.agent else None
            await doors.enter_async_context(
                open_door(run, self.grader.bench.door(run.id), agent.routes if agent else ())
            )
            now = time.time()
            deadline = plan.deadline if isinstance(plan, ev.InShell) and plan.deadline else now + budget
            await run.journal.record(ev.Started(now, deadline))
            attempt = f"attempt {run.batch.attempt} of {self.opened.settings.runs.attempts}"
            self.observer.opened(OpenRun(run.batch.row, run.id, deadline, attempt))
            await (attend(run, plan, self.observer) if isinstance(plan, ev.InSandbox) else run.until_ended())
            if agent:
                await agent.close()

    def _lay_workspace(self, run: Run) -> None:
        target = run.workspace
        if not target.exists():
            draft = self.grader.bench.row_folder(run.batch.row) / "workspace"
            if len(run.batch.seeds) > 1:  # a lone run can have the original
                copy_files(draft, self.scratch / run.id)
                draft = self.scratch / run.id
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(target)

    async def _final_model(self, run: Run) -> ev.Artifact | None:
        if any(step.step is Step.FINAL_MODEL for step in run.state.steps):
            return None
        try:
            return await workspace.pack_final_model(run)
        except Refused as refusal:
            self.observer.note(f"{run.id}: final_model is not a valid candidate. {refusal}")
            return None

    async def _grade(self, run: Run) -> Graded:
        selection = run.state.selection
        if selection is None:
            for name, each in run.state.candidates.items():
                if each.checked and each.checked.problem:
                    self.observer.note(f"{name} of {run.id} is invalid. {each.checked.problem}")
            return await asyncio.to_thread(graded, self._result(run), await self.grader.sit_exam(None))

        chosen, progress = selection.candidate, self.observer.progress
        artifact = run.state.known(chosen).artifact
        exam = Sitting(run.account, EXAM, artifact, partial(progress, f"{run.id} hidden exam"), self.slot)
        score_in_public = partial(run.checks.score, chosen, partial(progress, f"{run.id} public split"), self.slot)
        models = self.grader.settings.bound
        if models and not (run.account.pot or self.grader.settings.has_person):
            tally, _ = await together(self.grader.sit_exam(exam), score_in_public())  # both mostly wait on models
        else:
            tally = await self.grader.sit_exam(exam)  # first, so that the public split cannot use up its budget
        usage = self.grader.usage(exam.name)
        if not any(models[role].provider == "human" for role in usage):  # a person is not asked to do both splits
            await score_in_public()
        if reason := run.state.known(chosen).unscored_reason:
            self.observer.note(f"{chosen} of {run.id}: {reason}")
        return await asyncio.to_thread(graded, replace(self._result(run), usage=usage), tally)

    def _result(self, run: Run) -> RunResult:
        agent = self.grader.gateway.record.agent_usage(self._played(run)) if run.batch.agent else None
        return replace(run.state.result(run.seed), agent=agent)

    def _played(self, run: Run) -> str:
        """The run in which the entrant had its time."""
        plan = self.opened.plan
        return plan.runs[[*run.batch.seeds].index(run.id)] if isinstance(plan, ev.Regrading) else run.id


def _find_cut_short_cause(runs: list[Run]) -> str | None:
    """Return the fault of ours or of a provider that cut short one of the drained `runs`, if any did."""
    problems = [problem for run in runs if run.state.drained for problem in run.state.get_problems()]
    return next((problem.cause for problem in problems if problem.ours), None)


async def _skip_if_cut_short(run: Run, batch_runs: list[Run]) -> None:
    """End `run` unplayed if its row can no longer have a score."""
    cause = _find_cut_short_cause(batch_runs)
    if cause is None:
        return
    now = time.time()
    if cause == INTERRUPTED_CAUSE:
        await run.journal.record(ev.Started(now, now))
        run.journal.end(Ending.INTERRUPTED)
    else:
        await run.journal.record(ev.Started(now, now), ev.Spoiled(now, cause, ours=True))
        run.journal.end(Ending.OUTAGE)
