"""What a board shows: exams, the batches of runs that were declared, and their rows."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from moot_schemas.selection import SelectedBy, SelectionEvent
from moot_schemas.tasks import Task, shaped

# The efforts that makers use. Any other word that an agent sends is kept off the board.
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class RowStatus(StrEnum):
    PENDING = "pending"
    OFFICIAL = "official"
    PROVISIONAL = "provisional"
    NO_ARTIFACT = "no_artifact"
    LEGACY = "legacy"
    INVALIDATED = "invalidated"


class Held(StrEnum):
    """Where the entrant worked. In the operator's own shell nothing kept it from the private folder."""

    SANDBOX = "sandbox"
    SHELL = "shell"
    REMOTE = "remote"
    UNKNOWN = "unknown"


class Ending(StrEnum):
    DEADLINE = "deadline"
    FINALIZED = "finalized"
    ENTRANT_DONE = "entrant_done"
    ENTRANT_LIMIT = "entrant_limit"
    INTERRUPTED = "interrupted"
    OUTAGE = "outage"
    CLOSED_EARLY = "closed_early"


@dataclass(frozen=True)
class Amendment:
    """Why an exam has a new version. `hidden` and `public` count the items by what happened to them."""

    reason: str
    hidden: dict[str, int]
    public: dict[str, int]
    reverts_to: int | None = None


@dataclass(frozen=True)
class Exam:
    """`digest` is SHA-256 over a secret salt and the hidden split, so it confirms no guess at the labels.

    Each version has a salt of its own, and so a digest of its own.
    """

    digest: str
    task: str
    metric: str
    items: int
    groups: int
    public_digest: str
    public_items: int
    shown: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    ratings: bool = False
    version: int = 1
    amendment: Amendment | None = None

    def shaped(self) -> Task:
        return shaped(self.task, self.shown, self.classes, self.ratings)


@dataclass(frozen=True)
class Agent:
    """An AI agent as an entrant. It is a part of its row's `Identity`."""

    scaffold: str
    model: str
    effort: str | None


@dataclass(frozen=True)
class ModelUsed:
    """A setting that is null was not sent, unless the candidate asked for it."""

    provider: str
    model: str
    family: str
    effort: str | None
    temperature: float | None
    top_p: float | None


class Identity(NamedTuple):
    """The key by which attempts are counted and the latest one is ranked. `bound_models` has (role, model) pairs."""

    entrant: str
    agent: Agent | None
    bound_models: frozenset[tuple[str, ModelUsed]] | None


@dataclass(frozen=True)
class Batch:
    """The runs of one row, declared before any of them starts. `seeds` maps each run to its seed.

    One that `regrades` a row has no entrant's time of its own: it takes over that row's candidates and choices.
    `bound_models` has the model of each role when the batch was opened. Version 1 of the log did not record it.
    """

    row: str
    entrant: str
    attempt: int
    exam: str
    held: Held
    seeds: dict[str, int]
    settings: dict[str, Any]
    agent: Agent | None = None
    regrades: str | None = None
    bound_models: dict[str, ModelUsed] | None = None


@dataclass(frozen=True)
class Legacy:
    """A result from elsewhere, on the operator's word."""

    row: str
    entrant: str
    score: float
    reason: str


@dataclass(frozen=True)
class Candidate:
    id: str
    name: str
    digest: str
    size: int
    valid: bool | None = None
    public_score: float | None = None


@dataclass(frozen=True)
class Usage:
    """Cached calls count as if they were made. Null is unknown. `served_as` is the server's name for its model."""

    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0
    served_as: str | None = None

    def __add__(self, other: "Usage") -> "Usage":
        def add(name: str) -> Any:
            ours, theirs = getattr(self, name), getattr(other, name)
            return None if ours is None or theirs is None else ours + theirs

        return Usage(*map(add, ("calls", "input_tokens", "output_tokens", "cost")))


@dataclass(frozen=True)
class AgentUsage:
    """`efforts` counts the calls by the effort that they sent. Those `cut_off` gave no usage to add up."""

    usage: Usage
    efforts: dict[str, int]
    cut_off: int


@dataclass(frozen=True)
class RunResult:
    """`confusion` counts the verdicts on each label. Only `classify` has one, and only on an exam large enough.

    A run with any `problems` makes its row provisional.
    """

    id: str
    seed: int
    selected_by: SelectedBy | None = None
    candidate: Candidate | None = None
    score: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    confusion: dict[str, dict[str, int]] | None = None
    faults: dict[str, int] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    started_at: str | None = None
    deadline: str | None = None
    closed_at: str | None = None
    ending: Ending | None = None
    cut_short: bool = False
    problems: list[str] = field(default_factory=list)
    agent: AgentUsage | None = None
    compute_jobs: int = 0
    compute_seconds: float = 0
    history: list[Candidate] = field(default_factory=list)
    events: list[SelectionEvent] = field(default_factory=list)

    @property
    def is_graded(self) -> bool:
        """Whether a candidate of this run has a published score on the hidden exam."""
        return self.candidate is not None and self.score is not None


@dataclass(frozen=True)
class EarlierScore:
    """A row's score on a version of the exam that has since been amended."""

    exam: str
    version: int
    score: float | None
    ci: tuple[float, float] | None


@dataclass(frozen=True)
class Row:
    """`standard_error` is that of the mean over runs, and null for a single run.

    `models` has the roles that were asked on the hidden exam, and `usage` is the total there over all runs.
    `exam` is the version that the score is for. The first of any `earlier_scores` is on the version that it sat.
    `reason` and `superseded_by` come from later entries of the log.
    """

    id: str
    entrant: str
    status: RowStatus
    attempt: int
    exam: str
    held: Held
    settings: dict[str, Any]
    runs: list[RunResult]
    agent: Agent | None = None
    score: float | None = None
    ci: tuple[float, float] | None = None
    standard_error: float | None = None
    public_score: float | None = None
    models: dict[str, ModelUsed] = field(default_factory=dict)
    usage: Usage = Usage()
    versions: dict[str, str] = field(default_factory=dict)
    earlier_scores: list[EarlierScore] = field(default_factory=list)
    regrades: str | None = None
    reason: str | None = None
    superseded_by: str | None = None
    bound_models: dict[str, ModelUsed] | None = None

    @classmethod
    def pending(cls, batch: Batch) -> "Row":
        runs = [RunResult(run, seed) for run, seed in batch.seeds.items()]
        declared = (batch.attempt, batch.exam, batch.held, batch.settings, runs, batch.agent)
        row = cls(batch.row, batch.entrant, RowStatus.PENDING, *declared)
        return replace(row, regrades=batch.regrades, bound_models=batch.bound_models)

    @classmethod
    def imported(cls, legacy: Legacy, exam: str) -> "Row":
        known = (legacy.row, legacy.entrant, RowStatus.LEGACY, 0, exam, Held.UNKNOWN)
        return cls(
            *known, settings={}, runs=[], score=legacy.score, usage=Usage(0, None, None, None), reason=legacy.reason
        )

    @property
    def is_withdrawn(self) -> bool:
        return self.status in (RowStatus.INVALIDATED, RowStatus.LEGACY)

    @property
    def uses_attempt(self) -> bool:
        """An invalidated row has still shown its score, unless it was invalidated while pending."""
        was_abandoned = self.is_withdrawn and not any(run.closed_at for run in self.runs)
        return not (was_abandoned or self.cut_short or self.regrades)

    @property
    def identity(self) -> Identity:
        bound_models = None if self.bound_models is None else frozenset(self.bound_models.items())
        return Identity(self.entrant, self.agent, bound_models)

    def is_attempt_of(self, identity: Identity) -> bool:
        """Check whether this row counts for `identity`, whose bound models must include those that the row called.

        A model that it never called makes no difference, or adding one to the benchmark would renew every attempt.
        """
        if (self.entrant, self.agent) != (identity.entrant, identity.agent):
            return False
        if identity.bound_models is None:
            return True
        has_called = self.score is not None or self.bound_models is None
        models = self.models if has_called else self.bound_models or {}
        return identity.bound_models.issuperset(models.items())

    @property
    def problems(self) -> list[str]:
        return [*dict.fromkeys(problem for run in self.runs for problem in run.problems)]

    @property
    def exam_sat(self) -> str:
        return self.earlier_scores[0].exam if self.earlier_scores else self.exam

    @property
    def cut_short(self) -> bool:
        return any(run.cut_short for run in self.runs)
