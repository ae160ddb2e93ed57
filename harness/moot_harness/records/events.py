"""What the ledger holds. Each event belongs to a subject: a row, a run, or a run's exam or candidate."""

from typing import Any

import msgspec

from moot_harness.bench.models import Model
from moot_harness.bench.settings import Settings
from moot_schemas.api import Feedback
from moot_schemas.board import Agent, Batch, Ending
from moot_schemas.wire import Fault


class Artifact(msgspec.Struct, frozen=True):
    digest: str
    size: int
    name: str
    entry: str | None

    @property
    def is_protocol(self) -> bool:
        return self.entry is None


class Outcome(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """How one case ended: with the candidate's answer, or with a fault and what is known of it."""

    case: int
    text: str
    fault: Fault | None = None
    notes: dict[str, Any] | None = None


class Record(msgspec.Struct, frozen=True, tag_field="type"):
    """Each subclass declares its tag. Tags and field names are stored, so they stay when a class is renamed."""

    @classmethod
    def get_tag(cls) -> str:
        return str(cls.__struct_config__.tag)


class AgentPlan(msgspec.Struct, frozen=True):
    """`table` is the one in bench.toml that the model came from, if any."""

    scaffold: str
    api: str
    table: str | None
    model: Model
    env: dict[str, str]
    brief: str

    def published(self) -> Agent:
        return Agent(self.scaffold, self.model.name, self.model.effort)


class InSandbox(Record, frozen=True, tag="InSandbox"):
    """The entrant is a command. With none, it is a shell on the operator's terminal."""

    command: list[str]
    parallel: int = 1
    agent: AgentPlan | None = None


class InShell(Record, frozen=True, tag="InShell"):
    """The entrant types in the operator's own shell."""

    deadline: float | None = None


class Given(Record, frozen=True, tag="Given"):
    """There is no entrant, only a candidate to submit and finalize. `source` is the path that it was read from."""

    artifact: Artifact
    source: str | None = None


class Regrading(Record, frozen=True, tag="Regrading"):
    """There is no entrant. Each run takes over the events of one of these, in which an entrant had its time."""

    runs: list[str]


class Remote(Record, frozen=True, tag="Remote"):
    """The entrant reaches a server, with the token that has this digest. Its time runs from `at`.

    If it `awaits_delivery`, the operator may not have the token until a `TokensDelivered` names the run.
    """

    at: float
    deadline: float
    token: str
    awaits_delivery: bool = False


Plan = InSandbox | InShell | Given | Regrading | Remote


class Opened(Record, frozen=True, tag="Opened"):
    """`packages` are those that candidates could import when the batch opened.

    `rules_version` is that of `moot_runner.verdicts`, by which the batch is graded, resumed and replayed.
    """

    batch: Batch
    settings: Settings
    plan: Plan
    packages: list[str]
    rules_version: int = 1


class Rekeyed(Record, frozen=True, tag="Rekeyed"):
    """A remote run's token is revoked. `token` is the digest of a new one."""

    run: str
    token: str | None


class TokensDelivered(Record, frozen=True, tag="TokensDelivered"):
    """The operator has been given the tokens of these runs."""

    runs: list[str]


class Closing(Record, frozen=True, tag="Closing"):
    """The contest of these runs has closed, so their exams can be sat."""

    runs: list[str]


class Published(Record, frozen=True, tag="Published"):
    pass


class Started(Record, frozen=True, tag="Started"):
    at: float
    deadline: float


class Extended(Record, frozen=True, tag="Extended"):
    at: float
    deadline: float


class Submitted(Record, frozen=True, tag="Submitted"):
    at: float
    key: str
    candidate: str
    artifact: Artifact
    promote: bool


class Promoted(Record, frozen=True, tag="Promoted"):
    at: float
    key: str
    candidate: str


class Finalized(Record, frozen=True, tag="Finalized"):
    at: float
    key: str
    candidate: str


class Rejected(Record, frozen=True, tag="Rejected"):
    at: float
    key: str
    reason: str


class Declined(Record, frozen=True, tag="Declined"):
    """The requests so far to finalize this candidate are refused."""

    at: float
    candidate: str
    reason: str


class FinalModel(Record, frozen=True, tag="FinalModel"):
    at: float
    candidate: str
    artifact: Artifact


class Checked(Record, frozen=True, tag="Checked"):
    """The candidate is valid if there is no `problem`."""

    at: float
    candidate: str
    problem: str | None = None
    detail: str = ""


class Scored(Record, frozen=True, tag="Scored"):
    candidate: str
    score: float


class ScoringStopped(Record, frozen=True, tag="ScoringStopped"):
    """The entrant cancelled the candidate's public scoring, or it kept timing out."""

    at: float
    candidate: str
    reason: str


class JobQueued(Record, frozen=True, tag="JobQueued"):
    at: float
    key: str
    job: str
    command: list[str]
    folder: str
    limit: float


class JobStarted(Record, frozen=True, tag="JobStarted"):
    at: float
    job: str


class JobEnded(Record, frozen=True, tag="JobEnded"):
    """With the command's exit `status`, or else with the `problem` that ended it."""

    at: float
    job: str
    status: int | None
    problem: str | None


class Spoiled(Record, frozen=True, tag="Spoiled"):
    """The run cannot be official. If that is `ours` or a provider's, it was cut short and uses no attempt."""

    at: float
    cause: str
    ours: bool


class Closed(Record, frozen=True, tag="Closed"):
    at: float
    ending: Ending


class Drained(Record, frozen=True, tag="Drained"):
    """The choice is settled."""


class FeedbackGiven(Record, frozen=True, tag="FeedbackGiven"):
    feedback: Feedback


class Answered(Record, frozen=True, tag="Answered"):
    outcomes: list[Outcome]


class Labelled(Record, frozen=True, tag="Labelled"):
    """An oracle has finished a piece of work, so the next of its kind starts afresh."""


Choosing = Submitted | Promoted | Finalized | Rejected | Declined | FinalModel | Checked
Played = Started | Extended | Choosing | JobQueued | JobStarted | JobEnded | Spoiled | Closed
RunEvent = Played | Scored | ScoringStopped | Drained
Event = RunEvent | Opened | Rekeyed | TokensDelivered | Closing | Published | FeedbackGiven | Answered | Labelled
