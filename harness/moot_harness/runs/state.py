"""What a run's events add up to. It is the same in a live run and after a crash."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from moot_harness.records import events as ev
from moot_schemas.api import JobStatus, Receipt, invalid
from moot_schemas.board import Candidate, Ending, RunResult
from moot_schemas.errors import Refused
from moot_schemas.selection import SelectedBy, Selection, SelectionEvent, Step, select
from moot_schemas.text import one_line
from moot_schemas.units import show_moment

LOST = "was lost when the harness stopped"
INTERRUPTED_CAUSE = "cut short by the harness"  # Published, and compared by `harness audit`.


@dataclass
class Submission:
    artifact: ev.Artifact
    checked: ev.Checked | None = None
    public_score: float | None = None
    unscored_reason: str | None = None

    @property
    def valid(self) -> bool | None:
        return None if self.checked is None else self.checked.problem is None


@dataclass
class JobState:
    queued: ev.JobQueued
    started: ev.JobStarted | None = None
    ended: ev.JobEnded | None = None

    @property
    def seconds(self) -> float:
        return round((self.ended.at if self.ended else time.time()) - self.started.at, 3) if self.started else 0


class RunState:
    def __init__(self, run: str, events: Iterable[ev.Event]) -> None:
        self.id = run
        self.started: ev.Started | None = None
        self.deadline = self.last_request = 0.0
        self.closed: ev.Closed | None = None
        self.drained = False
        self.candidates: dict[str, Submission] = {}
        self.jobs: dict[str, JobState] = {}
        self.spoiled: list[ev.Spoiled] = []
        self.steps: list[SelectionEvent] = []
        # By the key of each request: its receipt, or why it was refused.
        self.answers: dict[str, Receipt | str] = {}
        self._finalizing: dict[str, str] = {}
        for event in events:
            self.apply(event)

    @property
    def selection(self) -> Selection | None:
        return select(self.steps)

    @property
    def locked(self) -> str | None:
        """The finalized candidate, once one is valid."""
        selection = self.selection
        return selection.candidate if selection and selection.by is SelectedBy.FINALIZED else None

    @property
    def next_id(self) -> str:
        return f"cand-{len(self.candidates) + 1:04}"

    def known(self, candidate: str) -> Submission:
        if candidate not in self.candidates:
            raise Refused(f"{self.id} has no candidate {one_line(candidate, 40)!r}. `runner status` lists them.")
        return self.candidates[candidate]

    def job_status(self, name: str) -> JobStatus:
        if not (job := self.jobs.get(name)):
            raise Refused(f"{self.id} has no job {one_line(name, 40)!r}. `runner status` lists them.")
        return JobStatus(
            id=name,
            command=job.queued.command,
            state="ended" if job.ended else "running" if job.started else "queued",
            seconds=job.seconds,
            status=job.ended.status if job.ended else None,
            problem=job.ended.problem if job.ended else None,
        )

    def answer(self, key: str) -> Receipt:
        answer = self.answers[key]
        if isinstance(answer, str):
            raise Refused(answer)
        return answer

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.Started():
                self.started, self.deadline, self.last_request = event, event.deadline, event.at
            case ev.Extended():
                self.deadline = event.deadline
            case ev.Submitted():
                self.candidates[event.candidate] = Submission(event.artifact)
                self._accept(event, Step.SUBMITTED, *([Step.PROMOTED] if event.promote else []))
            case ev.Promoted():
                self._accept(event, Step.PROMOTED)
            case ev.Finalized():
                self._accept(event, Step.FINALIZED)
                self._finalizing[event.key] = event.candidate
            case ev.Rejected():
                self.answers[event.key] = event.reason
            case ev.Declined():
                self._step(Step.DECLINED, event.candidate, event.at)
                self._turn_down({event.candidate}, event.reason)
            case ev.FinalModel():
                self.candidates[event.candidate] = Submission(event.artifact)
                self._step(Step.FINAL_MODEL, event.candidate, event.at)
            case ev.Checked():
                self.candidates[event.candidate].checked = event
                self._step(Step.INVALID if event.problem else Step.VALID, event.candidate, event.at)
                if event.problem:
                    self._turn_down({event.candidate}, invalid(event.candidate, event.problem))
            case ev.Scored():
                self.candidates[event.candidate].public_score = event.score
                self.candidates[event.candidate].unscored_reason = None
            case ev.ScoringStopped():
                self.candidates[event.candidate].unscored_reason = event.reason
            case ev.JobQueued():
                self.jobs[event.job] = JobState(event)
            case ev.JobStarted():
                self.jobs[event.job].started = event
            case ev.JobEnded():
                self.jobs[event.job].ended = event
            case ev.Spoiled():
                self.spoiled.append(event)
            case ev.Closed():
                self.closed = event
            case ev.Drained():
                self.drained = True
                self._turn_down({*self.candidates} - {self.locked}, f"{self.locked} was finalized first.")

    def get_problems(self) -> list[ev.Spoiled]:
        """Return the reasons why the run cannot be official."""
        problems = list(self.spoiled)
        if self.closed and self.closed.ending is Ending.INTERRUPTED:
            problems.append(ev.Spoiled(self.closed.at, INTERRUPTED_CAUSE, ours=True))
        # An entrant that has finalized lost no time to our fault.
        return [problem for problem in problems if not (problem.ours and self.locked)]

    def history(self) -> dict[str, Candidate]:
        return {
            name: Candidate(
                name, each.artifact.name, each.artifact.digest, each.artifact.size, each.valid, each.public_score
            )
            for name, each in self.candidates.items()
        }

    def result(self, seed: int) -> RunResult:
        """The run as the board tells it, but for its hidden score."""
        history = self.history()
        selection, started, closed = self.selection, self.started, self.closed
        assert started and closed
        spoiled = self.get_problems()
        return RunResult(
            self.id,
            seed,
            selected_by=selection.by if selection else None,
            candidate=history[selection.candidate] if selection else None,
            started_at=show_moment(started.at),
            deadline=show_moment(self.deadline),
            closed_at=show_moment(closed.at),
            ending=closed.ending,
            cut_short=any(each.ours for each in spoiled),
            problems=[each.cause for each in spoiled],
            compute_jobs=sum(bool(job.started) for job in self.jobs.values()),
            compute_seconds=round(sum(job.seconds for job in self.jobs.values()), 3),
            history=list(history.values()),
            events=self.steps,
        )

    def _step(self, step: Step, candidate: str, at: float) -> None:
        self.steps.append(SelectionEvent(step, candidate, show_moment(at)))

    def _accept(self, request: ev.Submitted | ev.Promoted | ev.Finalized, *steps: Step) -> None:
        self.last_request = request.at
        for step in steps:
            self._step(step, request.candidate, request.at)
        submission = self.candidates[request.candidate]
        self.answers[request.key] = Receipt(
            run=self.id,
            id=request.candidate,
            name=submission.artifact.name,
            digest=submission.artifact.digest,
            size=submission.artifact.size,
            received_at=show_moment(request.at),
            time_left=round(self.deadline - request.at, 3),
            checked=submission.checked is not None,
        )

    def _turn_down(self, candidates: set[str], reason: str) -> None:
        for key in [key for key, candidate in self._finalizing.items() if candidate in candidates]:
            self.answers[key] = reason
            del self._finalizing[key]
