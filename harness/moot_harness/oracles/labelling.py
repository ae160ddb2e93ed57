"""Labels answers with an oracle, and leaves out whatever it cannot be sure of."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from moot_harness.oracles import FINAL_ANSWER, GRID
from moot_harness.oracles.final_answer import FinalAnswerChecker, UndecidedError
from moot_harness.oracles.grids import same_grid
from moot_harness.oracles.problems import Problem
from moot_harness.oracles.programs import Solution, Workshop
from moot_runner.oracle.results import BROKEN, FLAKY, PASS, TIMEOUT, UNCLEAR, UNSUPPORTED, Result
from moot_schemas.text import counted, one_line, some

_PROGRESS_LABEL = "Comparing final answers"
_PROGRESS_INTERVAL = 20
_NO_LABEL = {FLAKY: "it passes only some of the time", UNCLEAR: "it holds several programs, and only some pass"}


class Ruling(NamedTuple):
    """With no `label`, `why` says what kept the oracle from giving one."""

    label: str | None
    why: str = ""


_CORRECT, _INCORRECT = Ruling("correct"), Ruling("incorrect")


@dataclass
class Labelling:
    """`unsound` has the reason for each problem, by its id, that no answer can be labelled on."""

    rulings: list[Ruling]
    unsound: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


async def label(kind: str, answers: Iterable[Solution], workshop: Workshop) -> Labelling:
    if kind == GRID:
        return Labelling([_CORRECT if same_grid(text, task.reference or "") else _INCORRECT for task, text in answers])
    if kind == FINAL_ANSWER:
        return await _label_final_answers(answers, workshop)
    return await _run(list(answers), workshop)


async def _label_final_answers(answers: Iterable[Solution], workshop: Workshop) -> Labelling:
    rulings = []
    with FinalAnswerChecker(workshop.time_limit) as checker:
        for problem, text in answers:
            try:
                rulings.append(_CORRECT if checker.is_correct(text, problem.reference or "") else _INCORRECT)
            except UndecidedError as error:
                rulings.append(Ruling(None, str(error)))
            if len(rulings) % _PROGRESS_INTERVAL == 0:
                workshop.progress(_PROGRESS_LABEL, len(rulings), None)
                await asyncio.sleep(0)  # Ctrl-C takes effect only here.
    workshop.progress(_PROGRESS_LABEL, len(rulings), len(rulings))
    return Labelling(rulings)


async def _run(answers: list[Solution], workshop: Workshop) -> Labelling:
    """Beside its answers, each problem's reference is run, and an empty answer. Repeats are run once."""
    problems = {problem.id: problem for problem, _ in answers}
    texts = {name: dict.fromkeys([problem.reference or "", ""]) for name, problem in problems.items()}
    for problem, code in answers:
        texts[problem.id][code] = None
    ran = iter(await workshop.run([Solution(problems[name], code) for name in problems for code in texts[name]]))
    results = {name: {code: next(ran) for code in texts[name]} for name in problems}
    unsound = {name: flaw for name, problem in problems.items() if (flaw := _flaw(problem, results[name]))}

    def ruling(problem: Problem, code: str) -> Ruling:
        verdict, why = results[problem.id][code]
        if problem.id in unsound or verdict in _NO_LABEL:
            return Ruling(None, unsound.get(problem.id) or _NO_LABEL[verdict])
        if verdict == UNSUPPORTED:
            return Ruling(None, one_line(why, 200))
        return Ruling("correct" if verdict == PASS else "incorrect", one_line(why, 200))

    sound = {name: found for name, found in results.items() if name not in unsound}
    kept = [(problem.id, sound[problem.id][code]) for problem, code in answers if problem.id in sound]
    unproven = [name for name, found in sound.items() if all(result.verdict != PASS for result in found.values())]
    return Labelling([ruling(*each) for each in answers], unsound, _notes(kept, unproven, workshop.time_limit))


def _flaw(problem: Problem, results: dict[str, Result]) -> str | None:
    verdicts = {result.verdict: result for result in results.values()}
    reference = results[problem.reference] if problem.reference else None
    if not problem.tests:
        return "it has no tests"
    if BROKEN in verdicts:
        return f"its tests cannot be run ({one_line(verdicts[BROKEN].why)})"
    if results[""].verdict == FLAKY or (reference.verdict == FLAKY if reference else FLAKY in verdicts):
        return "its tests are flaky"
    if reference and reference.verdict == UNSUPPORTED:
        return f"its reference cannot be run ({one_line(reference.why)})"
    if reference and reference.verdict != PASS:
        return f"its reference fails ({one_line(reference.why)})"
    if results[""].verdict == PASS:
        return "its tests pass an answer that does nothing"
    if (module := _missing_module(results[""])) and module != "solution":
        return f"its tests need {module}, which the sandbox's Python lacks"
    return None


def _missing_module(result: Result) -> str | None:
    found = re.match(r"ModuleNotFoundError: No module named '(\w+)", result.why)
    return found[1] if found else None


def _notes(results: list[tuple[str, Result]], unproven: list[str], time_limit: float) -> list[str]:
    notes = []
    if slow := [name for name, result in results if result.verdict == TIMEOUT]:
        notes.append(
            f"Labelled incorrect for running past {time_limit:g}s (--time-limit): "
            f"{counted(len(slow), 'answer')}, to {some(slow)}."
        )
    if missing := Counter(filter(None, (_missing_module(result) for _, result in results))):
        notes.append(
            f"Labelled incorrect for importing what the sandbox's Python lacks: {counted(missing.total(), 'answer')}, "
            f"wanting {some(name for name, _ in missing.most_common())}. `python` in bench.toml names another."
        )
    if unproven:
        notes.append(f"No reference or answer passes the tests of {some(unproven)}, so the tests may be at fault.")
    return notes
