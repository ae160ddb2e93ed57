"""A run as its entrant may see it. Of the hidden exam it has only what the board shows."""

import asyncio
import math

import msgspec

from moot_harness.records.events import FeedbackGiven
from moot_harness.runs.run import Run
from moot_schemas.api import SETTLED, CandidateStatus, Choice, Report, Status, Transcript
from moot_schemas.board import Held
from moot_schemas.errors import Refused
from moot_schemas.selection import claims
from moot_schemas.units import show_moment

LONGEST_WAIT = 3
_PUBLIC = {Held.SANDBOX: "/public/items.jsonl", Held.REMOTE: "`runner fetch` downloads them"}


def status(run: Run) -> Status:
    claim = next(iter(claims(run.state.steps)), None)
    sandboxed = run.batch.held is Held.SANDBOX
    tokens, cost = (max(amount, 0) for amount in run.account.get_remaining())
    return Status(
        run=run.id,
        row=run.batch.row,
        remote=run.batch.held is Held.REMOTE,
        entrant=run.batch.entrant,
        task=run.grader.task.name,
        fields=list(run.grader.task.fields),
        classes=list(run.grader.task.classes),
        metric=run.grader.task.metric,
        open=run.journal.time_left > 0,
        deadline=show_moment(run.state.deadline),
        time_left=round(run.journal.time_left, 3),
        public=_PUBLIC.get(run.batch.held) or str(run.grader.bench.public_items),
        max_size=run.grader.settings.candidate.max_size,
        has_workspace=sandboxed,
        roles={role: model.name for role, model in run.grader.settings.bound.items()},
        tokens_left=None if tokens == math.inf else int(tokens),
        cost_left=None if cost == math.inf else cost,
        candidates=[_candidate(run, candidate) for candidate in run.state.candidates],
        jobs=[run.state.job_status(name) for name in run.state.jobs],
        result=msgspec.to_builtins(run.row),
        would_grade=None
        if claim is None
        else Choice(
            candidate=claim.candidate, selected_by=claim.by, checked=bool(run.state.known(claim.candidate).valid)
        ),
    )


async def report(run: Run, candidate: str, *, wait: bool) -> Report:
    submission = run.state.known(candidate)
    if wait:
        await run.journal.until(lambda: run.checks.state(candidate) in SETTLED, LONGEST_WAIT)
    summary = _candidate(run, candidate)
    given = await asyncio.to_thread(run.grader.ledger.latest, FeedbackGiven, f"{run.id}/{candidate}")
    return Report(
        **summary,
        time_left=round(run.journal.time_left, 3),
        detail=submission.checked.detail if submission.checked else "",
        feedback=given.feedback if given else None,
    )


async def transcript(run: Run, candidate: str | None, item: str | None) -> Transcript:
    if not run.state.candidates:
        raise Refused(f"{run.id} has no candidate yet.")
    name = candidate or next(reversed(run.state.candidates))
    run.state.known(name)  # so that it cannot name the exam
    found = await asyncio.to_thread(run.grader.transcript, run.id, name, item)
    for call in (call for case in found["cases"] for call in case["calls"]):
        call["sent"] = {
            key: value
            for key, value in call["sent"].items()
            if key not in (run.grader.settings.bound[call["role"]].extra or {})
        }
    return found


def _candidate(run: Run, candidate: str) -> CandidateStatus:
    submission, state = run.state.candidates[candidate], run.checks.state(candidate)
    check_problem = submission.checked.problem if submission.checked else None
    position = None
    if state == "queued":
        ahead = [each for each in run.checks.queue if run.checks.state(each) == "queued"].index(candidate)
        position = run.queues.position(run.id, ahead)
    return CandidateStatus(
        id=candidate,
        name=submission.artifact.name,
        digest=submission.artifact.digest,
        size=submission.artifact.size,
        state=state,
        queue_position=position,
        progress=run.checks.queue[candidate] if state == "scoring" else None,
        public_score=submission.public_score,
        problem=check_problem or submission.unscored_reason or run.checks.trouble.get(candidate),
    )
