"""Turns fixes to an oracle's tasks into changes to the exam's items, by running the oracle again."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from moot_harness.bench.folder import SIDES, Bench, Side
from moot_harness.bench.settings import read_settings
from moot_harness.bench.splits import Split
from moot_harness.exams import TASK_CAUSES
from moot_harness.exams.changes import Change
from moot_harness.exams.layout import Layout
from moot_harness.exams.material import read_tasks
from moot_harness.exams.task_versions import (
    REVERTED_CAUSE,
    TaskAmendment,
    diff_tasks,
    get_task_id,
    read_oracle,
    read_task_history,
)
from moot_harness.oracles import GRID, IO_TESTS, PYTHON_TESTS
from moot_harness.oracles.grids import last_grid
from moot_harness.oracles.labelling import label
from moot_harness.oracles.problems import Oracle, Problem
from moot_harness.oracles.programs import Solution, Workshop
from moot_harness.progress import Progress
from moot_harness.together import blocking
from moot_leaderboard.log import read_board
from moot_schemas.board import Exam
from moot_schemas.errors import Refused
from moot_schemas.text import one_line, some

_CHECK_FIELDS = {PYTHON_TESTS: ("tests",), IO_TESTS: ("checker",)}


@dataclass(frozen=True)
class TaskFixes:
    """`edits` has new texts by task id and field. `source` is a file of tasks, read as by `exam build`."""

    cause: str
    edits: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    source: Path | None = None
    layout: Layout = field(default_factory=Layout)


def plan_task_fixes(
    bench: Bench, fixes: TaskFixes, reason: str, progress: Progress
) -> tuple[TaskAmendment, list[Change]]:
    """Apply `fixes`, run each fixed task's reference and answers, and return the changes to its items."""
    if fixes.cause not in TASK_CAUSES:
        raise Refused(f"The cause {one_line(fixes.cause, 40)!r} is not one of {', '.join(TASK_CAUSES)}.")
    exam = read_board(bench.root).exam
    old_oracle = _require_oracle(bench, exam.version)
    problems = {problem.id: problem for problem in old_oracle.problems}
    if fixes.source:
        problems |= _read_fixed_tasks(old_oracle, fixes.source, fixes.layout)
    _require_known_tasks(old_oracle, fixes.edits)
    for task_id, texts in fixes.edits.items():
        problems[task_id] = _edit_task(old_oracle.kind, problems[task_id], texts)
    oracle = _replace_tasks(old_oracle, problems)

    differences = diff_tasks(old_oracle, oracle, exam.version + 1, fixes.cause, reason)
    if not differences:
        raise Refused("Each task is already as given, so there is no new version.")
    fixed = {difference.task_id: problems[difference.task_id] for difference in differences}
    reworded_ids = {difference.task_id for difference in differences if "question" in difference.fields}
    workshop = Workshop(bench, read_settings(bench.settings), oracle.time_limit, progress)
    changes = _relabel_items(oracle.kind, fixed, reworded_ids, _read_items(bench, exam, fixed), workshop)
    return TaskAmendment(exam.version, oracle, differences, frozenset(), {}), changes


def plan_task_reverts(bench: Bench, task_ids: Sequence[str], version: int | None, reason: str) -> TaskAmendment:
    """Bring back each task and its items as they were in `version`, by default just before its last change."""
    board = read_board(bench.root)
    exams = {exam.version: exam for exam in board.exams.values()}
    current_version = board.exam.version
    if version is not None and version not in range(1, current_version):
        raise Refused(f"The exam is at version {current_version}, so a task cannot go back to {version}.")
    old_oracle = _require_oracle(bench, current_version)
    _require_known_tasks(old_oracle, task_ids)
    last_changes = {change.task_id: change.version for change in read_task_history(bench, current_version)}
    problems = {problem.id: problem for problem in old_oracle.problems}
    restored_items: dict[Side, list[dict[str, Any]]] = {side: [] for side in SIDES}
    read_earlier_oracle = cache(partial(_require_oracle, bench))
    for task_id in dict.fromkeys(task_ids):
        if version is None and task_id not in last_changes:
            raise Refused(f"The task {one_line(task_id, 60)!r} was never amended. --revert-to names a version.")
        earlier_version = version or last_changes[task_id] - 1
        earlier_problems = read_earlier_oracle(earlier_version).problems
        problems[task_id] = next(problem for problem in earlier_problems if problem.id == task_id)
        for side, item in _read_items(bench, exams[earlier_version], {task_id}):
            restored_items[side].append(item)
    oracle = _replace_tasks(old_oracle, problems)
    differences = diff_tasks(old_oracle, oracle, current_version + 1, REVERTED_CAUSE, reason)
    return TaskAmendment(current_version, oracle, differences, frozenset(task_ids), restored_items)


def _require_oracle(bench: Bench, version: int) -> Oracle:
    oracle = read_oracle(bench, version)
    if oracle is None:
        raise Refused("No oracle built this exam, so it has no tasks. --edit and --relabel change its items.")
    return oracle


def _require_known_tasks(oracle: Oracle, task_ids: Collection[str]) -> None:
    known_ids = {problem.id for problem in oracle.problems}
    unknown_ids = [task_id for task_id in task_ids if task_id not in known_ids]
    if unknown_ids:
        raise Refused(f"The exam has no task {some(unknown_ids)}. A task's id is its items' ids before `#`.")


def _replace_tasks(oracle: Oracle, problems: Mapping[str, Problem]) -> Oracle:
    question_counts = Counter(problem.question for problem in problems.values())
    duplicate_ids = [problem.id for problem in problems.values() if question_counts[problem.question] > 1]
    if duplicate_ids:
        raise Refused(f"The tasks {some(duplicate_ids)} would have the same question.")
    return msgspec.structs.replace(oracle, problems=list(problems.values()))


def _read_fixed_tasks(oracle: Oracle, source: Path, layout: Layout) -> dict[str, Problem]:
    """Read the tasks in `source`. One that it gives no reference keeps its own."""
    material = read_tasks(oracle.kind, source, layout, answers=None)
    if material.numbered:
        raise Refused(f"{source} needs a column `task_id`, to say which task each row replaces.")
    given = {problem.id: problem for problem in material.problems.values()}
    if not all(problem.id in given for problem in oracle.problems):  # A whole file may go past the exam's --limit.
        _require_known_tasks(oracle, given)
    return {
        old.id: msgspec.structs.replace(given[old.id], reference=given[old.id].reference or old.reference)
        for old in oracle.problems
        if old.id in given
    }


def _edit_task(kind: str, problem: Problem, texts: Mapping[str, str]) -> Problem:
    editable_fields = ["question", "reference", *_CHECK_FIELDS.get(kind, ())]
    for name, text in texts.items():
        if name not in editable_fields:
            raise Refused(
                f"--edit-task changes {', '.join(editable_fields)} of a {kind} task, and not {one_line(name, 40)!r}. "
                "--tasks takes a file of whole tasks."
            )
        if not text.strip() or text != text.encode(errors="replace").decode():
            raise Refused(f"The new {name} of the task {one_line(problem.id, 60)!r} is empty, or not UTF-8 text.")
        if kind == GRID and name == "reference" and not last_grid(text):
            raise Refused(f"The new reference of the task {one_line(problem.id, 60)!r} holds no grid of digits.")
    return msgspec.structs.replace(problem, **texts)


def _read_items(bench: Bench, exam: Exam, task_ids: Collection[str]) -> list[tuple[Side, dict[str, Any]]]:
    return [
        (side, item) for side in SIDES for item in Split.of(bench, exam, side) if get_task_id(item["id"]) in task_ids
    ]


def _relabel_items(
    kind: str,
    problems: Mapping[str, Problem],
    reworded_ids: Collection[str],
    items: list[tuple[Side, dict[str, Any]]],
    workshop: Workshop,
) -> list[Change]:
    """Label `items` by `problems`, and refuse a task that the oracle finds unsound. An undecided item is dropped."""
    empty_solutions = [Solution(problem, "") for problem in problems.values()]
    solutions = [Solution(problems[get_task_id(item["id"])], item["answer"]) for _, item in items]
    labelling = blocking(label(kind, [*empty_solutions, *solutions], workshop))
    for (problem, _), ruling in zip(empty_solutions, labelling.rulings, strict=False):
        if ruling.label is None:
            raise Refused(f"Nothing changed, as the fixed task {one_line(problem.id, 60)!r} is unsound: {ruling.why}.")

    changes = []
    rulings = labelling.rulings[len(empty_solutions) :]
    for (side, item), (problem, _), ruling in zip(items, solutions, rulings, strict=True):
        fields = {"question": problem.question} if problem.id in reworded_ids else {}
        changes.append(Change(item["id"], ruling.label, drop=ruling.label is None, fields=fields, split=side))
    return changes
