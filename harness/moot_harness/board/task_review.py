"""Has the reviewer model read every task of an oracle, for flaws that no disagreement has shown."""

from dataclasses import dataclass

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings
from moot_harness.exams import TASK_CAUSES
from moot_harness.models.asking import ask_reviewer
from moot_harness.oracles.problems import Oracle, Problem
from moot_harness.progress import Progress
from moot_runner.protocols.wording import section
from moot_runner.verdicts import read_verdict
from moot_schemas.wire import Faulted

MAX_SECTION_LENGTH = 8000
NO_FLAW = "no flaw"
UNREADABLE = "unreadable"
_CAUSES_BY_VERDICT = {cause.replace("-", " "): cause for cause in TASK_CAUSES}
_INSTRUCTION = (
    "Review this task, which is used to label answers as correct or incorrect. It has an ambiguous spec if the "
    "question allows an answer that its tests or reference would reject. It has a broken test if a test fails a right "
    "answer or passes a wrong one. It has a wrong reference if the reference does not answer the question. "
    "Name any flaw and the smallest fix that keeps the task's difficulty. End with the line `VERDICT: <finding>`, "
    f"where <finding> is one of: {', '.join(_CAUSES_BY_VERDICT)}, {NO_FLAW}."
)


@dataclass(frozen=True)
class TaskFinding:
    """`cause` and `explanation` are model-labelled. `cause` is a tag of `exam amend --cause`, or "unreadable"."""

    task_id: str
    cause: str
    explanation: str


def review_tasks(bench: Bench, settings: Settings, oracle: Oracle, progress: Progress) -> list[TaskFinding]:
    """Return a finding for each task in which the reviewer sees a flaw, or on which it gives no verdict."""
    prompts = [_build_prompt(problem) for problem in oracle.problems]
    replies = ask_reviewer(bench.private, settings, prompts, progress)
    findings = []
    for problem, reply in zip(oracle.problems, replies, strict=True):
        if isinstance(reply, Faulted):
            findings.append(TaskFinding(problem.id, UNREADABLE, reply.reason))
            continue
        verdict = read_verdict(reply.text, [*_CAUSES_BY_VERDICT, NO_FLAW])
        if verdict != NO_FLAW:
            findings.append(TaskFinding(problem.id, _CAUSES_BY_VERDICT.get(verdict or "", UNREADABLE), reply.text))
    return findings


def format_checks(problem: Problem) -> list[str]:
    """Return the prompt sections for the tests, the checker and the reference of `problem`."""
    checks = {"tests": problem.tests, "checker": problem.checker, "reference": problem.reference}
    return [section(name, str(text)[:MAX_SECTION_LENGTH]) for name, text in checks.items() if text]


def _build_prompt(problem: Problem) -> str:
    return "\n\n".join([section("question", problem.question), *format_checks(problem), _INSTRUCTION])
