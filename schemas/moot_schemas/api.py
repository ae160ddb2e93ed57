"""The documents that a run's service sends to `runner`, which prints them under `--json`.

They are TypedDicts because `runner` is called in a run's last seconds and has no time to build classes.
"""

from typing import Any, Literal, NotRequired, TypedDict

PREFIX = "/v1"
KEY_HEADER = "Idempotency-Key"
PUBLIC_FILES = ("items.jsonl", "text.txt")  # the second is for the text tasks

State = Literal["checking", "unchecked", "invalid", "queued", "scoring", "scored", "unscored"]
SETTLED: tuple[State, ...] = ("unchecked", "invalid", "scored", "unscored")


def invalid(candidate: str, problem: str | None) -> str:
    return f"{candidate} is invalid, so any earlier choice stands. {problem}"


class Receipt(TypedDict):
    """The answer to a submission, promotion or finalization. It is the same however often it is asked for."""

    run: str
    id: str
    name: str
    digest: str
    size: int
    received_at: str
    time_left: float
    checked: bool
    row: NotRequired[dict[str, Any]]


class Miss(TypedDict):
    id: str
    question: str
    label: str
    verdicts: list[str]


class FaultExample(TypedDict):
    kind: str
    id: str
    detail: str


class Feedback(TypedDict):
    metric: str
    score: float
    ci: tuple[float, float]
    metrics: dict[str, float | None]
    confusion: dict[str, dict[str, int]] | None
    items: int
    faults: dict[str, int]
    fault_examples: list[FaultExample]
    usage: dict[str, dict[str, Any]]
    missed_count: int
    missed: list[Miss]
    log: str


class CandidateStatus(TypedDict):
    id: str
    name: str
    digest: str
    size: int
    state: State
    queue_position: int | None
    progress: float | None
    public_score: float | None
    problem: str | None


class Report(CandidateStatus):
    time_left: float
    detail: str
    feedback: Feedback | None


class Choice(TypedDict):
    candidate: str
    selected_by: str
    checked: bool


class JobStatus(TypedDict):
    """An ended job has its command's exit `status`, or else the `problem` that ended it."""

    id: str
    command: list[str]
    state: Literal["queued", "running", "ended"]
    seconds: float
    status: int | None
    problem: str | None


class JobOutput(JobStatus):
    """A piece of each stream, with a character for each byte."""

    out: str
    err: str


class Status(TypedDict):
    """`result` is the run's row, once that is on the board."""

    run: str
    row: str
    remote: bool
    entrant: str
    task: str
    fields: list[str]
    classes: list[str]
    metric: str
    open: bool
    deadline: str
    time_left: float
    public: str
    max_size: int
    has_workspace: bool
    roles: dict[str, str]
    tokens_left: int | None
    cost_left: float | None
    candidates: list[CandidateStatus]
    jobs: list[JobStatus]
    would_grade: Choice | None
    result: dict[str, Any] | None


class Call(TypedDict):
    """`saw` has the numbers of the earlier calls whose replies are in `messages`."""

    number: int
    speaker: str
    role: str
    model: str | None
    saw: list[int]
    messages: list[dict[str, str]]
    sent: dict[str, Any]
    text: str
    thinking: str
    cut: bool
    probabilities: dict[str, float | None] | None
    fault: str | None
    input_tokens: int | None
    output_tokens: int | None


class Hearing(TypedDict):
    """One case. `item` and `notes` are as the candidate had them, while `verdict` names a pair's answers as stored."""

    item: dict[str, Any]
    calls: list[Call]
    verdict: str | None
    fault: str | None
    detail: str
    notes: dict[str, Any]


class Transcript(TypedDict):
    sitting: str
    id: str
    label: str | None
    cases: list[Hearing]
