"""The commands that check an exam's labels, and mend them."""

import sys
from pathlib import Path
from typing import Any

import click
lazy import msgspec

from moot_harness.bench.folder import SIDES, Bench, Side
from moot_harness.cli import options
from moot_harness.cli.options import DURATION, PATH, Pairs, layout_of, optional_bench
from moot_harness.exams import TASK_CAUSES
from moot_harness.oracles import ORACLES, TIME_LIMIT
from moot_schemas.commands import Command
lazy from moot_harness.board import amending, review_sheet
lazy from moot_harness.board import review as reviewing
lazy from moot_harness.board.task_amending import TaskFixes
lazy from moot_harness.cli.exam_reports import emit_amended, emit_history, emit_review
lazy from moot_harness.cli.screen import Screen
lazy from moot_harness.exams.changes import Change, read_changes
lazy from moot_harness.exams.material import read_tasks
lazy from moot_harness.exams.task_versions import read_oracle
lazy from moot_harness.exams.versions import history_of
lazy from moot_harness.oracles.problems import Oracle
lazy from moot_leaderboard.log import read_board


@click.command(cls=Command)
@optional_bench
@click.option("--oracle", type=click.Choice(ORACLES), help="With --tasks. Default: the one that built the exam.")
@click.option("--tasks", type=PATH, help="The exam's questions, with tests or a reference.")
@click.option("--time-limit", type=DURATION, help="Of processor time. Default: the one that built the exam.")
@click.option("--row", "rows", multiple=True, metavar="ROW", help="Consult these rows. Default: the strongest three.")
@click.option("--review", is_flag=True, help="Have the reviewer model guess the cause of each doubt.")
@click.option("--review-tasks", is_flag=True, help="Have the reviewer model read every task for flaws.")
@click.option("--out", type=PATH, help="Write the doubts to this new CSV file, for `amend --from`.")
@options.columns_option
@options.encoding_option
@options.sheet_option
@options.roles_option
def check(
    bench: Path | None,
    oracle: str | None,
    tasks: Path | None,
    time_limit: float | None,
    rows: tuple[str, ...],
    review: bool,
    review_tasks: bool,
    out: Path | None,
    roles: Pairs,
    **described: Any,
) -> None:
    """List the labels that the oracle or the strongest rows speak against.

    It exits with 1 if the oracle does.
    """
    if bool(oracle) != bool(tasks):
        raise click.UsageError("Give --oracle and --tasks together.")
    found = Bench.at(bench)
    if out:
        review_sheet.refuse_unfit(out)
    chosen = read_oracle(found, read_board(found.root).exam.version)
    if oracle and tasks:
        problems = read_tasks(oracle, tasks, layout_of(described), answers=None).problems
        chosen = Oracle(oracle, chosen.time_limit if chosen else TIME_LIMIT, list(problems.values()))
    if chosen and time_limit:
        chosen = msgspec.structs.replace(chosen, time_limit=time_limit)
    with Screen() as screen:
        result = reviewing.check(
            found,
            chosen,
            rows=rows,
            review=review,
            review_all_tasks=review_tasks,
            roles=dict(roles),
            progress=screen.progress,
        )
    if out:
        review_sheet.write(out, read_board(found.root).exam.shaped(), result.doubts)
    emit_review(found, result, out)
    sys.exit(not result.ok)


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.option("--reason", required=True, help="It is published, so quote no hidden item.")
@click.option("--relabel", type=options.PAIR, multiple=True, metavar="ID=LABEL", help="For choice, the option's text.")
@click.option("--drop", multiple=True, metavar="ID")
@click.option("--edit", nargs=3, multiple=True, metavar="ID FIELD TEXT", help="Rows that saw the old text stay behind.")
@click.option("--split", type=click.Choice(SIDES), help="For an id that is in both.")
@click.option("--from", "source", type=PATH, help="A table with id, and new_label, drop or new_FIELD.")
@click.option("--edit-task", nargs=3, multiple=True, metavar="ID FIELD TEXT", help="A question, tests or reference.")
@click.option("--tasks", "tasks_file", type=PATH, help="Fixed tasks with their task_id, as for `exam build`.")
@click.option("--cause", type=click.Choice(TASK_CAUSES), help="Why the tasks needed fixing. It stays private.")
@click.option("--revert-to", type=int, metavar="VERSION", help="Bring back that version's items, as a new version.")
@click.option("--revert-task", multiple=True, metavar="ID", help="Undo this task's last change, or see --revert-to.")
@options.columns_option
@options.encoding_option
@options.sheet_option
def amend(
    bench: Path,
    reason: str,
    relabel: Pairs,
    drop: tuple[str, ...],
    edit: tuple[tuple[str, str, str], ...],
    split: Side | None,
    source: Path | None,
    edit_task: tuple[tuple[str, str, str], ...],
    tasks_file: Path | None,
    cause: str | None,
    revert_to: int | None,
    revert_task: tuple[str, ...],
    **described: Any,
) -> None:
    """Fix items or an oracle's tasks in a new version of the exam, and score the rows again."""
    changes_items = bool(relabel or drop or edit or source)
    changes_tasks = bool(edit_task or tasks_file)
    reverts = revert_to is not None or bool(revert_task)
    if changes_items + changes_tasks + reverts != 1:
        raise click.UsageError(
            "Give either changes to items (--relabel, --drop, --edit, --from), changes to tasks (--edit-task, "
            "--tasks), or a revert (--revert-to, --revert-task)."
        )
    if changes_tasks != bool(cause):
        raise click.UsageError("--cause goes with --edit-task and --tasks, and they need it.")
    task_edits: dict[str, dict[str, str]] = {}
    for task_id, field_name, text in edit_task:
        if task_edits.setdefault(task_id, {}).setdefault(field_name, text) != text:
            raise click.UsageError(f"--edit-task gives two texts for the {field_name} of {task_id!r}.")
    task_fixes = TaskFixes(cause, task_edits, tasks_file, layout_of(described)) if cause else None
    found = Bench.at(bench)
    changes = [
        *(Change(name, label, split=split) for name, label in relabel),
        *(Change(name, drop=True, split=split) for name in drop),
        *(Change(name, fields={field: text}, split=split) for name, field, text in edit),
        *(read_changes(read_board(found.root).exam.shaped(), source, layout_of(described), split) if source else []),
    ]
    with Screen() as screen:
        amended = amending.amend(
            found,
            reason,
            changes,
            revert_to=revert_to,
            task_fixes=task_fixes,
            revert_tasks=revert_task,
            progress=screen.progress,
        )
    emit_amended(found, amended)


@click.command(cls=Command)
@click.argument("bench", type=PATH)
@click.argument("item", required=False)
def history(bench: Path, item: str | None) -> None:
    """Show the exam's versions and what each changed.

    With ITEM, an id, show that item as it stands and its changes.
    """
    emit_history(history_of(Bench.at(bench), item))
