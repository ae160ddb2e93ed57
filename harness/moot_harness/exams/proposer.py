"""Has a model write the answers that an oracle is to label."""

from collections.abc import Sequence
from typing import NamedTuple

from moot_harness.bench.settings import Settings
from moot_harness.exams.material import Answer
from moot_harness.models.asking import ask_each
from moot_harness.models.gateway import Gateway
from moot_harness.oracles import FINAL_ANSWER, GRID, IO_TESTS, PYTHON_TESTS
from moot_harness.oracles.problems import Problem
from moot_harness.progress import Progress
from moot_runner.oracle.languages import COMPILE_ERRORS
from moot_runner.oracle.suites import InvalidSuiteError, compile_suite
from moot_schemas.text import counted, one_line
from moot_schemas.wire import Faulted

# A local model is greedy unless told otherwise, and would write the same answer each time.
SAMPLING_TEMPERATURE = 0.8
_INSTRUCTIONS = {
    PYTHON_TESTS: "Write the whole solution in Python, with its imports, in one ```python block.",
    IO_TESTS: "Write a Python program that reads standard input and prints the result, in one ```python block.",
    GRID: "End with the output grid, one row of digits on each line.",
    FINAL_ANSWER: "Work it out, and end with the line `Answer: <your final answer>`.",
}


class Proposed(NamedTuple):
    """`failures` pairs a task's id with why a call for it gave no answer."""

    answers: list[Answer]
    failures: list[tuple[str, str]]
    notes: list[str]


async def propose(
    gateway: Gateway, settings: Settings, role: str, kind: str, problems: Sequence[Problem], progress: Progress
) -> Proposed:
    """One answer for each time that a problem is listed. The model sees neither tests nor reference."""
    model = settings.offering(role).bound[role]
    greedy = model.provider == "local" and model.temperature is None
    temperature = SAMPLING_TEMPERATURE if greedy and len({each.id for each in problems}) < len(problems) else None
    prompts = [_prompt(kind, problem) for problem in problems]
    proposed, cut = Proposed([], [], []), 0
    replies = await ask_each(gateway, settings, role, prompts, progress, temperature)
    for problem, reply in zip(problems, replies, strict=True):
        if isinstance(reply, Faulted):
            proposed.failures.append((problem.id, f"no answer came ({reply.fault}: {one_line(reply.reason, 200)})"))
        else:
            proposed.answers.append(Answer(problem, reply.text))
            cut += reply.cut
    if cut:
        proposed.notes.append(f"The {role}'s `max_tokens`, {model.max_tokens}, cut {counted(cut, 'answer')} short.")
    return proposed


def _prompt(kind: str, problem: Problem) -> str:
    function_name = _get_function_name(problem) if kind == PYTHON_TESTS else None
    is_named = not function_name or f"{function_name}(" in problem.question
    naming = "" if is_named else f" Call the function {function_name}."
    return f"{problem.question.rstrip()}\n\n{_INSTRUCTIONS[kind]}{naming}"


def _get_function_name(problem: Problem) -> str | None:
    """Return the entry point of `problem`, or else the one function that its tests call, as in MBPP."""
    if problem.entry_point or not isinstance(problem.tests, str):
        return problem.entry_point
    try:
        suite = compile_suite(problem.tests, None)
    except (*COMPILE_ERRORS, InvalidSuiteError):
        return None
    function_names = suite.required_names & suite.called_names
    return function_names.pop() if len(function_names) == 1 else None
