"""An exam's versions: making the next one, and what changed in each."""

import filecmp
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from moot_harness.bench.folder import SIDES, Bench, Side
from moot_harness.bench.splits import Split
from moot_harness.exams.changes import Change, Changes
from moot_harness.exams.pile import Item, piling
from moot_harness.exams.splitting import choose_hidden, write_version
from moot_harness.exams.task_versions import (
    REVERTED_CAUSE,
    TaskAmendment,
    TaskDifference,
    diff_tasks,
    get_task_id,
    read_oracle,
    read_task_history,
    write_tasks,
)
from moot_harness.oracles.problems import Oracle
from moot_harness.progress import Progress
from moot_harness.records.durable import place
from moot_harness.records.public_log import PublicLog, checked_reason
from moot_leaderboard.log import read_board
from moot_schemas.board import Amendment, Exam
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

_HISTORY = "changes.jsonl"


class Mark(NamedTuple):
    """An item in one version: its label, and its `as_shown`."""

    label: str
    inputs: int


class Difference(msgspec.Struct, frozen=True):
    """`before` and `after` are labels, and null where the item is not in the exam."""

    version: int
    split: Side
    id: str
    change: Literal["relabelled", "edited", "dropped", "restored"]
    before: str | None
    after: str | None
    reason: str


class History(msgspec.Struct, frozen=True):
    """Of the exam, or of one id. Then `items` has that `item` as made and as changed, by `version` and `split`."""

    versions: list[Exam]
    changes: list[Difference]
    items: list[dict[str, Any]]
    task_changes: list[TaskDifference]


def hand_out(bench: Bench, exam: Exam) -> None:
    """Make the entrants' copy that of this version's public split."""
    source = bench.split_file(exam.version, "public")
    if not (bench.public_items.exists() and filecmp.cmp(source, bench.public_items)):
        fresh = bench.public / ".fresh"
        if (task := exam.shaped()).is_text:
            with fresh.open("w", encoding="utf-8" if task.fields else "latin-1", newline="") as file:
                file.writelines(item.get("prefix", "") + item["label"] for item in Split.of(bench, exam, "public"))
            _place_for_all(fresh, bench.public_text)
        shutil.copy2(source, fresh)
        _place_for_all(fresh, bench.public_items)


def _place_for_all(fresh: Path, path: Path) -> None:
    fresh.chmod(0o644)  # a sandbox's user may not be the operator
    place(fresh, path)


def history_of(bench: Bench, item: str | None = None) -> History:
    exams, changes = list(read_board(bench.root).exams.values()), list[Difference]()
    for exam in exams[1:]:
        with (bench.exam_folder(exam.version) / _HISTORY).open("rb") as file:
            changes += [each for each in map(msgspec.json.Decoder(Difference).decode, file) if item in (None, each.id)]
    task_changes = read_task_history(bench, len(exams))
    if item is None:
        return History(exams, changes, [], task_changes)
    task_changes = [change for change in task_changes if change.task_id in (item, get_task_id(item))]
    versions = [exams[number - 1] for number in sorted({1, *(each.version for each in changes)})]
    found = [
        {"version": exam.version, "split": side, "item": each}
        for exam in versions
        for side in SIDES
        for each in Split.of(bench, exam, side)
        if each["id"] == item
    ]
    if not (found or task_changes):
        raise Refused(f"The exam has no item {one_line(item, 60)!r}.")
    return History(exams, changes, found, task_changes)


def add_version(
    bench: Bench,
    log: PublicLog,
    reason: str,
    changes: Sequence[Change],
    back_to: int | None,
    progress: Progress,
    tasks: TaskAmendment | None = None,
) -> Exam:
    """From the current version, or from `back_to`. It exists once the log has it."""
    reason = checked_reason(reason)
    with log.locked() as board:
        board.refuse_if_retired()
        current, versions = board.exam, {exam.version: exam for exam in board.exams.values()}
        if back_to is not None and back_to not in range(1, current.version):
            raise Refused(f"The exam is at version {current.version}, so it cannot go back to {back_to}.")
        task, version = current.shaped(), current.version + 1
        if tasks and tasks.base_version != current.version:
            raise Refused(f"Another amendment made version {current.version} meanwhile. Run the command again.")
        oracle, task_differences = _choose_tasks(bench, current.version, back_to, tasks, reason)
        sources = {side: Split.of(bench, versions[back_to or current.version], side) for side in SIDES}
        standing = {side: Split.of(bench, current, side) for side in SIDES} if back_to else sources
        old = {side: {item["id"]: _mark(task, item) for item in standing[side]} for side in SIDES}
        wanted, differences = Changes(task, changes, old), list[Difference]()

        def differ(side: Side, name: str, after: Mark | None) -> None:
            before = old[side].pop(name, None)
            if before and before == after:
                return
            kind: Any = "edited" if before and after and before.inputs != after.inputs else "relabelled"
            kind = "dropped" if not after else "restored" if not before else kind
            was, now = (each.label if each else None for each in (before, after))
            differences.append(Difference(version, side, name, kind, was, now, wanted.reason(side, name) or reason))

        with piling(task, bench.private, progress) as pile:
            for side in SIDES:
                pile.begin(partial(_naming, side, sources[side]))
                for number, stored in _restore_items(sources[side], side, tasks):
                    if item := wanted.applied(side, stored):
                        fields = {name: item[name] for name in task.fields}
                        pile.add(Item(item["id"], item["label"], fields, f"{side} {item['group']}"), number)
                        differ(side, item["id"], _mark(task, item))
                if len(pile) == pile.starts[-1]:
                    raise Refused(f"That would leave the {side} split empty.")
                for name in list(old[side]):
                    differ(side, name, None)
            if not (differences or task_differences):
                raise Refused("That changes nothing, so there is no new version. In a file, fill in new_label or drop.")
            pile.repeats()
            groups = pile.groups()
            hidden = choose_hidden(pile, groups, 0, 0)
            folder, draft = bench.exam_folder(version), bench.exam_folder(version).with_suffix(".draft")
            for leftover in (folder, draft):  # of an attempt that never reached the log
                shutil.rmtree(leftover, ignore_errors=True)
            exam, _ = write_version(bench, pile, groups, hidden, draft, version)
        (draft / _HISTORY).write_bytes(msgspec.json.Encoder().encode_lines(differences))
        if oracle:
            write_tasks(bench, draft, oracle, task_differences)
        place(draft, folder)
        counts = {side: Counter(str(each.change) for each in differences if each.split == side) for side in SIDES}
        exam = replace(exam, amendment=Amendment(reason, dict(counts["hidden"]), dict(counts["public"]), back_to))
        log.append(exam=exam)
        hand_out(bench, exam)
    return exam


def _choose_tasks(
    bench: Bench, current_version: int, back_to: int | None, tasks: TaskAmendment | None, reason: str
) -> tuple[Oracle | None, list[TaskDifference]]:
    """Return the oracle of the next version, if the exam has one, and how its tasks differ from the current ones."""
    if tasks:
        return tasks.oracle, tasks.differences
    current_oracle = read_oracle(bench, current_version)
    earlier_oracle = read_oracle(bench, back_to) if back_to else None
    if current_oracle and earlier_oracle:
        return earlier_oracle, diff_tasks(current_oracle, earlier_oracle, current_version + 1, REVERTED_CAUSE, reason)
    return current_oracle, []


def _restore_items(split: Split, side: Side, tasks: TaskAmendment | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each index and item of `split`, with those of reverted tasks replaced by their earlier items."""
    if not (tasks and tasks.reverted_ids):
        yield from enumerate(split)
        return
    groups: dict[str, object] = {}
    indices: dict[str, int] = {}
    for index, item in enumerate(split):
        task_id = get_task_id(item["id"])
        if task_id in tasks.reverted_ids:
            groups[task_id] = item["group"]
            indices[task_id] = index
        else:
            yield index, item
    for item in tasks.restored_items[side]:
        task_id = get_task_id(item["id"])
        # Groups are numbered anew in each version, so an earlier number could name another group.
        yield indices.get(task_id, 0), item | {"group": groups.get(task_id, f"task {task_id}")}


def as_shown(task: Task, item: dict[str, Any]) -> int:
    """A hash of the item's id and all that a candidate sees of it. It holds within one process only."""
    return hash(msgspec.json.encode([item["id"], *map(item.get, task.fields)]))


def _mark(task: Task, item: dict[str, Any]) -> Mark:
    return Mark(sys.intern(item["label"]), as_shown(task, item))


def _naming(side: Side, split: Split, number: int) -> str:
    with split.reading() as items:
        return f"the {side} item {one_line(items[number]['id'], 80)}"
