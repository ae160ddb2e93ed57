"""The oracle's tasks in each version of an exam. A version stores only the tasks that differ from those as built."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from moot_harness.bench.folder import Bench, Side
from moot_harness.oracles.problems import Oracle, Problem

REVERTED_CAUSE = "reverted"
_AMENDED_TASKS_FILE = "amended_tasks.json"
_HISTORY_FILE = "task_changes.jsonl"


class TaskDifference(msgspec.Struct, frozen=True):
    """`fields` names what changed in the task `task_id`, and `cause` is the operator's tag, or "reverted"."""

    version: int
    task_id: str
    fields: list[str]
    cause: str
    reason: str


@dataclass(frozen=True)
class TaskAmendment:
    """New tasks for the version after `base_version`. `restored_items` replace all items of `reverted_ids`."""

    base_version: int
    oracle: Oracle
    differences: list[TaskDifference]
    reverted_ids: frozenset[str]
    restored_items: Mapping[Side, list[dict[str, Any]]]


def get_task_id(item_id: str) -> str:
    """Return the task of an item that `exam build` named `TASK#NUMBER`."""
    return item_id.rpartition("#")[0]


def read_oracle(bench: Bench, version: int) -> Oracle | None:
    """Return the oracle that built the exam, with its tasks as they stand in `version`."""
    if not bench.oracle.exists():
        return None
    oracle = Oracle.read(bench.oracle)
    amended_path = bench.exam_folder(version) / _AMENDED_TASKS_FILE
    if not amended_path.exists():
        return oracle
    amended = {problem.id: problem for problem in Oracle.read(amended_path).problems}
    return msgspec.structs.replace(oracle, problems=[amended.get(problem.id, problem) for problem in oracle.problems])


def add_reworded_tasks(oracle: Oracle, items: Iterable[Mapping[str, Any]]) -> Oracle:
    """Return `oracle` with a copy of the task of each of `items` whose question was edited on that item alone."""
    by_id = {problem.id: problem for problem in oracle.problems}
    by_question = {problem.question: problem for problem in oracle.problems}
    for item in items:
        problem = by_id.get(get_task_id(item["id"]))
        if problem and item["question"] not in by_question:
            by_question[item["question"]] = msgspec.structs.replace(problem, id=item["id"], question=item["question"])
    return msgspec.structs.replace(oracle, problems=list(by_question.values()))


def write_tasks(bench: Bench, directory: Path, oracle: Oracle, differences: list[TaskDifference]) -> None:
    """Store `oracle` and the `differences` that led to it in the `directory` of a new version."""
    built = {problem.id: problem for problem in Oracle.read(bench.oracle).problems}
    amended = [problem for problem in oracle.problems if problem != built[problem.id]]
    if amended:
        msgspec.structs.replace(oracle, problems=amended).write(directory / _AMENDED_TASKS_FILE)
    if differences:
        (directory / _HISTORY_FILE).write_bytes(msgspec.json.Encoder().encode_lines(differences))


def read_task_history(bench: Bench, last_version: int) -> list[TaskDifference]:
    paths = [bench.exam_folder(version) / _HISTORY_FILE for version in range(2, last_version + 1)]
    decoder = msgspec.json.Decoder(TaskDifference)
    return [difference for path in paths if path.exists() for difference in decoder.decode_lines(path.read_bytes())]


def diff_tasks(old: Oracle, new: Oracle, version: int, cause: str, reason: str) -> list[TaskDifference]:
    """List the tasks that differ between two states of one oracle."""
    differences = []
    for before, after in zip(old.problems, new.problems, strict=True):
        fields = [name for name in Problem.__struct_fields__ if getattr(before, name) != getattr(after, name)]
        if fields:
            differences.append(TaskDifference(version, after.id, fields, cause, reason))
    return differences
